import json
from collections import deque
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.utils.constants import OBS_STATE, OBS_STR

from .._errors import Error
from .._local import load
from .._locate import locate
from .._policy import Policy
from .configuration_tachy import TachyConfig


class TachyPolicy(PreTrainedPolicy):
    """Takes raw observations, and gives actions in robot units."""

    config_class = TachyConfig
    name = "tachy"

    def __init__(self, config: TachyConfig, **_: Any) -> None:
        super().__init__(config)
        self._folder = locate(str(config.model))
        self._policy = self._load()
        described = self._policy.metadata["tachy"]
        if config.n_action_steps is None:
            config.n_action_steps = described["executed_steps"]
        elif not 1 <= config.n_action_steps <= described["chunk"]:
            raise Error(f"n_action_steps is {config.n_action_steps}; expected 1 to {described['chunk']}, the chunk")
        config.action_feature_names = config.action_feature_names or action_names(Path(self._folder))
        self._queue: deque[torch.Tensor] = deque()

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: object, *, config: TachyConfig, **_: Any) -> "TachyPolicy":
        return cls(config)

    def supports_rtc(self) -> bool:
        return True

    def init_rtc_processor(self) -> None:
        """LeRobot calls this once it has set `rtc_config`, parts of which are fixed at load."""
        self._policy.close()
        self._policy = self._load()

    def reset(self) -> None:
        self._queue.clear()

    def select_action(self, batch: dict[str, Any], **arguments: Any) -> torch.Tensor:
        if not self._queue:
            self._queue.extend(self.predict_action_chunk(batch, **arguments).unbind(1)[: self.config.n_action_steps])
        return self._queue.popleft()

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
        cameras = [key for key, value in batch.items() if key.startswith(OBS_STR) and getattr(value, "ndim", 0) == 4]
        if noise is None:  # As LeRobot's own policies draw it, so that its --seed means the same.
            noise = torch.normal(0.0, 1.0, (len(states), *described["noise_shape"]), device=states.device)
        chunks = []
        for index, state in enumerate(states):
            task = tasks[index] if isinstance(tasks, list | tuple) else tasks
            chunks.append(
                self._policy.act(
                    {key: batch[key][index] for key in cameras},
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

    def _load(self) -> Policy:
        config, rtc = self.config, self.config.rtc_config
        return load(
            self._folder,
            device=config.runs_on,
            precision=config.precision,
            overrides=config.overrides,
            calibration=config.calibration,
            robot=config.robot,
            tokenizer=config.tokenizer,
            rtc_schedule=rtc and rtc.prefix_attention_schedule.name.lower(),
            rtc_max_guidance=rtc and rtc.max_guidance_weight,
        )

    def _continuation(self, left_over: Any, index: int, delay: int | None, horizon: int | None) -> dict[str, Any]:
        rtc = self.config.rtc_config
        if left_over is None or rtc is None or not rtc.enabled:
            return {}
        rows = left_over[index] if left_over.ndim == 3 else left_over
        # LeRobot pads the rows with zeros, which in robot units would be a pose to steer towards.
        while len(rows) and not rows[-1].any():
            rows = rows[:-1]
        return {
            "previous_actions": rows,
            "inference_delay": delay,
            "execution_horizon": horizon or rtc.execution_horizon,
        }


def action_names(folder: Path) -> list[str] | None:
    for file in (folder / "config.json", folder / "pretrained_model/config.json"):
        if file.exists():
            names: list[str] | None = json.loads(file.read_bytes()).get("action_feature_names")
            return names
    return None
