"""What a recording holds, as episodes. It takes one pass, and keeps no image."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from ._errors import Error
from ._recording import Place, Record, records

# By default an episode ends at a pause that is longer than both of these.
PAUSE_INTERVALS = 3
PAUSE_SECONDS = 2


@dataclass(frozen=True)
class Step:
    """A request and its answer."""

    place: Place
    seconds: float  # Of its arrival, since 1970.
    number: int
    prompt: str
    tick: int | None = None  # If the policy depends on its past.


@dataclass
class Contents:
    episodes: list[list[Step]] = field(default_factory=list)  # In the order of their starts.
    # For each camera, how many of its images have each height and width.
    sizes: dict[str, Counter[tuple[int, int]]] = field(default_factory=lambda: defaultdict(Counter))
    state_width: int = 0
    environment_width: int = 0
    chunk_shape: tuple[int, ...] = ()
    state_names: list[str] | None = None
    action_names: list[str] | None = None
    warnings: list[str] = field(default_factory=list)


def policy_of(head: Record) -> dict[str, Any]:
    """Empty for a file of a release that did not describe it."""
    described: dict[str, Any] = json.loads(head.get("policy", "{}"))
    return described


def usual_interval(runs: list[list[Step]]) -> float:
    """In seconds, between two steps of a run. It is 0 if no run has two."""
    return statistics.median([b.seconds - a.seconds for steps in runs for a, b in pairwise(steps)] or [0])


def survey(recording: Path, gap: float | None) -> Contents:
    contents = Contents()
    servers: dict[str | Path, dict[int, list[Step]]] = defaultdict(lambda: defaultdict(list))
    shapes: dict[tuple[Any, ...], Place] = {}
    policies: dict[Path, dict[str, Any]] = {}
    for place, record in records(recording, contents.warnings.append):
        try:
            step = Step(place, record["time_ns"] / 1e9, record.get("number", 0), record["prompt"], record.get("tick"))
            servers[place.head.get("recording", place.path)][record["connection"]].append(step)
            shapes.setdefault((*record["state"].shape, *record["actions"].shape), place)
            contents.environment_width = len(record.get("environment_state", ()))
            for camera, image in record["images"].items():
                contents.sizes[camera][image.shape[:2]] += 1
            if place.path not in policies:
                policies[place.path] = policy_of(place.head)
        except (KeyError, AttributeError, TypeError, ValueError) as error:
            raise Error(f"record {place.name} of {recording} is malformed: {error!r}") from error
    if not shapes:
        raise Error("the recording holds no record; its server answered no request, or its limit left room for none")
    if len(shapes) > 1:
        found = " and ".join(f"state [{a}] and actions {list(b)} in {at.path}" for (a, *b), at in shapes.items())
        raise Error(f"the recording has {found}; export each policy's files from a folder of their own")
    [shape] = shapes
    contents.state_width, contents.chunk_shape = shape[0], shape[1:]
    contents.state_names, contents.action_names = (names_of(policies, key) for key in ("state_names", "action_names"))
    if not all(policies.values()):
        contents.warnings.append(
            "some files do not describe their policy, so joints have no names, and their images are taken to be RGB"
        )
    contents.episodes = sorted(
        (episode for connections in servers.values() for episode in episodes_of(list(connections.values()), gap)),
        key=lambda steps: steps[0].seconds,
    )
    return contents


def names_of(policies: dict[Path, dict[str, Any]], key: str) -> list[str] | None:
    """Only if every file has them."""
    files = {tuple(policy.get(key, ())): path for path, policy in policies.items()}
    if len(known := [f"{', '.join(names)} in {path}" for names, path in files.items() if names]) > 1:
        raise Error(f"the {key} are {', and '.join(known)}; export each policy's files from a folder of their own")
    return None if () in files else list(next(iter(files)))


def episodes_of(connections: list[list[Step]], gap: float | None) -> Iterator[list[Step]]:
    """Of one server. An episode has one connection, policy and prompt, and no pause, restart or lost record."""
    numbers = sorted(step.number for steps in connections for step in steps)
    lost_before = {number: number - kept for kept, number in enumerate(numbers)}

    def setting(step: Step) -> tuple[Any, ...]:
        return step.prompt, step.place.head.get("model"), step.place.head.get("policy"), lost_before[step.number]

    for steps in connections:
        steps.sort(key=lambda step: step.number)  # And not by the clock, which may have been set meanwhile.
        longest = max(PAUSE_INTERVALS * usual_interval([steps]), PAUSE_SECONDS) if gap is None else gap
        episode = steps[:1]
        for last, step in pairwise(steps):
            if step.tick == 0 or setting(step) != setting(last) or not 0 <= step.seconds - last.seconds <= longest:
                yield episode
                episode = []
            episode.append(step)
        yield episode
