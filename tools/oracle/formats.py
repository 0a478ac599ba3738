#!/usr/bin/env python3
"""Inputs for the low-bit formats. Importing this needs only NumPy.

Run it, with torchao==0.18.0 and ml_dtypes, to remake their bytes in tests/fixtures/formats.npz.
"""

from pathlib import Path
from typing import Any

import numpy as np

from arrays import Floats, uniform

ANSWERS = Path(__file__).parents[2] / "tests/fixtures/formats.npz"


def bfloat16s() -> Floats:
    """Every finite one, 32 neighbours to a row. They hold each code and each tie of every narrower type."""
    values = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    return np.asarray(values[np.isfinite(values)].reshape(-1, 32), np.float32)


def matrices() -> dict[str, Floats]:
    """Of bfloat16 values, about 1% of which land on a tie."""
    mixed = uniform("values", (131, 160), 1) ** 3 * np.exp2(np.rint(uniform("sizes", (131, 1), 4)))
    mixed[3], mixed[4, :32], mixed[5, 7] = 0, -0.0, 3000
    # Blocks whose largest value makes the scale a power of two, with every quarter below it.
    quarters = np.arange(-24, 24, dtype=np.float32).reshape(6, 8) / 4
    ties = np.tile(np.hstack([quarters, np.full((6, 8), 6)]), 2) * np.array([1, 448])[:, None, None]
    both = {"mixed": mixed, "ties": ties.reshape(12, 32)}
    return {name: (x.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32) for name, x in both.items()}


def main() -> None:
    import ml_dtypes
    import torch
    from torchao.prototype.mx_formats.config import ScaleCalculationMode
    from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
    from torchao.prototype.mx_formats.utils import to_blocked

    answers: dict[str, Any] = {
        "e4m3": np.clip(bfloat16s(), -448, 448).astype(ml_dtypes.float8_e4m3fn).view(np.uint8),
        "e2m1": np.clip(bfloat16s(), -6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8),
        "values of e4m3": np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32),
        "values of e2m1": np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32),
        "values of e8m0": np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float32),
    }

    def keep(case: str, codes: Any, scales: Any, values: Any) -> None:
        for part, tensor in {"codes": codes, "scales": scales, "swizzled": to_blocked(scales).ravel()}.items():
            answers[f"{case} {part}"] = tensor.view(torch.uint8).numpy()
        answers[f"{case} values"] = values[:8].numpy()

    for name, matrix in matrices().items():
        x = torch.from_numpy(matrix)
        for format, element in (("mxfp8", torch.float8_e4m3fn), ("mxfp4", torch.float4_e2m1fn_x2)):
            for rule, mode in (("max", ScaleCalculationMode.RCEIL), ("floor", ScaleCalculationMode.FLOOR)):
                scales, codes = to_mx(x, element, 32, mode)
                keep(f"{name} {format} {rule}", codes, scales, to_dtype(codes, scales, element, 32, torch.float32))
        whole = per_tensor_amax_to_scale(x.abs().max())
        packed = NVFP4Tensor.to_nvfp4(x, per_tensor_scale=whole)
        keep(f"{name} nvfp4 max", packed.qdata, packed.scale, packed.dequantize(torch.float32))
    np.savez_compressed(ANSWERS, **answers)


if __name__ == "__main__":
    main()
