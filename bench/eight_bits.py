#!/usr/bin/env python3
"""How far each eight-bit precision moves the last hidden state of three pretrained networks, without calibration.

The truth is transformers in float32 on the CPU. It downloads the models, and needs torch, transformers and
scikit-image. `make test` builds the programs that it runs. It fails if `int8` is past a network's limit.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from embedding_accuracy import MODELS, ROOT, photographs, print_table, run_tachy

sys.path.insert(0, str(ROOT / "tools/oracle"))

import decoder  # noqa: E402
from arrays import Floats  # noqa: E402
from vision import run_transformers  # noqa: E402

LANGUAGE_MODEL, TOPIC, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", "class", 192
PRECISIONS = ["bf16", "fp8", "int8"]

Network = tuple[Floats, Callable[..., Floats]]  # The true state, and tachy's as a function of its flags.


def download(model: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=["*.json", "model*.safetensors"]))


def encoder(model: str, build: Path) -> Network:
    photos = photographs()
    _, tokens = run_transformers(download(model), photos)
    return tokens, partial(run_tachy, build / "tachy", model, photos, "--all-tokens")


def language_model(chunk: int, build: Path) -> Network:
    """tachy gives only logits. With the head in fp32, they determine the state that it read."""
    folder = download(LANGUAGE_MODEL)
    tokens = AutoTokenizer.from_pretrained(folder).encode(topics[TOPIC])[:TOKENS]
    model = decoder.load_transformers(folder)
    with torch.inference_mode():
        truth = model.model(torch.tensor([tokens])).last_hidden_state[0].numpy()
    head = model.lm_head.weight.detach().double().numpy()

    def run(*flags: str) -> Floats:
        usual = f"--context={TOKENS}", f"--chunk={chunk}", "--override=*embed_tokens*=fp32"
        logits = decoder.run_tachy(build / "run_decoder", folder, [tokens], *usual, *flags)
        return np.asarray(np.linalg.solve(head.T @ head, (logits @ head).T).T)

    return truth, run


# With the limits of `int8`.
NETWORKS: dict[str, tuple[Callable[[Path], Network], float]] = {
    "SigLIP base": (partial(encoder, MODELS["siglip"]), 0.07),
    "DINOv2 small": (partial(encoder, MODELS["dinov2"]), 0.035),
    "SmolLM2 135M, prefill": (partial(language_model, TOKENS), 0.035),
    "SmolLM2 135M, decoding": (partial(language_model, 1), 0.035),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder of the programs")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()

    rows, failures = [], []
    for name, (load, limit) in NETWORKS.items():
        truth, run = load(args.build.absolute())
        states = {precision: run(f"--precision={precision}", f"--device={args.device}") for precision in PRECISIONS}
        errors = {each: np.linalg.norm(state - truth) / np.linalg.norm(truth) for each, state in states.items()}
        rows.append([name, *(f"{error:.3f}" for error in errors.values()), str(limit)])
        if not errors["int8"] <= limit:
            failures.append(f"{name}: the error of {errors['int8']:.3g} is past {limit}")
    print_table(
        ["Relative L2 of the last hidden state", *(f"`{each}`" for each in PRECISIONS), "Limit of `int8`"], rows
    )

    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
