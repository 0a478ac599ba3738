"""What a policy in this process and one behind a server share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Error, PolicyWarning
from ._values import Observation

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
        state: ArrayLike,
        prompt: str | bytes | None = None,
        noise: ArrayLike | None = None,
        *,
        seed: int | None = None,
        previous_actions: ArrayLike | None = None,
        inference_delay: int | None = None,
        execution_horizon: int | None = None,
    ) -> NDArray[np.float32]:
        """A chunk of actions in robot units, [chunk, action width].

        Args:
            images: Each camera's RGB frame: uint8 or floats from 0 to 1, channels first or last; or a file's bytes.
            state: In robot units.
            prompt: The task; by default the robot file's.
            noise: The sampler's starting point. Without it or a `seed`, every call draws afresh.
            seed: Of the noise.
            previous_actions: For real-time chunking, the last chunk's unexecuted rows.
            inference_delay: How many of them the robot will execute before this call returns.
            execution_horizon: How many of them steer the new chunk.
        """
        fields = {
            "state": state,
            "prompt": prompt,
            "noise": noise,
            "seed": seed,
            "previous_actions": previous_actions,
            "inference_delay": inference_delay,
            "execution_horizon": execution_horizon,
        }
        if not isinstance(images, Mapping) or not fields.keys().isdisjoint(images):
            raise Error("images must be a dictionary from each camera's name to its frame, and hold nothing else")
        reply = self._answer({**images, **fields})
        self._warn(reply.get("warnings", ()))
        actions: NDArray[np.float32] = reply["actions"]
        return actions

    def infer(self, obs: Observation) -> dict[str, Any]:
        """As in openpi: takes a flat or nested dictionary, and returns one with "actions" and "policy_timing"."""
        reply = self._answer(obs)
        self._warn(reply.get("warnings", ()))
        return reply

    def reset(self) -> None:  # noqa: B027
        """Does nothing, since no request depends on an earlier one. openpi's runtime calls it between episodes."""

    @abstractmethod
    def close(self) -> None:
        """Gives back the memory or the connection, once the requests under way have ended."""

    def __enter__(self) -> "Policy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _answer(self, observation: Observation) -> dict[str, Any]: ...

    def _warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            mine = object()  # Of threads that race here, only one finds its own.
            if len(self._shown) < MAX_WARNINGS and self._shown.setdefault(text, mine) is mine:
                try:
                    warnings.warn(text, PolicyWarning, stacklevel=3)
                except PolicyWarning:  # Where warnings are errors, a retry must not get past one.
                    del self._shown[text]
                    raise
