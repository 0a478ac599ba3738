"""A model of any family in this process."""

import ctypes
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import Error
from ._handle import Handle, open_handle, option_text
from ._values import Value, check_level, name_of, to_value


class Model(Handle):
    """Made by `tachy.load_model`. Threads may share one; their requests take turns."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        super().__init__(handle, _native.library().tachy_model_free, "model")
        self.description: dict[str, Any] = json.loads(_native.library().tachy_model_description(handle))
        """Its "task" and "family", the "fields" of a request, the "options" of a load, and its "metadata"."""

    def run(self, request: Mapping[str, Any] | None = None, /, **fields: Any) -> dict[str, Any]:
        """The results by name: NumPy arrays, strings and numbers. The first is the main one.

        Args:
            request: Fields whose names are no Python names, such as a policy's cameras. It may be nested.
            fields: Those of the description. One that repeats takes a list. An image is an array, a PIL image, a path,
                or a file's bytes. None counts as absent.
        """
        values = self._flatten({} if request is None else request) + self._flatten(fields)
        given, _layouts = _native.to_fields(values)
        outputs, count = ctypes.POINTER(_native.Output)(), ctypes.c_size_t()
        run = _native.library().tachy_model_run
        texts = self._call(run, given, len(given), ctypes.byref(outputs), ctypes.byref(count))
        results = {output.name.decode(): from_output(output) for output in outputs[: count.value]}
        for text in texts:
            warnings.warn(text, stacklevel=2)
        return results

    def _flatten(self, request: Mapping[str, Any], prefix: str = "", depth: int = 1) -> list[tuple[str, Value]]:
        check_level(request, prefix, depth)
        keeps_alpha = self.description["task"] in ("upscaling", "matting")
        values: list[tuple[str, Value]] = []
        for key, thing in request.items():
            name = prefix + name_of(key)
            field = self.description["fields"].get(name, {})
            if isinstance(thing, Mapping):
                values += self._flatten(thing, f"{name}/", depth + 1)
            elif thing is not None:
                items = thing if field.get("repeats") and isinstance(thing, list | tuple) else [thing]
                values += [(name, to_field(item, field.get("kind"), keeps_alpha)) for item in items]
        return values


def to_field(thing: Any, kind: str | None, keeps_alpha: bool) -> Value:
    """`kind` is from the description, which does not list the keys that a checkpoint chooses."""
    # A PIL image's own pixels may be grey, or indices into a palette.
    if kind == "data" and hasattr(thing, "getexif"):
        has_alpha = thing.mode in ("RGBA", "RGBa", "LA", "PA") or "transparency" in thing.info
        return np.asarray(thing.convert("RGBA" if keeps_alpha and has_alpha else "RGB"))
    if kind == "path":
        if isinstance(thing, str | os.PathLike):
            return _native.to_text(option_text(thing))
        value = to_value(thing)
        return value if isinstance(value, bytes) else np.asarray(value, order="C")
    if isinstance(thing, os.PathLike) or (kind == "data" and isinstance(thing, str)):
        return read_file(Path(thing).expanduser())
    return to_value(thing)


def read_file(path: Path) -> Value:
    try:
        return np.asarray(np.load(path)) if path.suffix == ".npy" else path.read_bytes()
    except (OSError, ValueError, EOFError) as error:
        raise Error(f"cannot read {path}: {error}") from error


def from_output(output: _native.Output) -> NDArray[Any] | str | float:
    shape = output.shape[: output.rank]
    if output.type == b"bytes":
        return ctypes.string_at(output.data, shape[0]).decode(errors="replace")
    array = np.empty(shape, output.type.decode())
    ctypes.memmove(array.ctypes.data, output.data, array.nbytes)
    return array if shape else array.item()


def load_model(model: str | os.PathLike[str], **options: Any) -> Model:
    """Loads a model of any family.

    If one graph serves every request, as for a policy or a language model, this loads it. Otherwise the first request
    loads the weights, and so does one that needs another graph than the last.

    Args:
        model: A checkpoint, a hub id, or "demo".
        options: Those of the description, such as `device` and `precision`. One that repeats takes a list, or a mapping
            for KEY=VALUE. None counts as absent.
    """
    handle, texts = open_handle(_native.library().tachy_model_load, model, options)
    loaded = Model(handle)
    for name, option in loaded.description["options"].items():
        # The engine would take the last item.
        if isinstance(options.get(name), list | tuple | Mapping) and not option["repeats"]:
            loaded.close()
            raise Error(f"{name} is {options[name]!r}; expected one value, as the command line takes it")
    for text in texts:
        warnings.warn(text, stacklevel=2)
    return loaded
