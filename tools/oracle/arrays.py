"""Seeded numbers, and how results are compared."""

from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def uniform(name: str, shape: tuple[int, ...], std: float, mean: float = 0) -> Floats:
    """The same on every machine: it takes the raw PCG64 stream, seeded by `name`."""
    bits = np.random.PCG64(list(name.encode())).random_raw(prod(shape)) >> 40
    return np.asarray((bits / 2**23 - 1) * sqrt(3) * std + mean, np.float32).reshape(shape)


def score(actual: Floats, expected: Floats) -> tuple[float, float]:
    """Relative L2 error, and cosine."""
    if actual.shape != expected.shape:
        raise ValueError(f"the result has shape {actual.shape}, expected {expected.shape}")
    got, want = actual.astype(np.float64), expected.astype(np.float64)
    size = np.linalg.norm(want)
    return float(np.linalg.norm(got - want) / size), float(np.vdot(got, want) / (np.linalg.norm(got) * size))


def round_linears_to_fp8(model: Any) -> None:
    """torch has no FP8 on a CPU, so this rounds each row of a linear layer's weights and inputs beforehand."""
    import torch

    def rounded(rows: torch.Tensor) -> torch.Tensor:
        scales = rows.abs().amax(-1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
        return (rows / scales).to(torch.float8_e4m3fn).float() * scales

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data = rounded(layer.weight.data)
            layer.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
