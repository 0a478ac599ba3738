from collections import deque
from typing import Any, NoReturn

import numpy as np
import torch
from lerobot.policies import PreTrainedPolicy
from lerobot.utils.constants import OBS_STATE, OBS_STR
from lerobot.utils.feature_spec import FeatureSpec

from .._errors import Error
from .._local import load
from .._policy import Policy
from .configuration_tachy import TachyConfig


class TachyPolicy(PreTrainedPolicy):
    """Takes raw observations under the policy's own keys, and gives actions in robot units."""

    config_class = TachyConfig
    name = "tachy"

    def __init__(self, config: TachyConfig, **_: Any) -> None:
        super().__init__(config)
        self._policy = self._load()
        self._names = request_names(self._policy.metadata["tachy"]["cameras"], config.saved_rename_map())
        self._action_queue: deque[torch.Tensor] = deque()  # LeRobot empties it by this name when the task changes.
        self._warming_up = False

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: object, *, config: TachyConfig, **_: Any) -> "TachyPolicy":
        return cls(config)

    def supports_rtc(self) -> bool:
        return True

    def init_rtc_processor(self) -> None:
        """LeRobot calls this once it has set `rtc_config`, parts of which are fixed at load."""
        self._policy.close()
        self._policy = self._load()

    def validate_chunk_input_features(self, features: tuple[FeatureSpec, ...]) -> None:
        """LeRobot's server calls this, then warms the policy up with made-up observations, then calls `reset`."""
        expected = (self._policy.metadata["tachy"]["state_width"],)
        if {feature.name: tuple(feature.shape) for feature in features}.get(OBS_STATE) != expected:
            raise Error(f"the server's features have no {OBS_STATE} of shape {list(expected)}, as the policy's is")
        self._warming_up = True

    def reset(self) -> None:
        self._action_queue.clear()
        self._warming_up = False

    def select_action(self, batch: dict[str, Any], **arguments: Any) -> torch.Tensor:
        if not self._action_queue:
            chunk = self.predict_action_chunk(batch, **arguments)
            self._action_queue.extend(chunk.unbind(1)[: self.config.n_action_steps])
        return self._action_queue.popleft()

    def predict_action_chunk(
        self,
        batch: dict[str, Any],
        noise: torch.Tensor | None = None,
        inference_delay: int | None = None,
        prev_chunk_left_over: torch.Tensor | None = None,
        execution_horizon: int | None = None,
    ) -> torch.Tensor:
        """[batch, chunk, action width]"""
        described, states, tasks = self._policy.metadata["tachy"], batch[OBS_STATE], batch.get("task")
        if self._warming_up and tasks == ["warmup"] and not states.any():
            # tachy needs no warm-up, and refuses a state of zeros where that is far outside the training data.
            return states.new_zeros(len(states), described["chunk"], described["action_width"])
        if noise is None:  # From torch's generator, as LeRobot's own policies draw it.
            noise = torch.normal(0.0, 1.0, (len(states), *described["noise_shape"]), device=states.device)
        cameras, chunks = self._cameras(batch), []
        for index, state in enumerate(states):
            task = tasks[index] if isinstance(tasks, list | tuple) else tasks
            chunks.append(
                self._policy.act(
                    {name: frames[index] for name, frames in cameras.items()},
                    state,
                    task or described["default_prompt"] or task,
                    noise[index],
                    **self._continuation(prev_chunk_left_over, index, inference_delay, execution_horizon),
                )
            )
        return torch.from_numpy(np.stack(chunks)).to(states.device)

    def forward(self, *_: Any) -> NoReturn:
        raise Error("tachy does not train; train with --policy.type=pi05 or pi0")

    get_optim_params = forward

    def _rtc(self) -> Any:
        rtc = self.config.rtc_config
        return rtc if rtc is not None and rtc.enabled else None

    def _load(self) -> Policy:
        config, rtc = self.config, self._rtc()
        policy = load(
            config.folder,
            device=config.runs_on,
            precision=config.precision,
            overrides=config.overrides,
            calibration=config.calibration,
            robot=config.robot,
            tokenizer=config.tokenizer,
            rtc_mode=rtc and rtc.mode,
            rtc_schedule=rtc and rtc.prefix_attention_schedule.name.lower(),
            rtc_max_guidance=rtc and rtc.max_guidance_weight,
        )
        config.identity = policy.metadata["tachy"]["identity"]
        return policy

    def _cameras(self, batch: dict[str, Any]) -> dict[str, torch.Tensor]:
        cameras = {}
        for key, value in batch.items():
            if key.startswith(OBS_STR) and getattr(value, "ndim", 0) == 4:
                if (name := self._names.get(key, key)) in cameras:
                    raise Error(f"two cameras stand for the data set's {name}; give each a key in --rename_map")
                cameras[name] = value
        return cameras

    def _continuation(self, left_over: Any, index: int, delay: int | None, horizon: int | None) -> dict[str, Any]:
        if left_over is None or (rtc := self._rtc()) is None:
            return {}
        return {
            "previous_actions": left_over[index] if left_over.ndim == 3 else left_over,
            "inference_delay": delay,
            "execution_horizon": rtc.execution_horizon if horizon is None else horizon,
        }


def request_names(cameras: list[dict[str, Any]], rename_map: dict[str, str]) -> dict[str, str]:
    """What a request must call each camera whose key the checkpoint's `rename_map` would send to another.

    LeRobot has renamed the cameras already, and tachy applies that map to every request.
    """
    return {
        camera["key"]: name
        for camera in cameras
        for name in camera["names"]
        if camera["key"] not in camera["names"] and rename_map.get(name) == camera["key"]
    }
