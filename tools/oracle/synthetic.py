"""Describes SYNTHETIC tensors, and writes them one at a time into the files of a diffusers folder."""

import json
from collections.abc import Callable
from itertools import accumulate
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from arrays import uniform
from pi05_checkpoint import encode

BYTES = {"BF16": 2, "F32": 4, "I64": 8}


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    std: float
    mean: float = 0
    is_count: bool = False  # An int64 zero.


# Gives a tensor as it is stored: float32 if asked, or else the bits of bfloat16.
Draw = Callable[[Tensor, bool], NDArray[Any]]


def draw_exactly(tensor: Tensor, is_float32: bool) -> NDArray[Any]:
    return encode(uniform(tensor.name, tensor.shape, tensor.std, tensor.mean), is_float32)


def weight(name: str, *shape: int, gain: float = 1) -> Tensor:
    return Tensor(f"{name}.weight", shape, gain / sqrt(prod(shape[1:])))


def biased(name: str, *shape: int, gain: float = 1) -> list[Tensor]:
    return [weight(name, *shape, gain=gain), Tensor(f"{name}.bias", shape[:1], 0.1)]


def scale(name: str, *shape: int, mean: float = 1) -> Tensor:
    return Tensor(name, shape, 0.2 * mean, mean)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_tensors(path: Path, tensors: list[Tensor], draw: Draw, is_float32: bool = False) -> None:
    dtypes = ["I64" if tensor.is_count else "F32" if is_float32 else "BF16" for tensor in tensors]
    sizes = [BYTES[dtype] * prod(tensor.shape) for tensor, dtype in zip(tensors, dtypes, strict=True)]
    offsets = [0, *accumulate(sizes)]
    index = {
        tensor.name: {"dtype": dtypes[at], "shape": tensor.shape, "data_offsets": offsets[at : at + 2]}
        for at, tensor in enumerate(tensors)
    }
    header = json.dumps({"__metadata__": {"format": "pt"}, **index}).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for tensor, size in zip(tensors, sizes, strict=True):
            file.write(bytes(size) if tensor.is_count else draw(tensor, is_float32).data)


def write_shards(folder: Path, stem: str, tensors: list[Tensor], draw: Draw) -> None:
    """Two files of bfloat16, and their index."""
    shards = {f"{stem}-0000{at + 1}-of-00002.safetensors": tensors[at::2] for at in range(2)}
    for name, shard in shards.items():
        write_tensors(folder / name, shard, draw)
    index = {
        "metadata": {"total_size": sum(2 * prod(tensor.shape) for tensor in tensors)},
        "weight_map": {tensor.name: name for name, shard in shards.items() for tensor in shard},
    }
    write_json(folder / f"{stem}.safetensors.index.json", index)
