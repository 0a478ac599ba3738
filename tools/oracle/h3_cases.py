"""A tiny MiniMax H3 with SYNTHETIC weights, and the requests that h3_reference.py answers with it."""

import json
import shutil
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrays import Floats, uniform
from synthetic import Tensor, draw_exactly, write_shards, write_tensors
from vision import picture

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/h3"
KEPT_LEVELS = 60_000  # Of each video, about so many are stored.
PROMPT = "The café door opens. She says <d>[English] Hello there.</d><|cutoff|>"


def describe(name: str, shape: tuple[int, ...]) -> Tensor:
    """A spread at which every tensor matters, and neither the frames nor the sound saturate."""
    for ending, std, mean in [
        ((".bias",), 0.1, 0),
        ((".alpha", ".beta"), 0.3, 0),
        ((".filter",), 0.04, 1 / 12),
        ((".weight_g", ".scale1", ".scale2"), 0.1, 0.6),
        (("embed_tokens.weight", "pos_embed.weight", "register_tokens"), 1, 0),
    ]:
        if name.endswith(ending):
            return Tensor(name, shape, std, mean)
    return Tensor(name, shape, 0.2, 1) if len(shape) == 1 else Tensor(name, shape, 1 / sqrt(prod(shape[1:])))


def write_checkpoint(folder: Path) -> Path:
    """As the published one, it has its two transformers in bfloat16 shards and its autoencoders in float32."""
    shutil.copytree(FIXTURES / "folder", folder, dirs_exist_ok=True)
    for part, shapes in json.loads((FIXTURES / "tensors.json").read_bytes()).items():
        tensors = [describe(name, tuple(shape)) for name, shape in shapes.items()]
        if part.endswith("vae"):
            write_tensors(folder / part / "diffusion_pytorch_model.safetensors", tensors, draw_exactly, is_float32=True)
        else:
            stem = "model" if part == "text_encoder" else "diffusion_pytorch_model"
            write_shards(folder / part, stem, tensors, draw_exactly)
    return folder


def noise(width: int, height: int, frames: int) -> tuple[Floats, Floats]:
    """The video's and the sound's, as rows of the transformer. `frames` is 17n + 5."""
    rows = (frames // 17 * 5 + 2) * (height // 32) * (width // 32)
    return uniform("video", (rows, 96), 1), uniform("sound", (2 * round(frames / 24 * 40), 32), 1)


class Case(NamedTuple):
    steps: int
    size: tuple[int, int]  # The width and the height that come out,
    frames: int  # and how many frames.
    asked: dict[str, int]
    key_frames: dict[str, tuple[int, int]] = {}

    def request(self) -> dict[str, Any]:
        images = {name: np.asarray(picture(*sides)) for name, sides in self.key_frames.items()}
        return {"prompt": PROMPT, **self.asked, **images}


CASES = {
    # Four tiles, whose overlaps differ.
    "text": Case(5, (672, 32), 124, {"width": 672, "height": 32}),
    # The size follows from the image, and the frames are rounded up.
    "last": Case(3, (32, 64), 141, {"frames": 130}, {"last_image": (45, 83)}),
    # Tiles both ways. The first image is stretched, and the second is cropped.
    "first_and_last": Case(
        2, (288, 288), 124, {"width": 288, "height": 288}, {"image": (301, 200), "last_image": (90, 157)}
    ),
}


def kept(video: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Levels from all over the video: the stride shares no factor with any side."""
    stride = video.size // KEPT_LEVELS
    while np.gcd(stride, video.size) > 1:
        stride += 1
    return video.reshape(-1)[::stride]
