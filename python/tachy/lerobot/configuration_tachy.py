from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies import RTCConfig
from lerobot.utils.constants import ACTION

from .._errors import Error
from .._local import Precision, describe
from .._locate import locate, saved


@PreTrainedConfig.register_subclass("tachy")
@dataclass
class TachyConfig(PreTrainedConfig):
    """LeRobot checks a simulator and the settings of chunking against this, before it loads the policy."""

    # The arguments of `tachy.load`.
    model: str | None = None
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
    # The order of the joints in an action; by default the checkpoint's.
    action_feature_names: list[str] | None = None
    # LeRobot's rollout sets it from --inference.rtc, and its server from --execution.rtc.
    rtc_config: RTCConfig | None = None
    # A load sets it. LeRobot's server hashes these fields into the name by which a client pins a policy.
    identity: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        source: Path | None = getattr(self, "pretrained_path", None)
        self.folder = locate(self.model) if self.model else ""
        if not self.folder or (source not in (None, Path(self.folder)) and saved(source).get("type") != "tachy"):
            raise Error("name the checkpoint with --policy.model, and give no --policy.pretrained_path")
        self.pretrained_path = source or Path(self.folder)

        described, trained = describe(self.folder, robot=self.robot), saved(self.folder)
        self.chunk_size: int = described["chunk"]
        self.rtc_training_max_delay: int = trained.get("rtc_training_max_delay", 0)
        self.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (described["action_width"],))}
        self.action_feature_names = self.action_feature_names or trained.get("action_feature_names")
        if self.n_action_steps is None:
            self.n_action_steps = described["executed_steps"]
        elif not 1 <= self.n_action_steps <= self.chunk_size:
            raise Error(f"n_action_steps is {self.n_action_steps}; expected 1 to {self.chunk_size}, the chunk")

    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def saved_rename_map(self) -> dict[str, str]:
        """The one that the policy was trained with."""
        steps: list[dict[str, Any]] = saved(self.folder, "policy_preprocessor.json").get("steps", [])
        return next((step["config"]["rename_map"] for step in steps if step.get("config", {}).get("rename_map")), {})

    def validate_features(self) -> None:
        """tachy checks every observation against the checkpoint."""

    def get_optimizer_preset(self) -> NoReturn:
        raise Error("tachy does not train; train with --policy.type=pi05 or pi0")

    get_scheduler_preset = get_optimizer_preset
