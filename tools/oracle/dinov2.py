#!/usr/bin/env python3
"""A tiny SYNTHETIC DINOv2, and a way to run any DINOv2 on tachy. Importing this needs no torch.

Run it, with torch and transformers, to remake their answers in tests/fixtures/models/dinov2.npz.
"""

import json
import subprocess
import tempfile
from math import prod, sqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Floats = NDArray[np.float32]

ANSWERS = Path(__file__).parents[2] / "tests/fixtures/models/dinov2.npz"
WIDTH, HIDDEN, DEPTH, PATCH, GRID = 128, 512, 2, 14, 5
# Images, and patches down and across. The second shrinks the stored positions one way and stretches them the other.
CASES = {"stored_size": (1, GRID, GRID), "other_size": (2, 4, 8)}


def uniform(name: str, shape: tuple[int, ...], std: float, mean: float = 0) -> Floats:
    """The same on every machine: it takes the raw PCG64 stream, seeded by `name`."""
    bits = np.random.PCG64(list(name.encode())).random_raw(prod(shape)) >> 40
    return np.asarray((bits / 2**23 - 1) * sqrt(3) * std + mean, np.float32).reshape(shape)


def images_of(case: str) -> Floats:
    count, down, across = CASES[case]
    return uniform(case, (count, down * PATCH, across * PATCH, 3), 1)


def write_checkpoint(folder: Path) -> None:
    tensors = {}

    def add(name: str, shape: tuple[int, ...], std: float, mean: float = 0) -> None:
        tensors[name] = uniform(name, shape, std, mean)

    def linear(name: str, outputs: int, *inputs: int) -> None:
        add(f"{name}.weight", (outputs, *inputs), 1 / sqrt(prod(inputs)))
        add(f"{name}.bias", (outputs,), 0.2)

    def norm(name: str) -> None:
        add(f"{name}.weight", (WIDTH,), 0.2, 1)
        add(f"{name}.bias", (WIDTH,), 0.1)

    add("embeddings.cls_token", (1, 1, WIDTH), 1)
    add("embeddings.mask_token", (1, WIDTH), 1)
    add("embeddings.position_embeddings", (1, 1 + GRID * GRID, WIDTH), 0.5)
    linear("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    for index in range(DEPTH):
        layer = f"encoder.layer.{index}"
        for branch in (1, 2):
            norm(f"{layer}.norm{branch}")
            add(f"{layer}.layer_scale{branch}.lambda1", (WIDTH,), 0.8)
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            linear(f"{layer}.attention.{name}", WIDTH, WIDTH)
        linear(f"{layer}.mlp.fc1", HIDDEN, WIDTH)
        linear(f"{layer}.mlp.fc2", WIDTH, HIDDEN)
    norm("layernorm")
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = {
        "model_type": "dinov2",
        "hidden_act": "gelu",
        "hidden_size": WIDTH,
        "image_size": GRID * PATCH,
        "layer_norm_eps": 1e-6,
        "mlp_ratio": HIDDEN // WIDTH,
        "num_attention_heads": 2,
        "num_hidden_layers": DEPTH,
        "patch_size": PATCH,
    }
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")


class Features(NamedTuple):
    """Each array is [images, 1 + patches, width]."""

    tokens: Floats
    layers: list[Floats]


class Run(NamedTuple):
    features: Features
    device: str
    matmuls: dict[str, int]  # How many in the plan have each pair of operand types.


def planned_matmuls(precision: str, depth: int) -> dict[str, int]:
    """A layer has four, as queries, keys and values share one. Under fp8 the patches' embedding alone stays bf16."""
    if precision == "fp8":
        return {"bf16 x bf16": 1, "e4m3 x e4m3": 4 * depth}
    return {{"fp32": "f32 x f32", "bf16": "bf16 x bf16"}[precision]: 1 + 4 * depth}


def run_tachy(program: Path, folder: Path, images: Floats, precision: str, device: str) -> Run:
    """`program` is build/run_dinov2; `images` are normalised, [n, height, width, 3]."""
    with tempfile.TemporaryDirectory() as temporary:
        out = Path(temporary)
        save_file({"images": np.ascontiguousarray(images)}, out / "images")
        command = [str(program), str(folder), str(out / "images"), temporary, "--precision", precision]
        result = subprocess.run([*command, "--device", device], capture_output=True, encoding="utf-8", check=False)
        if result.returncode != 0:
            raise RuntimeError(f"{program.name} ended with status {result.returncode}: {result.stderr.strip()}")
        arrays = {file.stem: np.stack(np.split(np.load(file), len(images))) for file in out.glob("*.npy")}
    tokens = arrays.pop("tokens")
    return Run(Features(tokens, [arrays[f"vision.{i}"] for i in range(len(arrays))]), **json.loads(result.stdout))


def run_transformers(folder: Path, images: Floats, precision: str = "fp32") -> Features:
    """On the CPU. It has no FP8, so for that each row of a linear layer's weights and inputs is rounded beforehand."""
    import torch
    from transformers import Dinov2Model

    def rounded(rows: torch.Tensor) -> torch.Tensor:
        scales = rows.abs().amax(-1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
        return (rows / scales).to(torch.float8_e4m3fn).float() * scales

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model, loading = Dinov2Model.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    if any(loading.values()):
        raise ValueError(f"{folder} does not hold exactly the model's tensors: {loading}")
    for layer in model.modules():
        if precision == "fp8" and isinstance(layer, torch.nn.Linear):
            layer.weight.data = rounded(layer.weight.data)
            layer.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
    with torch.inference_mode():
        output = model(torch.from_numpy(images).permute(0, 3, 1, 2), output_hidden_states=True)
    return Features(output.last_hidden_state.float().numpy(), [x.float().numpy() for x in output.hidden_states[1:]])


def score(actual: Floats, expected: Floats) -> tuple[float, float]:
    """Relative L2 error, and cosine."""
    if actual.shape != expected.shape:
        raise ValueError(f"tokens have shape {actual.shape}, expected {expected.shape}")
    got, want = actual.astype(np.float64), expected.astype(np.float64)
    size = np.linalg.norm(want)
    return float(np.linalg.norm(got - want) / size), float(np.vdot(got, want) / (np.linalg.norm(got) * size))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder))
        answers = {case: run_transformers(Path(folder), images_of(case)).tokens for case in CASES}
    np.savez(ANSWERS, allow_pickle=False, **answers)


if __name__ == "__main__":
    main()
