"""One robot's recent ticks, for a policy that depends on them."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from ._batch import leaves, rank_of
from ._errors import Error
from ._policy import Policy
from ._values import Observation, to_value

# These say how to answer a tick, and not what was observed.
NOT_OBSERVED = {"prompt", "task", "noise", "seed", "previous_actions", "inference_delay", "execution_horizon"}
NOT_OBSERVED |= {"state_names", "action_names", "request_id", "tick", "history", "actions"}


class Episode:
    """Keeps the earlier ticks that a policy needs, and adds them to each request. Each robot has its own.

        episode = tachy.Episode(policy)
        for tick in range(600):
            if tick % steps == 0:
                chunk = episode.infer(tick, robot.observe())["actions"]
            else:
                episode.observe(tick, robot.observe())
            robot.send(chunk[tick % steps])

    Every tick goes to `infer` or to `observe`, once and in order; a gap is an error. Tick 0 starts a new episode. A
    call that fails changes nothing. It works with any policy, and keeps nothing for one that needs no history.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._next = 0
        self._kept: dict[int, dict[str, Any]] = {}

    @property
    def ensembles(self) -> bool:
        """Whether the policy averages its chunks over time. Every tick then needs `infer`, and executes row 0."""
        return self._needs().get("ensemble_coefficient") is not None

    def infer(self, tick: int, observation: Observation, *, batched: bool | None = None) -> dict[str, Any]:
        """As `Policy.infer`."""
        reply = self._policy.infer(self.request(tick, observation), batched=batched)
        self.observe(tick, observation, reply["actions"])
        return reply

    def request(self, tick: int, observation: Observation) -> dict[str, Any]:
        """What `infer` would send, to send it yourself. Follow it with `observe`."""
        self._check(tick)
        if not (needs := self._needs()):
            return dict(observation)
        seen = earlier_ticks(tick, needs["frame_ages"])
        ticks = seen | earlier_ticks(tick, [*needs["state_ages"], *[1] * self.ensembles])
        history = {
            str(then): {
                key: value for key, value in self._kept[then].items() if then in seen or not is_frame(key, value)
            }
            for then in ticks & self._kept.keys()  # If the policy has changed, it reports what is missing.
        }
        return {**observation, "tick": tick, "history": history}

    def observe(self, tick: int, observation: Observation, actions: Any = None) -> None:
        """Copies what later requests will need of this tick. `actions` is the chunk that answered it, if one did."""
        self._check(tick)
        if needs := self._needs():
            kept: dict[str, Any] = {}
            if self.ensembles:
                if actions is None:
                    raise Error("this policy averages its chunks over time, so every tick needs infer(), not observe()")
                kept["actions"] = np.array(actions, np.float32)
            oldest = max(*needs["frame_ages"], *needs["state_ages"])
            for key, value in leaves(observation) if oldest else ():
                if key.partition("/")[0] not in NOT_OBSERVED and (any(needs["frame_ages"]) or not is_frame(key, value)):
                    # A camera's driver writes its next frame over this one.
                    kept[key] = copy.deepcopy(value if isinstance(value, list | tuple) else to_value(value))
            if tick == 0:
                self._kept.clear()
            self._kept[tick] = kept
            self._kept.pop(tick - max(oldest, 1), None)
        self._next = tick + 1

    def _needs(self) -> dict[str, Any]:
        needs: dict[str, Any] = self._policy.metadata.get("tachy", {}).get("history", {})
        return needs

    def _check(self, tick: int) -> None:
        if not isinstance(tick, int | np.integer) or tick not in (0, self._next):
            raise Error(f"the tick is {tick!r}; expected {self._next}, or 0 to start again. Give every tick, in order")


def earlier_ticks(tick: int, ages: Iterable[int]) -> set[int]:
    """An episode's first tick stands for all before it."""
    return {max(tick - age, 0) for age in ages} - {tick}


def is_frame(key: str, value: Any) -> bool:
    return key != "actions" and (isinstance(value, bytes | bytearray) or rank_of(value) >= 3)
