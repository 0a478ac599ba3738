"""From a batch, as a vector environment gives it, to one request for each row."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._errors import Error
from ._values import Observation, check_level, name_of, to_value

MAX_ROWS = 4096
# The keys whose value the rows may share, with the number of axes that it then has.
SHARED_RANKS = {"prompt": 0, "task": 0, "noise": 2, "seed": 0, "inference_delay": 0, "execution_horizon": 0}
SHARED_RANKS |= {"state_names": 1, "action_names": 1, "tick": 0}


def is_batch(observation: Observation, cameras: Iterable[Mapping[str, Any]]) -> bool:
    """Whether one of the metadata's `cameras` has several frames. A leading axis of 1 belongs to a single request."""
    return any(has_several_frames(thing) and is_camera(key, cameras) for key, thing in leaves(observation))


def split(observation: Observation) -> list[dict[str, Any]]:
    """Flat requests, whose arrays are views of the batch's."""
    shared, columns = {}, {}
    for key, thing in leaves(observation):
        if key in shared or key in columns:
            raise Error(f"the request has '{key}' twice; expected it once, either flat or nested")
        # An array cannot hold files or frames of several sizes, nor seeds of every size.
        value = thing if isinstance(thing, str | list | tuple) else to_value(thing)
        if isinstance(value, str) or rank_of(value) == SHARED_RANKS.get(key):
            shared[key] = value
        elif rank_of(value) == 0:
            raise Error(f"'{key}' is a single value; in a batch, expected one for each row")
        else:
            columns[key] = value
    rows = [shared | {key: column[row] for key, column in columns.items()} for row in range(count_rows(columns))]
    seed = shared.get("seed")
    if isinstance(seed, np.ndarray) and seed.dtype.kind in "iu" and seed >= 0:  # The engine refuses any other.
        for index, row in enumerate(rows):
            row["seed"] = (int(seed) + index) % 2**64
    return rows


def count_rows(columns: Mapping[str, Any]) -> int:
    first, count = next(((key, len(column)) for key, column in columns.items()), ("", 0))
    if not 1 <= count <= MAX_ROWS:
        raise Error(f"the batch has {count} rows; expected 1 to {MAX_ROWS}")
    for key, column in columns.items():
        if len(column) != count:
            raise Error(f"'{first}' has {count} rows, but '{key}' has {len(column)}; in a batch, expected as many")
    return count


def leaves(observation: Observation, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Joins nested keys by '/', and leaves out None."""
    check_level(observation, prefix, depth)
    for key, thing in observation.items():
        if isinstance(thing, Mapping):
            yield from leaves(thing, f"{prefix}{name_of(key)}/", depth + 1)
        elif thing is not None:
            yield prefix + name_of(key), thing


def has_several_frames(thing: Any) -> bool:
    if isinstance(thing, list | tuple) and len(thing) > 1 and isinstance(thing[0], bytes | bytearray):
        return True
    return rank_of(thing) == 4 and len(thing) > 1


def is_camera(key: str, cameras: Iterable[Mapping[str, Any]]) -> bool:
    """By a camera's name, or by its last parts."""
    ending = "." + key.replace("/", ".")
    return any(f".{name.replace('/', '.')}".endswith(ending) for camera in cameras for name in camera["names"])


def rank_of(thing: Any) -> int:
    """Without converting it. Lists count by their first items, up to more axes than any value has."""
    rank = 0
    while isinstance(thing, list | tuple) and rank < 8:
        thing, rank = thing[0] if thing else None, rank + 1
    axes: int = getattr(thing, "ndim", 0)
    return rank + axes
