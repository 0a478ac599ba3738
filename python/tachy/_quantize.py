"""Arrays in low-bit formats, by the engine's own operations."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import Error
from ._values import to_value

Format = Literal["fp8", "int8", "mxfp8", "nvfp4", "mxfp4"]
Rule = Literal["max", "tensor", "floor", "second", "search", "static", "clipped"]

# The values in a byte of codes, and in a block; 0 for a whole row.
LAYOUTS = {"fp8": (1, 0), "int8": (1, 0), "mxfp8": (1, 32), "nvfp4": (2, 16), "mxfp4": (2, 32)}


@dataclass(frozen=True, eq=False)
class Quantized:
    """A value is its code, times its block's scale, times `tensor_scale`. docs/reference/formats.md gives the bits."""

    format: Format
    shape: tuple[int, ...]
    codes: NDArray[Any]
    scales: NDArray[Any]
    tensor_scale: float = 1.0

    def swizzled_scales(self) -> NDArray[np.uint8]:
        """As Blackwell's tensor cores read them: flat, in tiles of 128 rows by 4 blocks, padded with zeros."""
        if self.scales.dtype != np.uint8:
            raise Error(f"{self.format} has no block scales to swizzle")
        matrix = self.scales.reshape(-1, self.scales.shape[-1])
        padded = np.pad(matrix, [(0, -matrix.shape[0] % 128), (0, -matrix.shape[1] % 4)])
        return padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4).ravel()


def blank(format: Format, shape: tuple[int, ...]) -> Quantized:
    if format not in LAYOUTS:
        raise Error(f"the format is '{format}'; expected one of {', '.join(LAYOUTS)}")
    if not shape or 0 in shape:
        raise Error(f"the array has shape {shape}; expected at least one axis and one value")
    (per_byte, block), (*rows, columns) = LAYOUTS[format], shape
    codes = np.empty((*rows, -(-columns // per_byte)), np.int8 if format == "int8" else np.uint8)
    scales = np.empty((*rows, -(-columns // block)), np.uint8) if block else np.empty((*rows, 1), np.float32)
    return Quantized(format, shape, codes, scales)


def matrix_shape(quantized: Quantized) -> tuple[int, int]:
    """With the column of zeros that fills a last byte."""
    return math.prod(quantized.shape[:-1]), quantized.codes.shape[-1] * LAYOUTS[quantized.format][0]


def floats(thing: ArrayLike, name: str) -> NDArray[np.float32]:
    array = to_value(thing)
    if isinstance(array, bytes) or array.dtype.kind not in "fiu":
        raise Error(f"{name} must be real numbers")
    return np.asarray(array, np.float32)


def quantize(array: ArrayLike, format: Format, *, rule: Rule = "max", ranges: ArrayLike | None = None) -> Quantized:
    """In blocks along the last axis, from float32.

    Args:
        rule: How each block's scale is chosen; see docs/reference/formats.md.
        ranges: For "static" and "clipped": the magnitude that each block's largest code stands for, or at most. They
            broadcast to the scales' shape.
    """
    values = floats(array, "the array")
    result = blank(format, values.shape)
    rows, columns = matrix_shape(result)
    values = np.ascontiguousarray(np.pad(values.reshape(rows, -1), [(0, 0), (0, columns - values.shape[-1])]))
    if (given := None if ranges is None else floats(ranges, "ranges")) is not None:
        try:
            given = np.broadcast_to(given, result.scales.shape).copy()
        except ValueError:
            raise Error(f"ranges have shape {given.shape}; expected one that fits {result.scales.shape}") from None
    tensor_scale = np.empty(1, np.float32)
    pointers = (part.ctypes.data for part in (values, result.codes, result.scales, tensor_scale))
    names = _native.to_text(format), _native.to_text(rule)
    _native.check(
        _native.library().tachy_quantize(*names, None if given is None else given.ctypes.data, rows, columns, *pointers)
    )
    return Quantized(format, result.shape, result.codes, result.scales, float(tensor_scale[0]))


def dequantize(quantized: Quantized) -> NDArray[np.float32]:
    expected = blank(quantized.format, tuple(quantized.shape))
    codes, scales = np.ascontiguousarray(quantized.codes), np.ascontiguousarray(quantized.scales)
    for name, found, wanted in (("codes", codes, expected.codes), ("scales", scales, expected.scales)):
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            raise Error(f"the {name} are {found.dtype} {found.shape}; expected {wanted.dtype} {wanted.shape}")
    values = np.empty(matrix_shape(expected), np.float32)
    parts = codes.ctypes.data, scales.ctypes.data, quantized.tensor_scale, values.ctypes.data
    _native.check(_native.library().tachy_dequantize(_native.to_text(quantized.format), *values.shape, *parts))
    return values[:, : expected.shape[-1]].reshape(expected.shape)
