"""Tiny SYNTHETIC DINOv2 and DINOv3 folders. It needs only NumPy."""

import json
from math import prod, sqrt
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file

from arrays import Floats, uniform

WIDTH, DEPTH, GRID = 128, 2, 5
SIZES = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": DEPTH}
NORMALISING = {
    "do_normalize": True,
    "do_rescale": True,
    "do_resize": True,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
    "rescale_factor": 1 / 255,
}


class Tensors(dict[str, Floats]):
    def add(self, name: str, shape: tuple[int, ...], std: float, mean: float = 0) -> None:
        self[name] = uniform(name, shape, std, mean)

    def linear(self, name: str, outputs: int, *inputs: int, bias: bool = True) -> None:
        self.add(f"{name}.weight", (outputs, *inputs), 1 / sqrt(prod(inputs)))
        if bias:
            self.add(f"{name}.bias", (outputs,), 0.2)

    def norm(self, name: str) -> None:
        self.add(f"{name}.weight", (WIDTH,), 0.2, 1)
        self.add(f"{name}.bias", (WIDTH,), 0.1)

    def branches(self, layer: str) -> None:
        for branch in (1, 2):
            self.norm(f"{layer}.norm{branch}")
            self.add(f"{layer}.layer_scale{branch}.lambda1", (WIDTH,), 0.8)

    def save(self, folder: Path, config: dict[str, Any], processor: dict[str, Any]) -> None:
        save_file(self, folder / "model.safetensors", {"format": "pt"})
        (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
        (folder / "preprocessor_config.json").write_text(json.dumps(NORMALISING | processor), encoding="utf-8")


def write_dinov2(folder: Path, gated: bool = False) -> None:
    """The largest published model is `gated`."""
    tensors = Tensors()
    tensors.add("embeddings.cls_token", (1, 1, WIDTH), 1)
    tensors.add("embeddings.mask_token", (1, WIDTH), 1)
    tensors.add("embeddings.position_embeddings", (1, 1 + GRID * GRID, WIDTH), 0.5)
    tensors.linear("embeddings.patch_embeddings.projection", WIDTH, 3, 14, 14)
    for layer in (f"encoder.layer.{index}" for index in range(DEPTH)):
        tensors.branches(layer)
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            tensors.linear(f"{layer}.attention.{name}", WIDTH, WIDTH)
        if gated:
            tensors.linear(f"{layer}.mlp.weights_in", 2 * 344, WIDTH)
            tensors.linear(f"{layer}.mlp.weights_out", WIDTH, 344)
        else:
            tensors.linear(f"{layer}.mlp.fc1", 4 * WIDTH, WIDTH)
            tensors.linear(f"{layer}.mlp.fc2", WIDTH, 4 * WIDTH)
    tensors.norm("layernorm")
    config = {
        "model_type": "dinov2",
        "hidden_act": "gelu",
        "image_size": GRID * 14,
        "layer_norm_eps": 1e-6,
        "mlp_ratio": 4,
        "patch_size": 14,
        "use_swiglu_ffn": gated,
    }
    processor = {
        "image_processor_type": "BitImageProcessor",
        "crop_size": {"height": GRID * 14, "width": GRID * 14},
        "do_center_crop": True,
        "resample": 3,
        "size": {"shortest_edge": 81},
    }
    tensors.save(folder, SIZES | config, processor)


def write_dinov3(folder: Path, gated: bool = False) -> None:
    """The `gated` one also differs in its biases and its layers' prefix, and has no registers."""
    biases = {"query_bias": not gated, "key_bias": gated, "value_bias": not gated, "proj_bias": True}
    registers, hidden = (0 if gated else 4), 320
    tensors = Tensors()
    for name, count in {"cls_token": 1, "mask_token": 1, "register_tokens": registers}.items():
        tensors.add(f"embeddings.{name}", (1, count, WIDTH), 1)
    tensors.linear("embeddings.patch_embeddings", WIDTH, 3, 16, 16)
    for layer in (f"{'model.' * gated}layer.{index}" for index in range(DEPTH)):
        tensors.branches(layer)
        for letter, bias in zip("qkvo", biases.values(), strict=True):
            tensors.linear(f"{layer}.attention.{letter}_proj", WIDTH, WIDTH, bias=bias)
        for name in ("up", "gate") if gated else ("up",):
            tensors.linear(f"{layer}.mlp.{name}_proj", hidden, WIDTH)
        tensors.linear(f"{layer}.mlp.down_proj", WIDTH, hidden)
    tensors.norm("norm")
    config = {
        "model_type": "dinov3_vit",
        "hidden_act": "silu" if gated else "gelu",
        "intermediate_size": hidden,
        "layer_norm_eps": 1e-5,
        "mlp_bias": True,
        "num_register_tokens": registers,
        "patch_size": 16,
        "rope_theta": 100.0,
        "use_gated_mlp": gated,
    }
    processor = {
        "image_processor_type": "DINOv3ViTImageProcessorFast",
        "crop_size": None,
        "do_center_crop": None,
        "resample": 2,
        "size": {"height": 48, "width": 80},
    }
    tensors.save(folder, SIZES | config | biases, processor)
