"""A tiny ACE-Step 1.5 with SYNTHETIC weights, and the requests that diffusers has answered with it.

tests/fixtures/ace_step holds the files that diffusers saved, with a list of the tensors in place of the weights.
"""

import json
import shutil
from math import ceil, prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arrays import Floats, uniform
from synthetic import Tensor, draw_exactly, write_json, write_tensors

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/ace_step"
SAMPLE_RATE = 200
LATENT_WIDTH = 16
LYRICS = "[verse]\nCafé lights are burning low\nI don't know where else to go\n\n[chorus]\n夜の街で 踊ろう\nOh, oh, oh"


class Case(NamedTuple):
    request: dict[str, Any]  # tachy's fields.
    changes: dict[str, dict[str, Any]] = {}  # By file.

    def noise(self) -> Floats:
        return uniform("noise", (ceil(self.request["seconds"] * 25), LATENT_WIDTH), 1)


CASES = {
    # An odd number of latents, which do not fill their last patch.
    "song": Case({"prompt": "Slow jazz, a smoky voice", "lyrics": LYRICS, "seconds": 2.5}),
    "shortest": Case({"prompt": "", "seconds": 0.1, "steps": 1}),
    # Three pieces to decode, and nine blocks of window attention.
    "long": Case({"prompt": "Drums", "lyrics": "\n".join([LYRICS] * 9), "seconds": 44.97, "steps": 2}),
    "settings": Case(
        {"prompt": "A waltz", "lyrics": "La la", "seconds": 6.5, "steps": 3, "shift": 1.5}
        | {"bpm": 96, "key": "F# minor", "time_signature": "3", "language": "fr"},
        {
            "transformer/config.json": {
                "layer_types": ["full_attention", "sliding_attention"],
                "is_turbo": False,
                "model_version": "turbo",
            },
            "condition_encoder/config.json": {"layer_types": ["full_attention"] * 2},
            "scheduler/scheduler_config.json": {"shift": 1.25},
        },
    ),
}


def tensor(name: str, shape: tuple[int, ...]) -> Tensor:
    """Sized so that every input matters, and the waveform's decoder does not amplify rounding errors."""
    if name.endswith("weight_g"):
        return Tensor(name, shape, 0.1, 0.6)
    if name.endswith(("alpha", "beta", "scale_shift_table", "bias")):
        return Tensor(name, shape, 0.2)
    if len(shape) == 1:
        return Tensor(name, shape, 0.2, 1)
    if name.endswith(("silence_latent", "text_encoder.embed_tokens.weight")):
        return Tensor(name, shape, 1)
    return Tensor(name, shape, 1 / sqrt(shape[0] if "proj_out_conv" in name else prod(shape[1:])))


def write_checkpoint(folder: Path, changes: dict[str, dict[str, Any]] | None = None) -> Path:
    shutil.copytree(FIXTURES / "folder", folder, dirs_exist_ok=True)
    for file, shapes in json.loads((FIXTURES / "tensors.json").read_bytes()).items():
        part = Path(file).parent
        tensors = [tensor(f"{part}.{name}", tuple(shape))._replace(name=name) for name, shape in shapes.items()]
        write_tensors(folder / file, tensors, draw_exactly)
    for file, settings in (changes or {}).items():
        write_json(folder / file, json.loads((folder / file).read_bytes()) | settings)
    return folder


def expected(name: str) -> Floats:
    with np.load(FIXTURES / "audio.npz") as answers:
        return np.asarray(answers[name])
