"""include/tachy/graph.h, for the tests."""

import ctypes
from collections.abc import Collection, Sequence
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tachy import _native
from tachy._native import Field, Output, check

Pair = tuple[str, ArrayLike]


def extents(values: Sequence[int]) -> ctypes.Array:
    return (c_int64 * len(values))(*values)


class Fields:
    """It keeps alive what the fields point to."""

    def __init__(self, pairs: Collection[Pair]) -> None:
        self.values = [(name, x.encode() if isinstance(x, str) else np.asarray(x)) for name, x in pairs]
        self.fields, self.layouts = _native.to_fields(self.values)
        self._as_parameter_ = ctypes.cast(self.fields, ctypes.POINTER(Field))


def fields(pairs: Collection[Pair]) -> tuple[Fields, c_size_t]:
    return Fields(pairs), c_size_t(len(pairs))


class Graph:
    def __init__(self, weights: Path | None = None) -> None:
        self.c, self.handle, self.model = _native.library(), c_void_p(), c_void_p()
        check(self.c.tachy_graph_create(weights and bytes(weights), byref(self.handle)))

    def __del__(self) -> None:
        self.c.tachy_graph_free(self.handle)
        self.c.tachy_model_free(self.model)

    def make(self, kind: str, *arguments: object) -> int:
        value = c_int32()
        check(getattr(self.c, f"tachy_graph_{kind}")(self.handle, *arguments, byref(value)))
        return value.value

    def named(self, kind: str, name: str, *shape: int) -> int:
        return self.make(kind, name.encode(), c_size_t(len(shape)), extents(shape))

    def entry(self, name: str) -> None:
        check(self.c.tachy_graph_entry(self.handle, name.encode()))

    def integer(self, name: str) -> int:
        return self.make("integer", name.encode())

    def state(self, name: str, rows: int, columns: int) -> int:
        return self.make("state", name.encode(), c_int64(rows), c_int64(columns))

    def shape(self, value: int) -> list[int]:
        rank, shape = c_size_t(), ctypes.POINTER(c_int64)()
        check(self.c.tachy_graph_shape(self.handle, value, byref(rank), byref(shape)))
        return shape[: rank.value]

    def constant(self, numbers: ArrayLike) -> int:
        return self.make("constant", Fields([("constant", numbers)]))

    def apply(self, name: str, *operands: int, **settings: ArrayLike) -> int:
        ids = (c_int32 * len(operands))(*operands)
        return self.make("apply", name.encode(), ids, c_size_t(len(ids)), *fields(settings.items()))

    def output(self, **outputs: int) -> None:
        for name, value in outputs.items():
            check(self.c.tachy_graph_output(self.handle, name.encode(), value))

    def compile(self, *options: str, **outputs: int) -> None:
        self.output(**outputs)
        listed = (c_char_p * (len(options) + 1))(*[option.encode() for option in options])
        check(self.c.tachy_model_compile(self.handle, listed, byref(self.model)))

    def run(self, *pairs: Pair, entry: str | None = None) -> dict[str, np.ndarray]:
        got, count = ctypes.POINTER(Output)(), c_size_t()
        if entry is None:
            check(self.c.tachy_model_run(self.model, *fields(pairs), byref(got), byref(count)))
        else:
            check(self.c.tachy_model_run_entry(self.model, entry.encode(), *fields(pairs), byref(got), byref(count)))

        def read(each: Output) -> np.ndarray:
            data = ctypes.cast(each.data, ctypes.POINTER(ctypes.c_float))
            return np.ctypeslib.as_array(data, each.shape[: each.rank]).copy()

        return {each.name.decode(): read(each) for each in got[: count.value]}
