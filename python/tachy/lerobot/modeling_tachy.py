from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from lerobot.policies import PreTrainedPolicy
from lerobot.utils.constants import OBS_ENV_STATE, OBS_STATE, OBS_STR
from lerobot.utils.feature_spec import FeatureSpec

from .._episode import Episode
from .._errors import Error
from .._local import load
from .._policy import Policy
from .._torch_noise import draw_noise
from ._agreement import check_chunking, check_joints, check_layout
from ._cameras import check_cameras, frames_of, request_names
from .configuration_tachy import LOAD_OPTIONS, TachyConfig

MAX_BATCH = 64  # The engine's limit.
NEEDS_EVERY_TICK = "this policy depends on every tick, so it needs select_action, as with --inference.type=sync"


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
        self.reset()

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: object, *, config: TachyConfig, **_: Any) -> "TachyPolicy":
        return cls(config)

    def supports_rtc(self) -> bool:
        return self.config.described["rtc_mode"] is not None

    def chunk_inference_spec(self) -> Any:
        """LeRobot's server and its real-time chunking skip ticks, so they refuse its own policies with history too."""
        if "history" in self.config.described:
            raise ValueError(NEEDS_EVERY_TICK)
        return super().chunk_inference_spec()

    def init_rtc_processor(self) -> None:
        """LeRobot calls this once it has set `rtc_config`, parts of which are fixed at load."""
        self._reopen()

    def validate_chunk_input_features(self, features: tuple[FeatureSpec, ...]) -> None:
        """LeRobot's server calls this, then warms the policy up with made-up observations, then calls `reset`."""
        described = self._described()
        expected = [described["state_width"]]
        state = next((feature for feature in features if feature.name == OBS_STATE), None)
        if described["state_width"] and (state is None or list(state.shape) != expected):
            raise Error(f"the server's features have no {OBS_STATE} of shape {expected}, as the policy's is")
        check_joints(f"the server's {OBS_STATE}", state.names if state else None, described["state_names"])
        check_cameras([each.name for each in features if each.kind == "rgb"], described["cameras"], self._names)
        self._warming_up = True

    def reset(self) -> None:
        """LeRobot also calls this after a pause within an episode, so a connected policy keeps its checkpoint."""
        self._action_queue.clear()
        self._tick = 0
        self._warming_up = False

    def select_action(self, batch: dict[str, Any], **arguments: Any) -> torch.Tensor:
        if not self._action_queue:
            self._make_room(len(first_input(batch)))
            chunk = self._predict(partial(self._episode.infer, self._tick), batch, **arguments)
            self._action_queue.extend(chunk.unbind(1)[: self.config.n_action_steps])
        else:
            self._episode.observe(self._tick, self._observation(batch) if "history" in self.config.described else {})
        self._tick += 1
        return self._action_queue.popleft()

    def predict_action_chunk(
        self,
        batch: dict[str, Any],
        noise: torch.Tensor | None = None,
        inference_delay: int | None = None,
        prev_chunk_left_over: torch.Tensor | None = None,
        execution_horizon: int | None = None,
    ) -> torch.Tensor:
        """[batch, chunk, action width]. As in LeRobot, it is not averaged with earlier chunks."""
        if "history" in self.config.described and not self._episode.ensembles:
            raise Error(NEEDS_EVERY_TICK)
        self._make_room(len(first_input(batch)))
        infer = partial(Episode(self._policy).infer, 0)
        return self._predict(infer, batch, noise, inference_delay, prev_chunk_left_over, execution_horizon)

    def forward(self, *_: Any) -> NoReturn:
        raise Error("tachy does not train; train with one of LeRobot's own types, such as --policy.type=pi05")

    get_optim_params = forward

    def _observation(self, batch: dict[str, Any]) -> dict[str, Any]:
        vectors = {"state": batch.get(OBS_STATE), "environment_state": batch.get(OBS_ENV_STATE)}
        return frames_of(batch, self._names, self.config.is_remote) | vectors

    def _predict(
        self,
        infer: Callable[..., dict[str, Any]],
        batch: dict[str, Any],
        noise: torch.Tensor | None = None,
        inference_delay: int | None = None,
        prev_chunk_left_over: torch.Tensor | None = None,
        execution_horizon: int | None = None,
    ) -> torch.Tensor:
        given, tasks, described = first_input(batch), batch.get("task"), self._described()
        rows = len(given)
        shape = rows, described["chunk"], described["action_width"]
        if self._warming_up and tasks == ["warmup"] and not given.any():
            # tachy needs no warm-up, and refuses a state of zeros where that is far outside the training data.
            return torch.zeros(shape, device=given.device)
        tasks = tasks if isinstance(tasks, list | tuple) else [tasks] * rows
        prompts = [task or described["default_prompt"] or task for task in tasks]
        request = self._observation(batch) | {
            "prompt": (prompts if rows > 1 else prompts[0]) if described["token_limit"] else None,
            "noise": draw_noise(described, rows, given.device) if noise is None else noise,
            **self._continuation(prev_chunk_left_over, rows, inference_delay, execution_horizon),
        }
        chunks = infer(request, batched=rows > 1)["actions"]  # A robot's errors need no row.
        return torch.from_numpy(chunks).view(shape).to(given.device)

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
        self._episode = Episode(self._policy)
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


def first_input(batch: dict[str, Any]) -> torch.Tensor:
    """The state, or else any other observation. It shows the batch's rows and its device."""
    for key in (OBS_STATE, *batch):
        if key.startswith(OBS_STR) and isinstance(value := batch.get(key), torch.Tensor):
            return value
    raise Error(f"the batch has no observation; its keys are {list(batch)}")
