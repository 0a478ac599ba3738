"""Tiny π0-FAST checkpoints with SYNTHETIC weights, and requests for them. Needs only numpy and Pillow.

Random weights write no chunk that can be decoded. So the tokens of a reply are put into stages, and one MLP is planted
to lead from each stage to the next. Which of a stage's tokens wins is left to the random weights, and so to the input.
"""

import json
import shutil
import struct
import subprocess
import tempfile
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from arrays import Floats, score, uniform
from openpi_cases import frame
from pi05_checkpoint import TEMPLATE, decode, encode
from pi05_edit import write_tensors

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/pi0_fast"
VOCABULARY, EOS, BOS, NEWLINE, OPENING, BAR = 1120, 1, 2, 4, [281, 722, 714], 768
STAGES, CHOICES, SCALE, MIN_TOKEN = 12, 16, 10, -354
PROMPTS = [" Fold_the blue\ntowel ", "put the red block in the bowl", "wipe the table"]


class Case(NamedTuple):
    settings: dict[str, Any] = {}  # Of LeRobot's configuration.
    cameras: dict[str, tuple[int, int]] = {"top": (56, 56)}
    absent: str | None = None
    robot: dict[str, Any] = {}

    @property
    def skipped(self) -> int:
        return int(self.settings.get("fast_skip_tokens", 128))


QUANTILES = {"VISUAL": "IDENTITY", "STATE": "QUANTILES", "ACTION": "QUANTILES"}
ANY_COUNT = {"allow": ["coefficient_count"]}
CASES = {
    "usual": Case(),
    "relative": Case(
        {
            "normalization_mapping": QUANTILES,
            "use_relative_actions": True,
            "action_feature_names": ["x", "y", "gripper"],
            "empty_cameras": 1,
            "fast_skip_tokens": 7,
            "use_kv_cache": False,
            "max_decoding_steps": 20,
        },
        {"wrist": (48, 64), "side": (48, 64), "top": (90, 60)},
        "side",
        {"cameras": [{"key": "side", "presence": "optional"}]},
    ),
    "bfloat16": Case({"dtype": "bfloat16"}),
    "unclosed": Case({"max_decoding_steps": len(OPENING) + STAGES}),
    "padded": Case({"chunk_size": 10, "n_action_steps": 10}, robot=ANY_COUNT),
    "cut": Case({"chunk_size": 5, "n_action_steps": 5}, robot=ANY_COUNT),
}
OPENPI = ["pi0_fast_droid", "pi0_fast_libero_low_mem_finetune"]  # The second has a LoRA.


def tokenizer_model(size: int = VOCABULARY) -> bytes:
    """The template's, with a bar and then tokens that stand for PaliGemma's last ones, as further pieces."""
    names = [b"|", *(b"<loc%04d>" % index for index in range(size - BAR - 1))]
    pieces = (b"\x0a%c%b\x15%b\x18\x04" % (len(name), name, struct.pack("<f", 0)) for name in names)
    return (TEMPLATE / "tokenizer.model").read_bytes() + b"".join(b"\x0a%c%b" % (len(one), one) for one in pieces)


