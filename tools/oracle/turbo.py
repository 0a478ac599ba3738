"""TurboQuant in NumPy, with a dense rotation. No library has it, so its errors are checked against the paper's."""

from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray


def signs(dim: int, of_values: bool) -> NDArray[np.float64]:
    z = np.uint64(7919 * dim + of_values) + np.arange(1, dim + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.where((z ^ (z >> 31)) & 1, 1.0, -1.0)


@cache
def codebook(dim: int, bits: int) -> NDArray[np.float64]:
    grid = (2 * np.arange(32768) + 1) / 32768 - 1
    density = (1 - grid**2) ** ((dim - 3) / 2)
    centroids = grid[np.searchsorted(density.cumsum(), (np.arange(2**bits) + 0.5) / 2**bits * density.sum())]
    for _ in range(100):
        cells = np.searchsorted((centroids[1:] + centroids[:-1]) / 2, grid)
        previous, centroids = centroids, np.bincount(cells, density * grid) / np.bincount(cells, density)
        if np.abs(centroids - previous).max() < 1e-6:
            break
    return np.asarray(centroids, np.float64)


def round_trip(heads: NDArray[np.float32], bits: int, of_values: bool) -> NDArray[np.float32]:
    dim = heads.shape[-1]
    hadamard = reduce(np.kron, [np.array([[1.0, 1], [1, -1]])] * (dim.bit_length() - 1))
    rotation = hadamard * signs(dim, of_values) / np.sqrt(dim)
    lengths = np.linalg.norm(heads, axis=-1, keepdims=True)
    centroids = codebook(dim, bits)
    codes = np.searchsorted((centroids[1:] + centroids[:-1]) / 2, heads / np.maximum(lengths, 1e-6) @ rotation.T)
    return np.asarray(lengths * centroids[codes] @ rotation, np.float32)
