"""Tiny Stable Audio 3 checkpoints with SYNTHETIC weights, and the requests whose answers are stored."""

import json
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arrays import Floats, uniform
from synthetic import Tensor, draw_exactly, write_json, write_tensors

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/stable_audio"
GEMMA = FIXTURES.parent / "tokenizers/gemma.json"
CHANNELS = 8  # Of a latent.
PROMPT = "Rain on a tin roof,  then thunder: 90 BPM, café"


class Case(NamedTuple):
    model: str
    seconds: float
    steps: int | None = None
    guidance: float | None = None
    prompt: str = PROMPT


# A second has ten latents. The long cases take several pieces to decode.
CASES = {
    "diffusers": Case("diffusers", 2.33),
    "diffusers_long": Case("diffusers", 71.27, 2),
    "diffusers_guided": Case("diffusers_base", 1.21, 4, 3),
    "medium": Case("medium", 2.21),
    "medium_longest": Case("medium", 69.5, 2),
    "small": Case("small", 0.67),
    "small_unprompted": Case("small", 0.1, 1, prompt=""),
    "small_guided_long": Case("small_base", 60.03, 4, 3),
}
# The last bit of torch's `exp` moves four of this case's samples by more than 1e-4, so it has a second answer.
MAGNIFIES_EXP = "diffusers_long"


def noise(count: int) -> Floats:
    """All that a reference draws, in its order. Fewer numbers are the start of more."""
    return uniform("noise", (count,), 1)


def request(name: str) -> dict[str, Any]:
    case = CASES[name]
    fields = {key: value for key, value in case._asdict().items() if key != "model" and value is not None}
    return fields | {"noise": noise(np.load(FIXTURES / "answers.npz")[f"{name}.draws"].item()).reshape(-1, CHANNELS)}


def answer(name: str) -> Floats:
    """[samples, channels]"""
    return np.asarray(np.load(FIXTURES / "answers.npz")[name])


def describe(name: str, shape: tuple[int, ...]) -> Tensor:
    """Buffers are random too. The last gain makes a few samples clip."""
    means = {"gamma": 1, "alpha": 0.8, "running_std": 1.3, "inv_freq": 0.3, "freqs": 3000, "weight_g": 0.5}
    if mean := means.get(name.rpartition(".")[2]):
        return Tensor(name, shape, 0.3 * mean, mean)
    if name.endswith(("_tokens", "padding_embedding", "to_scale_shift_gate")):
        return Tensor(name, shape, 0.5)
    return Tensor(name, shape, 0.2 if len(shape) == 1 else 1 / sqrt(max(prod(shape[1:]), 1)))


def write_tokenizer(folder: Path, has_bos: bool) -> None:
    file = json.loads(GEMMA.read_bytes())
    if has_bos:
        file["post_processor"]["single"].insert(0, {"SpecialToken": {"id": "<bos>", "type_id": 0}})
        file["post_processor"]["special_tokens"]["<bos>"] = {"id": "<bos>", "ids": [2], "tokens": ["<bos>"]}
    write_json(folder / "tokenizer.json", file)


def write_checkpoint(folder: Path, model: str) -> None:
    """The fixture has the folder's JSON files, and the names and shapes of the tensors in each of the others."""
    for path, contents in json.loads((FIXTURES / f"{model}.json").read_bytes()).items():
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".json":
            write_json(file, contents)
        else:
            write_tensors(file, [describe(name, tuple(shape)) for name, shape in contents.items()], draw_exactly, True)
        if file.name == "tokenizer_config.json":
            write_tokenizer(file.parent, has_bos=model == "diffusers")