def action_pieces(coefficients: int) -> list[bytes]:
    """Each stage's choices spell the same stretch of nearly the same chunk. Many of them split a character."""
    usual = np.round(uniform("chunk", (coefficients,), 15)).astype(int)
    ends = [2 * coefficients * stage // STAGES + stage % 2 for stage in range(STAGES + 1)]
    pieces: list[bytes] = []
    for draw in range(1 << 16):
        if len(pieces) == STAGES * CHOICES:
            break
        stage = len(pieces) // CHOICES
        near = usual + np.round(uniform(f"choice {draw}", usual.shape, 2)).astype(int)
        piece = "".join(map(chr, near - MIN_TOKEN)).encode()[ends[stage] : ends[stage + 1]]
        if piece not in pieces:
            pieces.append(piece)
    return pieces


def stages(last_of_prompt: int, skipped: int = 128) -> list[list[int]]:
    actions = VOCABULARY - 1 - skipped - np.arange(STAGES * CHOICES).reshape(STAGES, CHOICES)
    return [[last_of_prompt], *([token] for token in OPENING), *actions.tolist(), [BAR], [EOS]]


def plant(order: list[list[int]], tables: list[Floats], gate: Floats, up: Floats, down: Floats) -> None:
    """A stage's tokens are marked in a channel of its own. A hidden unit hears that, and shouts in the next one's."""
    for stage, tokens in enumerate(order):
        for table in tables:
            table[:, stage] = 0
            table[tokens, stage] = 2
        gate[stage] = up[stage] = down[:, stage] = 0
        gate[stage, stage] = up[stage, stage] = 1
        down[stage + 1, stage] = 4


def parameter(name: str, shape: tuple[int, ...], inputs: int) -> Floats:
    """Exact in bfloat16. A matrix with so many inputs keeps their size."""
    is_scale = "norm" in name.lower() and name.endswith(("weight", "scale"))
    is_of_siglip = "vision" in name or "img" in name
    std = 0.2 if is_scale or name.endswith("bias") else 1 / sqrt(inputs)
    return decode(encode(uniform(name, shape, std, is_scale and is_of_siglip), False)).astype(np.float32)


def lerobot_weights(shapes: dict[str, list[int]], order: list[list[int]]) -> dict[str, Floats]:
    tensors = {name: parameter(name, tuple(shape), prod(shape[1:])) for name, shape in shapes.items()}

    def last(part: str) -> Floats:
        return tensors[max(name for name in tensors if name.endswith(f"{part}.weight"))]

    plant(order, [last("embed_tokens"), last("lm_head")], *(last(f"{part}_proj") for part in ("gate", "up", "down")))
    return tensors


def openpi_parameters(shapes: dict[str, list[int]]) -> dict[str, Floats]:
    arrays = {
        path: parameter(path, tuple(shape), 512 if "lora" in path or "attn_vec" in path else 128)
        for path, shape in shapes.items()
    }
    mlp = "PaliGemma/llm/layers/mlp"
    gate, up = arrays[f"{mlp}/gating_einsum"][-1]
    table = arrays["PaliGemma/llm/embedder/input_embedding"]
    plant(stages(NEWLINE), [table], gate.T, up.T, arrays[f"{mlp}/linear"][-1].T)
    return arrays


def write_checkpoint(folder: Path, name: str = "usual", order: list[list[int]] | None = None) -> Path:
    """The folder that LeRobot saved for a case. With another `order` of stages, it writes other replies."""
    for source in ("shared", name):
        shutil.copytree(FIXTURES / "lerobot" / source, folder, dirs_exist_ok=True)
    shapes = json.loads((FIXTURES / "lerobot/shapes.json").read_bytes())
    write_tensors(folder / "model.safetensors", lerobot_weights(shapes, order or stages(BOS, CASES[name].skipped)))
    return folder


def observation(name: str, index: int) -> dict[str, Any]:
    """In LeRobot's keys."""
    case = CASES[name]
    images = {
        f"observation.images.{key}": frame(*size, 10 * index + place)
        for place, (key, size) in enumerate(case.cameras.items())
        if key != case.absent
    }
    return images | {"observation.state": uniform(f"state {index}", (3,), 0.6), "task": PROMPTS[index]}


def run_logits(program: Path, model: Path, requests: list[dict[str, Any]], *flags: object) -> list[Floats]:
    """`program` is build/run_fast. A request has "images" by camera, a "state", a "task" and perhaps a "reply"."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        listed: list[dict[str, Any]] = []
        for index, request in enumerate(requests):
            files = {key: f"{name}/{index}.{place}.png" for place, key in enumerate(request["images"])}
            for key, file in files.items():
                Image.fromarray(request["images"][key]).save(file)
            listed.append({"reply": []} | request | {"images": files, "state": [*map(float, request["state"])]})
        (folder / "cases.json").write_text(json.dumps(listed), encoding="utf-8")
        subprocess.run([program, model, folder / "cases.json", folder, *map(str, flags)], check=True, timeout=600)
        return [np.load(folder / f"{index}.npy") for index in range(len(requests))]


def logit_error(actual: Floats, expected: Floats) -> float:
    """Without the planted logits, which are so large that they would hide any error."""
    is_random = np.abs(expected) < 1
    return score(actual[is_random], expected[is_random])[0]
