import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies import RTCConfig
from lerobot.utils.constants import ACTION, OBS_STATE, OBS_STR

from .._errors import Error
from .._local import Precision, describe
from .._locate import locate, saved
from .._policy import Policy
from .._remote import connect
from ._agreement import LAYOUT, check_joints

# The fields that are the options of `tachy.load` of the same names.
LOAD_OPTIONS = ("precision", "overrides", "calibration", "robot", "tokenizer")


@PreTrainedConfig.register_subclass("tachy")
@dataclass
class TachyConfig(PreTrainedConfig):
    """LeRobot checks a simulator and the settings of chunking against this, before it loads the policy."""

    # A checkpoint, or the address of a `tachy serve`.
    model: str | None = None
    # Seconds to wait for that server.
    timeout: float = 5.0

    # The arguments of `tachy.load`.
    runs_on: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Precision | None = None
    overrides: dict[str, Precision] | None = None
    calibration: str | None = None
    robot: str | None = None
    tokenizer: str | None = None

    # Where LeRobot keeps its tensors. tachy reads them from the host, wherever it runs.
    device: str | None = "cpu"
    # How much of each chunk to execute; by default the checkpoint's.
    n_action_steps: int | None = None
    # The joints of an action, for a checkpoint that does not name them. LeRobot puts the robot's in this order.
    action_feature_names: list[str] | None = None
    # LeRobot's rollout sets it from --inference.rtc, and its server from --execution.rtc.
    rtc_config: RTCConfig | None = None
    # A load sets it. LeRobot's server hashes these fields into the name by which a client pins a policy.
    identity: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        source: Path | None = getattr(self, "pretrained_path", None)
        self.is_remote = "://" in (self.model or "")
        self.location = locate(self.model) if self.model and not self.is_remote else self.model or ""
        if not self.location or (source not in (None, Path(self.location)) and saved(source).get("type") != "tachy"):
            raise Error("name the checkpoint with --policy.model, and give no --policy.pretrained_path")
        self.pretrained_path = source or Path(self.location)  # Without one, LeRobot would make a new policy.

        described = self.described = self._ask_server() if self.is_remote else describe(self.location, self.robot)
        self.chunk_size: int = described["chunk"]
        self.rtc_training_max_delay: int = described["rtc_training_max_delay"]
        self.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (described["action_width"],))}
        check_joints("--policy.action_feature_names", self.action_feature_names, described["action_names"])
        self.action_feature_names = self.action_feature_names or described["action_names"] or None
        if self.n_action_steps is None:
            self.n_action_steps = described["executed_steps"]
        elif self.n_action_steps != 1 and described.get("history", {}).get("ensemble_coefficient") is not None:
            raise Error(f"n_action_steps is {self.n_action_steps}; expected 1, as the policy has temporal ensembling")
        elif not 1 <= self.n_action_steps <= self.chunk_size:
            raise Error(f"n_action_steps is {self.n_action_steps}; expected 1 to {self.chunk_size}, the chunk")

    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def connect(self) -> Policy:
        return connect(self.location, api_key=os.environ.get("TACHY_API_KEY"), timeout=self.timeout)

    def saved_rename_map(self) -> dict[str, str]:
        """The one that the policy was trained with. A server's metadata joins it with the robot file's names."""
        if self.is_remote:
            pairs = ((name, camera["key"]) for camera in self.described["cameras"] for name in camera["names"])
            return {name: key for name, key in pairs if name != key and key.startswith(OBS_STR)}
        steps: list[dict[str, Any]] = saved(self.location, "policy_preprocessor.json").get("steps", [])
        return next((step["config"]["rename_map"] for step in steps if step.get("config", {}).get("rename_map")), {})

    def set_dataset_feature_metadata(self, features: dict[str, dict[str, Any]]) -> None:
        """LeRobot's `make_policy` calls this if it is given a data set."""
        for key, own in ((OBS_STATE, "state_names"), (ACTION, "action_names")):
            names = features.get(key, {}).get("names") or []
            if isinstance(names, dict):  # Either in groups, or each with its index.
                groups = (group if isinstance(group, list | tuple) else [name] for name, group in names.items())
                names = [name for group in groups for name in group]
            if len(names) == len(self.described[own]):  # Some data sets name only the axis.
                check_joints(f"the data set's {key}", names, self.described[own])

    def validate_features(self) -> None:
        """tachy checks every observation against the checkpoint."""

    def get_optimizer_preset(self) -> NoReturn:
        raise Error("tachy does not train; train with one of LeRobot's own types, such as --policy.type=pi05")

    get_scheduler_preset = get_optimizer_preset

    def _ask_server(self) -> dict[str, Any]:
        given = [name for name in LOAD_OPTIONS if getattr(self, name)] + ["runs_on"] * (self.runs_on != "auto")
        if given:
            raise Error(f"--policy.{given[0]} has no effect on a server; leave it out, and set it for `tachy serve`")
        with self.connect() as policy:
            described: dict[str, Any] = policy.metadata.get("tachy", {})
        if not described.keys() >= set(LAYOUT):
            raise Error(f"{self.location} does not describe its policy; expected a `tachy serve` of this version")
        return described
