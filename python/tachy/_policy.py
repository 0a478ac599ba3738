"""What a policy in this process and one behind a server share."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._batch import is_batch, split
from ._errors import Error, PolicyWarning
from ._values import Observation, to_value

MAX_WARNINGS = 256  # Some quote a request's keys, so there is no end of them.


class Policy(ABC):
    """Made by `tachy.load` or `tachy.connect`. Threads may share one; their requests take turns."""

    def __init__(self, metadata: dict[str, Any]) -> None:
        self.metadata = metadata
        """Under "tachy": the cameras, the widths and the chunk's size. A server's first message holds the same."""
        self._shown: dict[str, object] = {}

    def act(
        self,
        images: Mapping[str, ArrayLike],
        state: ArrayLike | Mapping[str, ArrayLike] | None,
        prompt: str | bytes | Sequence[str] | None = None,
        noise: ArrayLike | None = None,
        *,
        seed: ArrayLike | None = None,
        previous_actions: ArrayLike | None = None,
        inference_delay: ArrayLike | None = None,
        execution_horizon: ArrayLike | None = None,
        environment_state: ArrayLike | None = None,
        tick: ArrayLike | None = None,
        history: Mapping[int, Observation] | None = None,
        batched: bool | None = None,
    ) -> NDArray[np.float32]:
        """A chunk of actions in robot units, [chunk, action width]; or for a batch, [rows, chunk, action width].

        In a batch, every argument has a leading axis. The rows can also share one prompt, noise, delay or horizon, and
        with one seed, row i gets `seed + i`.

        Args:
            images: Each camera's RGB frame: uint8 or floats from 0 to 1, channels first or last; or a file's bytes.
            state: In robot units: a vector, or each joint's value under its name.
            prompt: The task; by default the robot file's.
            noise: The sampler's starting point. Without it or a `seed`, every call draws afresh.
            seed: Of the noise.
            previous_actions: For real-time chunking, the last chunk's unexecuted rows.
            inference_delay: How many of them the robot will execute before this call returns.
            execution_horizon: How many of them steer the new chunk.
            environment_state: The state of the scene, for a policy that was trained with one.
            tick: Of the episode, from 0, for a policy that depends on its past. `tachy.Episode` gives it.
            history: For such a policy, each earlier tick that it needs.
            batched: By default, it is a batch if a camera has several frames. True keeps the axis of a single row too.
        """
        fields = {
            "state": state,
            "prompt": prompt,
            "noise": noise,
            "seed": seed,
            "previous_actions": previous_actions,
            "inference_delay": inference_delay,
            "execution_horizon": execution_horizon,
            "environment_state": environment_state,
            "tick": tick,
            "history": history,
        }
        if not isinstance(images, Mapping) or not fields.keys().isdisjoint(images):
            raise Error("images must be a dictionary from each camera's name to its frame, and hold nothing else")
        reply = self._answer_any({**images, **fields}, batched)
        self._warn(reply.get("warnings", ()))
        actions: NDArray[np.float32] = reply["actions"]
        return actions

    def infer(self, obs: Observation, *, batched: bool | None = None) -> dict[str, Any]:
        """As in openpi: takes a flat or nested dictionary, and returns one with "actions" and "policy_timing"."""
        reply = self._answer_any(obs, batched)
        self._warn(reply.get("warnings", ()))
        return reply

    def by_name(self, action: ArrayLike) -> dict[str, float]:
        """One row of a chunk under its joints' names, as LeRobot's `robot.send_action` takes it."""
        names, values = self.metadata.get("tachy", {}).get("action_names"), np.asarray(to_value(action))
        if not names:
            raise Error('the checkpoint does not name its actions; list them under "action_names" in a robot file')
        if values.shape != (len(names),):
            raise Error(f"the action has the shape {list(values.shape)}; expected [{len(names)}], one row of a chunk")
        return {name: float(value) for name, value in zip(names, values, strict=True)}

    def reset(self) -> None:  # noqa: B027
        """Call it between episodes. A server's policy then moves to the newest checkpoint; a local one has no need."""

    @abstractmethod
    def close(self) -> None:
        """Gives back the memory or the connection, once the requests under way have ended."""

    def __enter__(self) -> "Policy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _answer(self, observation: Observation) -> dict[str, Any]: ...

    def _answer_each(self, rows: Sequence[Observation]) -> Iterable[dict[str, Any]]:
        """The replies in order, up to the first error."""
        return map(self._answer, rows)

    def _answer_batch(self, rows: Sequence[Observation]) -> dict[str, Any]:
        start, replies = time.perf_counter(), []
        try:
            for reply in self._answer_each(rows):
                replies.append(reply)
        except Error as error:
            raise type(error)(f"row {len(replies)}: {error}") from error
        texts = [text for reply in replies for text in reply.get("warnings", ())]
        return make_reply(np.stack([reply["actions"] for reply in replies]), texts, start)

    def _answer_any(self, observation: Observation, batched: bool | None) -> dict[str, Any]:
        if batched is None:
            batched = is_batch(observation, self.metadata.get("tachy", {}).get("cameras", ()))
        return self._answer_batch(split(observation)) if batched else self._answer(observation)

    def _warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            mine = object()  # Of threads that race here, only one finds its own.
            if len(self._shown) < MAX_WARNINGS and self._shown.setdefault(text, mine) is mine:
                try:
                    warnings.warn(text, PolicyWarning, stacklevel=3)
                except PolicyWarning:  # Where warnings are errors, a retry must not get past one.
                    del self._shown[text]
                    raise


def make_reply(actions: NDArray[np.float32], texts: Sequence[str], start: float) -> dict[str, Any]:
    """Of a request that began when `time.perf_counter` gave `start`, and had these warnings."""
    reply = {"actions": actions, "policy_timing": {"infer_ms": 1000 * (time.perf_counter() - start)}}
    return {**reply, "warnings": list(dict.fromkeys(texts))} if texts else reply
