from collections import deque
from typing import Any, NoReturn

import torch
from lerobot.policies import PreTrainedPolicy
from lerobot.utils.constants import OBS_STATE
from lerobot.utils.feature_spec import FeatureSpec

from .._errors import Error
from .._local import load
from .._policy import Policy
from ._agreement import check_chunking, check_joints, check_layout
from ._cameras import check_cameras, frames_of, request_names
from .configuration_tachy import LOAD_OPTIONS, TachyConfig

MAX_BATCH = 64  # The engine's limit.


class TachyPolicy(PreTrainedPolicy):
    """Takes raw observations under the policy's own keys, and gives actions in robot units."""

    config_class = TachyConfig
    name = "tachy"
    _policy: Policy

    def __init__(self, config: TachyConfig, **_: Any) -> None:
        super().__init__(config)
        self._max_batch = 1
        self._open()
        self._names = request_names(config.described["cameras"], config.saved_rename_map())
        self._action_queue: deque[torch.Tensor] = deque()  # LeRobot empties it by this name when the task changes.
        self._warming_up = False

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: object, *, config: TachyConfig, **_: Any) -> "TachyPolicy":
        return cls(config)

    def supports_rtc(self) -> bool:
        return True

    def init_rtc_processor(self) -> None:
        """LeRobot calls this once it has set `rtc_config`, parts of which are fixed at load."""
        self._reopen()

    def validate_chunk_input_features(self, features: tuple[FeatureSpec, ...]) -> None:
        """LeRobot's server calls this, then warms the policy up with made-up observations, then calls `reset`."""
        described = self._described()
        expected = [described["state_width"]]
        state = next((feature for feature in features if feature.name == OBS_STATE), None)
        if state is None or list(state.shape) != expected:
            raise Error(f"the server's features have no {OBS_STATE} of shape {expected}, as the policy's is")
        check_joints(f"the server's {OBS_STATE}", state.names, described["state_names"])
        check_cameras([each.name for each in features if each.kind == "rgb"], described["cameras"], self._names)
        self._warming_up = True

    def reset(self) -> None:
        """LeRobot also calls this after a pause within an episode, so a connected policy keeps its checkpoint."""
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
        states, tasks = batch[OBS_STATE], batch.get("task")
        self._make_room(rows := len(states))
        described = self._described()
        shape = rows, described["chunk"], described["action_width"]
        if self._warming_up and tasks == ["warmup"] and not states.any():
            # tachy needs no warm-up, and refuses a state of zeros where that is far outside the training data.
            return states.new_zeros(shape)
        if noise is None:  # From torch's generator, as LeRobot's own policies draw it.
            noise = torch.normal(0.0, 1.0, (rows, *described["noise_shape"]), device=states.device)
        tasks = tasks if isinstance(tasks, list | tuple) else [tasks] * rows
        prompts = [task or described["default_prompt"] or task for task in tasks]
        chunks = self._policy.act(
            frames_of(batch, self._names, self.config.is_remote),
            states,
            prompts if rows > 1 else prompts[0],
            noise,
            batched=rows > 1,  # A robot's errors need no row.
            **self._continuation(prev_chunk_left_over, rows, inference_delay, execution_horizon),
        )
        return torch.from_numpy(chunks).view(shape).to(states.device)

    def forward(self, *_: Any) -> NoReturn:
        raise Error("tachy does not train; train with --policy.type=pi05 or pi0")

    get_optim_params = forward

    def _rtc(self) -> Any:
        rtc = self.config.rtc_config
        return rtc if rtc is not None and rtc.enabled else None

    def _rtc_options(self) -> dict[str, Any]:
        if (rtc := self._rtc()) is None:
            return {}
        schedule = rtc.prefix_attention_schedule.name.lower()
        return {"rtc_mode": rtc.mode, "rtc_schedule": schedule, "rtc_max_guidance": rtc.max_guidance_weight}

    def _open(self) -> None:
        config = self.config
        if config.is_remote:
            self._policy = config.connect()
        else:
            options = {name: getattr(config, name) for name in LOAD_OPTIONS} | self._rtc_options()
            self._policy = load(config.location, device=config.runs_on, max_batch=self._max_batch, **options)
        check_layout(self._policy.metadata["tachy"], config.described)
        config.identity = self._described()["identity"]

    def _reopen(self) -> None:
        self._policy.close()
        self._open()

    def _described(self) -> dict[str, Any]:
        """The policy must suit `rtc_config`, which LeRobot sets after the load."""
        described: dict[str, Any] = self._policy.metadata["tachy"]
        check_chunking(described, self._rtc_options())
        return described

    def _make_room(self, rows: int) -> None:
        """LeRobot does not say how many environments there are, so the first batch loads the policy again."""
        if not self.config.is_remote and self._max_batch < min(rows, MAX_BATCH):
            self._max_batch = min(rows, MAX_BATCH)
            self._reopen()

    def _continuation(self, left_over: Any, rows: int, delay: int | None, horizon: int | None) -> dict[str, Any]:
        if left_over is None or (rtc := self._rtc()) is None:
            return {}
        return {
            "previous_actions": left_over.expand(rows, -1, -1),
            "inference_delay": delay,
            "execution_horizon": rtc.execution_horizon if horizon is None else horizon,
        }
