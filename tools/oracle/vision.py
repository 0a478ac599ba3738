#!/usr/bin/env python3
"""The cases of `tachy embed` and `tachy upscale`, on tiny SYNTHETIC checkpoints. Importing this needs no torch.

Run it, with torch, torchvision, transformers and spandrel, to remake their answers in tests/fixtures/models/vision.npz.
"""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import save_file

from arrays import Floats, round_linears_to_fp8, uniform
from dinov2 import Tensors, write_dinov2, write_dinov3
from siglip import write_siglip, write_siglip_vision

ANSWERS = Path(__file__).parents[2] / "tests/fixtures/models/vision.npz"


def picture(width: int, height: int) -> Image.Image:
    """Squares of 3 pixels in every colour, whose edges make a bicubic filter overshoot."""
    squares = uniform(f"{width}x{height}", (height, width, 3), 110, 128).clip(0, 255).astype(np.uint8)
    return Image.fromarray(squares.repeat(3, 0).repeat(3, 1)[:height, :width])


class Embedding(NamedTuple):
    write: Callable[[Path], None]
    pictures: list[tuple[int, int]]
    size: tuple[int, int] | None = None


# The second shrinks the stored positions one way and stretches them the other.
EMBEDDINGS = {
    "dinov2": Embedding(write_dinov2, [(131, 97), (40, 67)]),
    "dinov2_gated": Embedding(partial(write_dinov2, gated=True), [(131, 41)], (98, 42)),
    "dinov3": Embedding(write_dinov3, [(131, 97), (40, 67)]),
    "dinov3_gated": Embedding(partial(write_dinov3, gated=True), [(19, 111)], (32, 64)),
    "siglip": Embedding(write_siglip, [(131, 97), (40, 67)]),
    "siglip_vision": Embedding(write_siglip_vision, [(131, 41)]),
    "siglip_vision_old": Embedding(partial(write_siglip_vision, old=True), [(19, 111)]),
}


class Upscaling(NamedTuple):
    naming: str
    picture: tuple[int, int]
    doublings: int = 2
    unshuffle: int = 1
    dtype: str = "float32"

    def write(self, file: Path) -> None:
        depth, width, ups = 2, 24, range(1, self.doublings + 1)
        first, dense, trunk, large, last, doublings = {
            "real": (
                "conv_first",
                "body.{}.rdb{}.conv{}",
                "conv_body",
                "conv_hr",
                "conv_last",
                [f"conv_up{i}" for i in ups],
            ),
            "bsrgan": (
                "conv_first",
                "RRDB_trunk.{}.RDB{}.conv{}",
                "trunk_conv",
                "HRconv",
                "conv_last",
                [f"upconv{i}" for i in ups],
            ),
            "numbered": (
                "model.0",
                "model.1.sub.{}.RDB{}.conv{}.0",
                f"model.1.sub.{depth}",
                f"model.{3 * self.doublings + 2}",
                f"model.{3 * self.doublings + 4}",
                [f"model.{3 * i}" for i in ups],
            ),
        }[self.naming]
        tensors = Tensors()
        tensors.linear(first, width, 3 * self.unshuffle**2, 3, 3)
        for block, part, index in np.ndindex(depth, 3, 5):
            tensors.linear(
                dense.format(block, part + 1, index + 1), 32 if index < 4 else width, width + 32 * index, 3, 3
            )
        for name in (trunk, *doublings, large):
            tensors.linear(name, width, width, 3, 3)
        # Most pixels then lie between black and white, and some beyond each.
        tensors.add(f"{last}.weight", (3, width, 3, 3), 0.04)
        tensors.add(f"{last}.bias", (3,), 0, 0.5)
        save_file({name: tensor.astype(self.dtype) for name, tensor in tensors.items()}, file)


UPSCALINGS = {
    "x4": Upscaling("real", (19, 13)),
    "x2_unshuffled": Upscaling("real", (21, 14), unshuffle=2, dtype="float16"),
    "x1_unshuffled": Upscaling("real", (2, 9), unshuffle=4),
    "bsrgan_x2": Upscaling("bsrgan", (11, 1), doublings=1),
    "numbered_x8": Upscaling("numbered", (5, 7), doublings=3),
}


def load_processor(folder: Path) -> Any:
    """Where a model has two, the one that uses Pillow, as it did when the model was published."""
    from transformers import AutoConfig, AutoImageProcessor

    is_dinov3 = AutoConfig.from_pretrained(folder).model_type == "dinov3_vit"
    return AutoImageProcessor.from_pretrained(folder, backend="torchvision" if is_dinov3 else "pil")


def run_transformers(
    folder: Path, pictures: Sequence[Image.Image], size: tuple[int, int] | None = None, precision: str = "fp32"
) -> tuple[Floats, Floats]:
    """The pooled output, and the last hidden state."""
    import torch
    from transformers import AutoModel

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model, loading = AutoModel.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    if any(loading.values()):
        raise ValueError(f"{folder} does not hold exactly the model's tensors: {loading}")
    if precision == "fp8":
        round_linears_to_fp8(model)
    whole = {"size": {"width": size[0], "height": size[1]}, "do_center_crop": False} if size else {}
    with torch.inference_mode():
        encode = getattr(model, "get_image_features", model)
        output = encode(**load_processor(folder)(list(pictures), return_tensors="pt", **whole))
    return np.asarray(output.pooler_output.float()), np.asarray(output.last_hidden_state.float())


def run_spandrel(file: Path, image: Image.Image) -> NDArray[np.uint8]:
    import spandrel
    import torch

    model = spandrel.ModelLoader().load_from_file(file)
    large = model(torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255)
    return np.asarray((large[0] * 255).round().byte().permute(1, 2, 0))


def main() -> None:
    answers: dict[str, Any] = {}
    for name, embedding in EMBEDDINGS.items():
        with tempfile.TemporaryDirectory() as folder:
            embedding.write(Path(folder))
            pictures = [picture(*size) for size in embedding.pictures]
            answers[f"{name}_pooled"], answers[name] = run_transformers(Path(folder), pictures, embedding.size)
    for name, upscaling in UPSCALINGS.items():
        with tempfile.TemporaryDirectory() as folder:
            upscaling.write(file := Path(folder) / "model.safetensors")
            answers[name] = run_spandrel(file, picture(*upscaling.picture))
    np.savez_compressed(ANSWERS, allow_pickle=False, **answers)


if __name__ == "__main__":
    main()
