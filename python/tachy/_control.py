"""Real-time chunking: the next chunk is computed while the robot executes this one."""

import math
import time
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._episode import Episode
from ._errors import Error, LateError, PolicyWarning
from ._policy import Policy
from ._values import Observation, plain

LINK_ERRORS = (ConnectionError, TimeoutError)


@dataclass
class Chunk:
    actions: NDArray[np.float32]
    tick: int  # That its first row is meant for.
    time: float  # Of that tick.
    policy: str | None  # The identity of the one that began the episode.


@dataclass
class Request:
    answer: "futures.Future[dict[str, Any]]"
    tick: int
    time: float
    delay: int  # The ticks that it was promised for.


class ControlLoop:
    """Gives a robot one action at every tick, without pausing between chunks.

        with tachy.ControlLoop(policy, hz=30) as loop:
            for _ in loop.ticks():
                robot.send(loop.step(robot.observe()))

    Each action is the one that the policy meant for this tick, or else `step` raises LateError. One thread uses a loop.
    It keeps the history that a policy needs. With temporal ensembling, it waits for the policy at every tick.

    Args:
        policy: From `tachy.load` or `tachy.connect`.
        hz: Ticks a second: the rate of the policy's training data.
        replan_after: Ask for the next chunk after so many rows of this one; by default half of them. The rest are the
            time that it has to arrive in.
        max_lag: Seconds by which an action may miss the moment that it was meant for.
        timeout: Seconds to wait for the first chunk, while the robot is at rest.
    """

    def __init__(
        self, policy: Policy, hz: float, *, replan_after: int | None = None, max_lag: float = 0.25, timeout: float = 5.0
    ) -> None:
        for name, value in {"hz": hz, "replan_after": replan_after, "max_lag": max_lag, "timeout": timeout}.items():
            if value is not None and not 0 < value < math.inf:
                raise Error(f"{name} is {value}; expected a positive number")
        self._policy, self._hz = policy, hz
        self._replan_after, self._max_lag, self._timeout = replan_after, max_lag, timeout
        self._worker = futures.ThreadPoolExecutor(1, "tachy")
        self._delays: deque[int] = deque(maxlen=10)  # How many ticks the latest chunks took.
        self._episode = Episode(policy)
        self._tick = 0  # Since the last reset.
        self._chunk: Chunk | None = None
        self._request: Request | None = None
        self._prompt: list[Any] = []  # Of the latest request.
        self._failure: Exception | None = None  # Of the link, since the last chunk came.

    def ticks(self) -> Iterator[int]:
        """Counts at `hz`, without end. It does not hurry to make up for a tick that overran."""
        count, due = 0, time.perf_counter()
        while True:
            yield count
            now = time.perf_counter()
            count, due = count + 1, max(due + 1 / self._hz, now)
            time.sleep(due - now)

    def step(self, observation: Observation) -> NDArray[np.float32]:
        """The action for this tick. Call it once a tick, with an observation as `Policy.infer` takes it.

        Only the first call waits for the policy. After any exception the next call is a first call again, so stop the
        robot before making it.
        """
        try:
            chunk = self._step_in_turn(observation) if self._episode.ensembles else self._step_ahead(observation)
            self._episode.observe(self._tick, observation, chunk.actions)
        except BaseException:
            self.reset()
            raise
        self._chunk = chunk
        action: NDArray[np.float32] = chunk.actions[self._tick - chunk.tick].copy()
        self._tick += 1
        return action

    def reset(self) -> None:
        """Forgets the chunk and the request under way: for a new episode, or after a pause.

        It keeps the policy. For a new episode, call the policy's `reset` too, which takes a server's newest checkpoint.
        """
        if self._request is not None:
            self._request.answer.cancel()
        self._chunk = self._request = self._failure = None
        self._tick = 0

    def close(self) -> None:
        """Waits for the request under way. The policy stays open."""
        self.reset()
        self._worker.shutdown()

    def __enter__(self) -> "ControlLoop":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _step_ahead(self, observation: Observation) -> Chunk:
        """The chunk that has this tick's action. The next is computed meanwhile."""
        chunk = self._start(observation) if self._chunk is None else self._latest(self._chunk)
        row = self._tick - chunk.tick
        if row >= len(chunk.actions):
            cause = self._failure or "the policy is too slow for this rate; lower replan_after, or use a faster one"
            raise LateError(f"the chunk ran out before the next one came: {cause}") from self._failure
        self._check(chunk, row)
        if self._request is None and (self._is_due(chunk, row) or prompt_of(observation) != self._prompt):
            self._request = self._ask(observation, chunk.actions[row:])
        return chunk

    def _step_in_turn(self, observation: Observation) -> Chunk:
        """This tick's own chunk. A pause since the last would be a gap in the ticks."""
        if (last := self._chunk) is None:
            return self._start(observation)
        self._check(last, 1)
        request = self._ask(observation, None)
        return Chunk(self._wait(request, self._max_lag, "chunk"), self._tick, request.time, last.policy)

    def _wait(self, request: Request, seconds: float, what: str) -> NDArray[np.float32]:
        self._request = request  # So that a reset cancels it.
        try:
            actions = actions_of(request.answer.result(seconds))
        except (*LINK_ERRORS, futures.TimeoutError) as error:
            raise LateError(f"no {what} came: {str(error) or f'waited {seconds} s'}") from error
        self._request = None
        return actions

    def _start(self, observation: Observation) -> Chunk:
        request = self._ask(observation, None)
        actions = self._wait(request, self._timeout, "first chunk")
        now = time.perf_counter()
        self._delays.clear()
        self._delays.append(math.ceil((now - request.time) * self._hz))
        return Chunk(actions, self._tick, now, self._identity())  # The robot has not moved, so no row is past.

    def _latest(self, chunk: Chunk) -> Chunk:
        request = self._request
        if request is None or not request.answer.done():
            return chunk
        self._request = None
        try:
            actions = actions_of(request.answer.result())
        except LINK_ERRORS as error:
            if self._failure is None:
                warnings.warn(f"{error}; trying again while this chunk lasts", PolicyWarning, stacklevel=3)
            self._failure = error
            return chunk
        self._failure = None
        self._delays.append(self._tick - request.tick)
        if self._delays[-1] > request.delay:
            message = "a chunk took longer than was allowed for, so the robot may not join it smoothly"
            warnings.warn(message, PolicyWarning, stacklevel=3)
        return Chunk(actions, request.tick, request.time, chunk.policy)

    def _identity(self) -> str | None:
        identity: str | None = self._policy.metadata.get("tachy", {}).get("identity")
        return identity

    def _check(self, chunk: Chunk, row: int) -> None:
        if chunk.policy != self._identity():
            raise Error("the policy's reset() has moved it to another checkpoint; call the loop's reset() with it")
        lag = time.perf_counter() - (chunk.time + row / self._hz)
        if abs(lag) > self._max_lag:
            side = "late" if lag > 0 else "early"
            raise LateError(
                f"the next action is {abs(lag):.2f} s {side}, and max_lag is {self._max_lag} s; "
                f"call step() {self._hz} times a second, and reset() after a pause"
            )

    def _is_due(self, chunk: Chunk, row: int) -> bool:
        rows = len(chunk.actions)
        return row >= (self._replan_after or rows // 2) or rows - row <= 2 * self._expected_delay()

    def _expected_delay(self) -> int:
        return max(self._delays) + 1

    def _ask(self, observation: Observation, unexecuted: NDArray[np.float32] | None) -> Request:
        # A camera's driver writes its next frame over this one.
        now, request = time.perf_counter(), self._episode.request(self._tick, plain(observation, copy=True))
        delay = 0
        self._prompt = prompt_of(observation)
        described = self._policy.metadata.get("tachy", {})
        if unexecuted is not None and described.get("rtc_mode", "guided") is None:
            delay = len(unexecuted)  # Nothing steers the next chunk, so nothing is promised.
        elif unexecuted is not None:
            delay = min(self._expected_delay(), len(unexecuted), described.get("max_inference_delay", len(unexecuted)))
            request |= {"previous_actions": unexecuted, "inference_delay": delay}
            # The policy holds no row beyond its horizon, and needs as many again to blend in.
            if 2 * delay > described.get("execution_horizon", 0):
                request.setdefault("execution_horizon", 2 * delay)
        return Request(self._worker.submit(self._policy.infer, request), self._tick, now, delay)


def prompt_of(observation: Observation) -> list[Any]:
    """In a form that compares by value, whether it is text, bytes, a list or an array."""
    return [np.ravel(observation.get(key, ())).tolist() for key in ("prompt", "task")]


def actions_of(reply: Mapping[str, Any]) -> NDArray[np.float32]:
    actions = np.asarray(reply["actions"], np.float32)
    if actions.ndim != 2 or not np.isfinite(actions).all():
        raise Error(f"the policy's actions, of shape {actions.shape}, are not a finite [chunk, action width]")
    return actions
