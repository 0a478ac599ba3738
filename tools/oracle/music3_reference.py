#!/usr/bin/env python3
"""Regenerates tests/fixtures/music3 with diffusers' pipeline in float32. Needs torch, diffusers and transformers."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from music3_cases import CASES, FIXTURES, describe, request_without_noise, values
from music3_pipeline import NETWORKS, TINY, GivenRandomness, answer, pipeline, save

CHANGES: dict[str, dict[str, Any]] = {
    "language_model": {"vocab_size": 168059, "num_hidden_layers": 1, "rope_theta": 50.0, "rms_norm_eps": 0.1},
    "rvq_depth_decoder": {"num_codebooks": 3, "audio_vocab_size": 70, "max_position_embeddings": 5},
    "condition_encoder": {"num_condition_layers": 3, "input_hop_length": 480, "output_hop_length": 4},
    "transformer": {"num_attention_heads": 3, "attention_head_dim": 24, "rotary_dim": 8, "fourier_embedding_dim": 10},
    "vocoder": {"decoder_hidden_dim": 22, "upsampling_ratios": (2, 2)},
    "scheduler": {"shift": 2.0},
}
MODELS = {"usual": TINY, "other": {part: TINY[part] | CHANGES[part] for part in TINY}}


def build(model: str) -> Any:
    made = pipeline(MODELS[model])
    for part in NETWORKS:
        for name, tensor in getattr(made, part).state_dict().items():
            tensor.copy_(torch.from_numpy(values(model, describe(name, tuple(tensor.shape)))))
    return made


def contents(file: Path) -> Any:
    if file.suffix == ".json":
        return json.loads(file.read_bytes())
    with safe_open(file, "np") as tensors:
        return {name: tensors.get_slice(name).get_shape() for name in tensors.keys()}  # noqa: SIM118


def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
    answers: dict[str, Any] = {}
    for model in MODELS:
        made = build(model)
        with tempfile.TemporaryDirectory() as folder:
            save(made, Path(folder))
            files = {str(file.relative_to(folder)): contents(file) for file in sorted(Path(folder).rglob("*.*"))}
        (FIXTURES / f"{model}.json").write_text(json.dumps(files) + "\n", encoding="utf-8")
        for name, case in CASES.items():
            if case.model != model:
                continue
            request = request_without_noise(case)
            with GivenRandomness(request.get("codes")) as drawn:
                audio = answer(made, request)
            answers |= {name: audio, f"{name}.noise_shape": drawn.noise_shape}
            print(f"{name}: {len(drawn.codes)} codes, {len(audio)} samples of deviation {audio.std():.2f}")
    np.savez_compressed(FIXTURES / "answers.npz", **answers)


if __name__ == "__main__":
    main()
