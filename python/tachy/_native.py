"""include/tachy/tachy.h, for ctypes, which releases the GIL for the length of every call."""

import ctypes
import functools
import itertools
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from pathlib import Path
from typing import Any

from ._errors import DeviceError, Error
from ._locate import require_engine
from ._values import Value

OK, DEVICE_ERROR = 0, 2


class Field(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_char_p),
        ("data", c_char_p),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class Output(ctypes.Structure):
    """A field whose data is read as an address, since it may hold NUL."""

    _fields_ = tuple((name, c_void_p if name == "data" else kind) for name, kind in Field._fields_)


class VideoActions(ctypes.Structure):
    _fields_ = (
        ("values", POINTER(c_float)),
        ("steps", c_size_t),
        ("width", c_size_t),
        ("fps", c_double),
        ("choices", POINTER(c_char_p)),
    )


class Picture(ctypes.Structure):
    _fields_ = (("rgb", POINTER(c_uint8)), ("height", c_size_t), ("width", c_size_t))


Listener = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t)
ProgressListener = CFUNCTYPE(c_int, c_void_p, c_size_t, c_size_t)

SIGNATURES = {
    "tachy_last_error": (c_char_p, []),
    "tachy_last_warnings": (POINTER(c_char_p), []),
    "tachy_model_load": (c_int32, [c_char_p, POINTER(c_char_p), POINTER(c_void_p)]),
    "tachy_model_free": (None, [c_void_p]),
    "tachy_model_description": (c_char_p, [c_void_p]),
    "tachy_model_run": (c_int32, [c_void_p, POINTER(Field), c_size_t, POINTER(POINTER(Output)), POINTER(c_size_t)]),
    "tachy_policy_load": (c_int32, [c_char_p, POINTER(c_char_p), POINTER(c_void_p)]),
    "tachy_policy_free": (None, [c_void_p]),
    "tachy_policy_metadata": (c_char_p, [c_void_p]),
    "tachy_policy_describe": (c_int32, [c_char_p, POINTER(c_char_p), POINTER(c_char_p)]),
    "tachy_policy_act": (c_int32, [c_void_p, POINTER(Field), c_size_t, c_void_p, c_size_t]),
    "tachy_policy_act_batch": (c_int32, [c_void_p, POINTER(Field), POINTER(c_size_t), c_size_t, c_void_p, c_size_t]),
    "tachy_chat_load": (c_int32, [c_char_p, POINTER(c_char_p), POINTER(c_void_p)]),
    "tachy_chat_free": (None, [c_void_p]),
    "tachy_chat_context": (c_size_t, [c_void_p]),
    "tachy_chat_answer": (c_int32, [c_void_p, c_char_p, Listener, c_void_p, POINTER(c_char_p)]),
    "tachy_video_model_load": (c_int32, [c_char_p, POINTER(c_char_p), POINTER(c_void_p)]),
    "tachy_video_model_free": (None, [c_void_p]),
    "tachy_video_model_infer": (
        c_int32,
        [c_void_p, POINTER(Field), c_size_t, ProgressListener, c_void_p, POINTER(VideoActions)],
    ),
    "tachy_painter_load": (c_int32, [c_char_p, POINTER(c_char_p), POINTER(c_void_p)]),
    "tachy_painter_free": (None, [c_void_p]),
    "tachy_painter_draw": (c_int32, [c_void_p, POINTER(Field), c_size_t, ProgressListener, c_void_p, POINTER(Picture)]),
    "tachy_quantize": (c_int32, [c_char_p, c_char_p, c_void_p, c_size_t, c_size_t, *[c_void_p] * 4]),
    "tachy_dequantize": (c_int32, [c_char_p, c_size_t, c_size_t, c_void_p, c_void_p, c_float, c_void_p]),
}


@functools.cache
def library() -> ctypes.CDLL:
    require_engine()
    loaded = ctypes.CDLL(str(Path(__file__).parent / "lib/libtachy.so.1"))
    for name, signature in SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = signature
    return loaded


def check(status: int) -> list[str]:
    """Raises the error of this thread's last call, or returns its warnings."""
    if status != OK:
        message = library().tachy_last_error().decode(errors="replace")
        raise DeviceError(message) if status == DEVICE_ERROR else Error(message)
    return from_texts(library().tachy_last_warnings())


def from_texts(texts: Any) -> list[str]:
    """Of a list that NULL ends."""
    return [text.decode(errors="replace") for text in itertools.takewhile(bool, texts)]


def to_text(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} holds a NUL character; remove it")
    return text.encode(errors="surrogateescape")  # As Python spells a file's name that is not UTF-8.


def to_fields(values: list[tuple[str, Value]]) -> tuple[ctypes.Array[Field], list[Field]]:
    """They point into `values` and into the second result, which the caller keeps alive."""
    layouts = [
        layout(name, None, (len(value),), None)
        if isinstance(value, bytes)
        else layout(name, value.dtype, value.shape, value.strides)
        for name, value in values
    ]
    fields = (Field * len(values)).from_buffer_copy(b"".join(layouts))
    for field, (_, value) in zip(fields, values, strict=True):
        field.data = value if isinstance(value, bytes) else value.ctypes.data
    return fields, layouts


@functools.lru_cache(1024)
def layout(name: str, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Field:
    """A field without its data. A robot's requests all have the same few, and making one is most of a call's cost."""
    axes = c_int64 * len(shape)
    type_name = b"bytes" if dtype is None else dtype.str.encode()
    return Field(to_text(name), type_name, None, len(shape), axes(*shape), axes(*strides) if strides else None)
