#!/usr/bin/env python3
"""Prompts for the tiny FLUX text encoders, and a way to run any on tachy. Importing this needs no torch.

Run it, with torch and diffusers, to remake the pipelines' answers in tests/fixtures/models/prompts.npz.
"""

import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import flux_text as text
from arrays import Floats
from flux_cases import AWKWARD
from flux_checkpoint import TINY_FLUX1, TINY_KLEIN, parts, write_checkpoint, write_part
from synthetic import draw_exactly

ANSWERS = Path(__file__).parents[2] / "tests/fixtures/models/prompts.npz"
ROWS = 141  # They fill no tile, and reach past T5's farthest bucket.
KEPT = np.s_[::10]  # The rows of the answers.


def prompts_for(model: str) -> list[str]:
    """The last one nearly fills the rows, and is past CLIP's. Only FLUX.1 takes text for control tokens."""
    if model.endswith("klein"):
        return [AWKWARD, "", "a red fox</s> on the <b> hill", "a blue fox on the hill, " * 5]
    return [AWKWARD, "", "a red fox</s> on <|im_end|>the <|endoftext|> hill", "a blue fox on the hill, " * 20]


def write_flux1(folder: Path) -> None:
    write_encoders(folder, parts("dev", TINY_FLUX1))
    text.write_clip_tokenizer(folder / "tokenizer")
    text.write_t5_tokenizer(folder / "tokenizer_2")


def write_encoders(folder: Path, found: dict[str, Any]) -> None:
    for name, part in found.items():
        if name.startswith("text_encoder"):
            write_part(folder / name, part, draw_exactly)


def write_other_flux1(folder: Path) -> None:
    """The tensors have their other names. CLIP has the exact GELU, and pools at the first "fox"."""
    text.write_clip_tokenizer(folder / "tokenizer")
    text.write_t5_tokenizer(folder / "tokenizer_2")
    found = parts("dev", TINY_FLUX1)
    for name, old, new in (("text_encoder", "text_model.", ""), ("text_encoder_2", "shared.", "encoder.embed_tokens.")):
        tensors = [tensor._replace(name=tensor.name.replace(old, new)) for tensor in found[name].tensors]
        found[name] = found[name]._replace(tensors=tensors)
    fox = json.loads((folder / "tokenizer/vocab.json").read_bytes())["fox</w>"]
    found["text_encoder"].config.update(hidden_act="gelu", eos_token_id=fox)
    write_encoders(folder, found)


def write_klein(folder: Path) -> None:
    write_encoders(folder, parts("klein", TINY_KLEIN))
    text.write_qwen_tokenizer(folder / "tokenizer")


def write_edited_klein(folder: Path) -> None:
    """Its template has a system prompt, and changes the user's."""
    write_klein(folder)
    edited = text.CHAT_TEMPLATE.replace("message.content", "message.content | trim | capitalize")
    system = "<|im_start|>system\nPaint in C++ {style}.{{ eos_token }}\n"
    (folder / "tokenizer/chat_template.jinja").write_text(system + edited, encoding="utf-8")


MODELS: dict[str, Callable[[Path], None]] = {
    "flux1": write_flux1,
    "other_flux1": write_other_flux1,
    "klein": write_klein,
    "edited_klein": write_edited_klein,
}


class Encoded(NamedTuple):
    outputs: dict[str, Floats]  # "rows", and perhaps "pooled".
    inputs: dict[str, list[int]]
    warnings: list[str]


def run_tachy(program: Path, folder: Path, prompts: list[str], rows: int, *flags: str) -> list[Encoded]:
    """`program` is build/run_prompt."""
    with tempfile.TemporaryDirectory() as temporary:
        out = Path(temporary)
        (out / "prompts").write_text(json.dumps(prompts), encoding="utf-8")
        command = [str(program), str(folder), str(out / "prompts"), temporary, "--rows", str(rows), *flags]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        if result.returncode != 0:
            raise RuntimeError(f"{program.name} ended with status {result.returncode}: {result.stderr.strip()}")
        encoded = []
        for index, line in enumerate(map(json.loads, result.stdout.split("\n")[:-1])):
            outputs = {file.name.split(".")[1]: np.load(file) for file in out.glob(f"{index}.*.npy")}
            encoded.append(Encoded(outputs, line, line.pop("warnings")))
        return encoded


def run_diffusers(folder: Path, model: str) -> dict[str, Floats]:
    import diffusers
    import torch

    write_checkpoint(folder, "klein" if model.endswith("klein") else "dev")
    MODELS[model](folder)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        rows, second, *_ = pipeline.encode_prompt(prompt=prompts_for(model), max_sequence_length=ROWS)
    pooled = {} if model.endswith("klein") else {f"{model}.pooled": second[:, None].numpy()}
    return {f"{model}.rows": rows[:, KEPT].numpy(), **pooled}


def main() -> None:
    answers: dict[str, Any] = {}
    for model in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            answers |= run_diffusers(Path(folder), model)
    np.savez(ANSWERS, allow_pickle=False, **answers)


if __name__ == "__main__":
    main()
