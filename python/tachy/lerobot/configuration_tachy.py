from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from lerobot.configs import PreTrainedConfig
from lerobot.policies.rtc.configuration_rtc import RTCConfig

from .._errors import Error
from .._local import Precision

# LeRobot reads a policy's processors from its `pretrained_path`. tachy applies the checkpoint's own, so LeRobot gets
# those in this folder, which only carry out its --rename_map and --device.
PROCESSORS = Path(__file__).parent


@PreTrainedConfig.register_subclass("tachy")
@dataclass
class TachyConfig(PreTrainedConfig):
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
    # LeRobot's rollout sets it from --inference.rtc.
    rtc_config: RTCConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is None or getattr(self, "pretrained_path", None) not in (None, PROCESSORS):
            raise Error("name the checkpoint with --policy.model, and give no --policy.pretrained_path")
        self.pretrained_path = PROCESSORS

    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def validate_features(self) -> None:
        """tachy checks every observation against the checkpoint."""

    def get_optimizer_preset(self) -> NoReturn:
        raise Error("tachy does not train; train with --policy.type=pi05 or pi0")

    get_scheduler_preset = get_optimizer_preset
