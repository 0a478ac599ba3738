"""BiRefNet in its makers' code, from an image to its RGBA cut-out. It needs their checkout, timm, kornia and einops."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file

from references import Size

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))
from birefnet import TINY, build, cut_out, draw
from vision import picture

SHALLOW = {"embed_dim": 192, "depths": [2, 2, 4, 2], "num_heads": [6, 12, 24, 48], "window_size": 12}


class Peer:
    result = "alpha"
    figure = "p50_ms"

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        if checkout is None:
            raise SystemExit("give a checkout of ZhengPeng7/BiRefNet, as --checkout birefnet=PATH")
        self.model = build(checkout, {"full": None, "shallow": SHALLOW, "tiny": TINY}[size])
        for name, tensor in self.model.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(torch.from_numpy(draw(name, tuple(tensor.shape))).bfloat16())
        self.model.to(device)
        # The makers run bf16 under autocast. torchvision's deformable convolution lacks that type, and not every
        # build casts it to float32.
        operator = "torchvision::deform_conv2d"
        if not torch._C._dispatch_has_kernel_for_dispatch_key(operator, f"Autocast{device.upper()}"):
            torch.library.register_autocast(operator, device, torch.float32)
        self.autocast = torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16)
        self.side = 64 if size == "tiny" else 1024
        self.image = picture(self.side, self.side)
        self.options: dict[str, Any] = {"resolution": f"{self.side}x{self.side}"}
        self.request: dict[str, Any] = {"image": np.asarray(self.image), "alpha": True}
        self.bench_flags = [f"--resolution={self.side}x{self.side}"]

    def save(self, folder: Path) -> None:
        save_file(
            {name: x.cpu().contiguous() for name, x in self.model.state_dict().items()}, folder / "model.safetensors"
        )

    def answer(self) -> NDArray[Any]:
        with self.autocast:
            return cut_out(self.model, self.image, (self.side, self.side))[0]

    def time(self) -> float:
        start = time.perf_counter()
        self.answer()
        return 1000 * (time.perf_counter() - start)
