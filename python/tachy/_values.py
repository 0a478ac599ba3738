"""From whatever an observation holds to the bytes and arrays that the engine reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error

Observation = Mapping[str, Any]
Value = bytes | NDArray[Any]

MAX_DEPTH = 8


def to_value(thing: Any) -> Value:
    """Copies no array in host memory. What is neither numbers nor text becomes an array of objects."""
    if isinstance(thing, str):
        return thing.encode(errors="surrogatepass")  # The engine refuses them, by name.
    if isinstance(thing, bytes | bytearray):
        return bytes(thing)
    if hasattr(thing, "detach"):  # A torch tensor, perhaps on a GPU.
        thing = (thing.float() if str(thing.dtype) == "torch.bfloat16" else thing).detach().cpu().numpy()
    try:
        array = np.asarray(thing)
    except (TypeError, ValueError):  # Such as ragged lists.
        return np.array(None)
    return array.astype(np.float32) if array.dtype.kind == "V" and array.dtype.name == "bfloat16" else array


def name_of(key: object) -> str:
    return key.decode(errors="replace") if isinstance(key, bytes) else str(key)


def check_level(observation: Observation, prefix: str, depth: int) -> None:
    if not isinstance(observation, Mapping):
        raise Error(f"the observation is a {type(observation).__name__}; expected a dictionary")
    if depth > MAX_DEPTH:
        raise Error(f"'{prefix}' is nested more than {MAX_DEPTH} deep; flatten the observation")


def flatten(observation: Observation, prefix: str = "", depth: int = 1) -> list[tuple[str, Value]]:
    """Joins nested keys by '/', and leaves out None."""
    check_level(observation, prefix, depth)
    fields: list[tuple[str, Value]] = []
    for key, thing in observation.items():
        if thing is None:
            continue
        name = prefix + name_of(key)
        if type(thing) is np.ndarray and thing.dtype.kind != "V":  # The usual case, kept quick.
            fields.append((name, thing))
        elif isinstance(thing, Mapping):
            fields += flatten(thing, f"{name}/", depth + 1)
        else:
            fields.append((name, to_value(thing)))
    return fields


def plain(observation: Observation, copy: bool = False, prefix: str = "", depth: int = 1) -> dict[Any, Any]:
    """With the same nesting, and text as text, as openpi's own server needs them. A `copy` shares no memory."""
    check_level(observation, prefix, depth)
    values: dict[Any, Any] = {}
    for key, thing in observation.items():
        name = key if isinstance(key, bytes) else str(key)
        if isinstance(thing, Mapping):
            values[name] = plain(thing, copy, f"{prefix}{name_of(key)}/", depth + 1)
        elif thing is not None:
            value = thing if isinstance(thing, str) else to_value(thing)
            values[name] = value.copy() if copy and isinstance(value, np.ndarray) else value
    return values
