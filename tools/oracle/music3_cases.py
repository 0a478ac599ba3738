"""Tiny SYNTHETIC checkpoints of MiniMax Music 3, and the requests whose answers music3_reference.py stores."""

import json
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arrays import Floats, uniform
from synthetic import Tensor, draw_exactly, write_json, write_tensors

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/music3"
END_TOKEN, FIRST_CODE, SEMANTIC_CODES = 151670, 151675, 16384

VERSE = "[verse]\nMorning light on the harbour wall\nNets are drying, the gulls all call\n"
MARKDOWN = (
    "## Global  Metadata \n<|bpm 96|>, <| key  C sharp minor |> and <|live|>\r\n\n\n"
    "  - **Warm** *folk* with ***a** lute* • and a*b\n+ * drums    and\u2028* * *\n---\n 2 * 3 **x\n"
)


class Case(NamedTuple):
    model: str
    prompt: str
    seconds: float
    steps: int
    lyrics: str = "[instrumental]"
    guidance: float = 1.7
    has_codes: bool = False  # Whether the request gives them.


CASES = {
    # Three windows, of which the last is short, after a prompt that takes two launches.
    "song": Case("usual", "A sea shanty", 12.3, 3, 7 * VERSE + "[outro]"),
    "markdown": Case("usual", MARKDOWN, 0.3, 2, "[Intro][ÉTÉ Σ] [Solo]\nLa la ^ LA [Ah] oh\n\n[Verse 2]\n歌 [Out"),
    "given_codes": Case("usual", "Slow piano", 8, 1, guidance=1, has_codes=True),
    # Other sizes and a shifted schedule. Its language model ends the song after a few frames.
    "ended": Case("other", "Slow piano", 4, 3, VERSE.strip(), guidance=3),
}


def noise(rows: int, channels: int) -> Floats:
    """Of all windows in turn. Fewer rows are the start of more."""
    return uniform("noise", (rows, channels), 1)


def made_up_codes(seconds: float) -> Floats:
    """For the published frame rate and codebooks, with the first frame."""
    shares = uniform("codes", (int(25 * seconds) + 1, 8), 0.28, 0.5)
    return np.asarray(np.floor(shares * [SEMANTIC_CODES, *7 * [1024]]), np.float32)


def request_without_noise(case: Case) -> dict[str, Any]:
    fields = {key: value for key, value in case._asdict().items() if key not in ("model", "has_codes")}
    return fields | ({"codes": made_up_codes(case.seconds)} if case.has_codes else {})


def request_and_answer(name: str) -> tuple[dict[str, Any], Floats]:
    with np.load(FIXTURES / "answers.npz") as stored:
        return request_without_noise(CASES[name]) | {"noise": noise(*stored[f"{name}.noise_shape"])}, stored[name]


def describe(name: str, shape: tuple[int, ...]) -> Tensor:
    if name.endswith("weight_g"):
        return Tensor(name, shape, 0.1, 0.3 if name.startswith("conv_out") else 0.6)
    if name.endswith(("alpha", "layer_scale")) or ("norm" in name and name.endswith("weight")):
        return Tensor(name, shape, 0.2, 1)
    if name.endswith(("embed_tokens.weight", "embedding.weight", "embeddings.weight", "logits")):
        return Tensor(name, shape, 1)
    return Tensor(name, shape, 0.1 if len(shape) == 1 else 1 / sqrt(prod(shape[1:])))


def values(model: str, tensor: Tensor) -> Floats:
    """In "other", the end of the song is among the likely draws."""
    drawn = draw_exactly(tensor, True)
    if model == "other" and tensor.name == "lm_head.weight":
        drawn[END_TOKEN] *= 3
    return np.asarray(drawn)


def write_checkpoint(folder: Path, model: str = "usual") -> None:
    """The fixture has the folder's JSON files, and the names and shapes of the tensors in each of the others."""
    for path, contents in json.loads((FIXTURES / f"{model}.json").read_bytes()).items():
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".json":
            write_json(file, contents)
        else:
            tensors = [describe(name, tuple(shape)) for name, shape in contents.items()]
            write_tensors(file, tensors, lambda tensor, _: values(model, tensor), is_float32=True)
