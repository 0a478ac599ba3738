"""What the models in this process share: a handle of the C interface, and requests that report their progress."""

import ctypes
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from . import _native
from ._errors import Error
from ._locate import locate
from ._values import to_value

Progress = Callable[[int, int], object]
Kind = TypeVar("Kind", bound="Handle")
Result = TypeVar("Result")


class Handle:
    def __init__(self, handle: ctypes.c_void_p, free: Callable[[int | None], None], noun: str) -> None:
        # Every request holds the handle too, so `close` cannot free the model under one. Nor may the process's end.
        self._handle: ctypes.c_void_p | None = handle
        self._noun = noun
        weakref.finalize(handle, free, handle.value).atexit = False

    def close(self) -> None:
        """Gives back the memory, once the requests under way have ended."""
        self._handle = None

    def __enter__(self: Kind) -> Kind:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, function: Callable[..., int], *arguments: object) -> list[str]:
        """Returns the warnings."""
        if (handle := self._handle) is None:
            raise Error(f"the {self._noun} is closed; load it again")
        status = function(handle, *arguments)
        del handle  # A traceback would keep it, and the model's memory with it.
        return _native.check(status)

    def _request(
        self, function: Callable[..., int], request: Iterable[tuple[str, Any]], listener: object, out: object
    ) -> list[str]:
        values = [(name, to_value(thing)) for name, thing in request if thing is not None]
        fields, _layouts = _native.to_fields(values)
        return self._call(function, fields, len(fields), listener or _native.ProgressListener(), None, out)


def open_handle(
    load: Callable[..., int], model: str | os.PathLike[str], options: Mapping[str, Any]
) -> tuple[ctypes.c_void_p, list[str]]:
    """Calls a load of the C interface, and returns its warnings too."""
    texts, handle = option_list(options), ctypes.c_void_p()
    return handle, _native.check(load(_native.to_text(locate(model)), texts, ctypes.byref(handle)))


def parameters(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A typed loader's options, from its `locals()` on entry. The engine's table checks them."""
    named = {name: value for name, value in arguments.items() if name not in {"model", "options"}}
    return {**named, **arguments["options"]}


def option_list(options: Mapping[str, Any]) -> Any:
    """It is quiet, since Python shows the warnings."""
    given = {name: value for name, value in options.items() if value is not None}
    texts = ["quiet=true", *(f"override={text}" for text in override_texts(given.pop("overrides", None)))]
    texts += [f"{name}={text}" for name, value in given.items() for text in option_texts(value)]
    return (ctypes.c_char_p * (len(texts) + 1))(*map(_native.to_text, texts))


def option_texts(value: Any) -> list[str]:
    """A list has a text for each item, and a mapping has KEY=VALUE for each."""
    if isinstance(value, Mapping):
        return [f"{option_text(key)}={option_text(item)}" for key, item in value.items()]
    return [option_text(item) for item in (value if isinstance(value, list | tuple) else [value])]


def option_text(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return str(os.path.expanduser(value))  # noqa: PTH111 (Path would drop the "./" that marks a file.)
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def override_texts(overrides: Mapping[str, str] | None) -> list[str]:
    if not isinstance(overrides, Mapping | None):
        raise Error(f"overrides is {overrides!r}; expected a mapping such as {{'*down_proj*': 'bf16'}}")
    return option_texts(overrides or {})


def with_progress(answer: Callable[[object], Result], progress: Progress | None) -> Result:
    """Calls `answer` with a listener, which stops the model if `progress` raises or Ctrl-C is pressed."""
    counts: queue.SimpleQueue[tuple[int, int] | None] = queue.SimpleQueue()
    has_left = threading.Event()

    def listen(_user: int, done: int, total: int) -> bool:
        counts.put((done, total))
        return not has_left.is_set()

    # On this thread, Ctrl-C would be raised inside the listener, where ctypes drops exceptions.
    with ThreadPoolExecutor(1, "tachy") as pool:
        try:
            job = pool.submit(answer, _native.ProgressListener(listen))
            job.add_done_callback(lambda _: counts.put(None))
            while (count := counts.get()) is not None:
                if progress is not None:
                    progress(*count)
        finally:
            has_left.set()
    return job.result()


def steps_text(steps: Any) -> object:
    if isinstance(steps, str) or not np.iterable(steps):
        return steps
    listed = list(steps)
    if 0 not in listed:
        raise Error(f"compute_steps is {listed}; expected step 0 among them")
    return ",".join(map(str, listed)) if len(listed) > 1 else 1  # One number is a count.
