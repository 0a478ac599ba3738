"""Depth Anything 3 at 504x378. It needs a checkout of ByteDance-Seed/Depth-Anything-3, and what tools/oracle lists."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from references import Size

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))

import da3
from vision import picture


class Peer:
    """In bf16, the reference runs only its backbone so, and its head in float32. Even "shallow" has every layer."""

    result = "depth"
    figure = "p50_ms"

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        if checkout is None:
            raise ValueError("give --checkout da3=PATH, a checkout of ByteDance-Seed/Depth-Anything-3")
        self.size, (width, height) = (da3.TINY, (112, 84)) if size == "tiny" else (da3.LARGE, (504, 378))
        # In the errors, the few pixels that change between ground and sky would outweigh all others.
        self.size = self.size._replace(has_sky=size == "full")
        self.network = da3.build(checkout, self.size, is_float32=False).to(device)
        self.is_mixed = dtype == torch.bfloat16
        self.options: dict[str, Any] = {"resolution": width}
        self.request: dict[str, Any] = {"image": np.asarray(picture(width, height)), "focal": da3.FOCAL}
        self.bench_flags = [f"--resolution={width}", f"--size={width}x{height}"]

    def save(self, folder: Path) -> None:
        da3.write_checkpoint(folder, self.size, is_float32=False)

    def answer(self) -> NDArray[Any]:
        maps = da3.infer(self.network, self.request["image"], self.options["resolution"], self.is_mixed)
        return np.asarray(maps["metres"])

    def time(self) -> float:
        start = time.perf_counter()
        self.answer()
        return 1000 * (time.perf_counter() - start)
