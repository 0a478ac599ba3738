"""Writes SYNTHETIC LoRA files for flux_checkpoint.py's transformers, named as the common trainers name them."""

import json
import re
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from arrays import uniform
from flux_checkpoint import Size, is_klein, linears, tiny_size
from synthetic import Tensor, draw_exactly, write_tensors

RANK = 4


def original_layers(model: str, size: Size) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of the blocks' layers, which Black Forest Labs' code names and joins differently."""
    width, klein = size.width, is_klein(model)
    double = {"attn.qkv": (3, 1), "attn.proj": (1, 1)}
    double |= {"mlp.0": (6, 1), "mlp.2": (1, 3)} if klein else {"mlp.0": (4, 1), "mlp.2": (1, 4), "mod.lin": (6, 1)}
    single = {"linear1": (9, 1), "linear2": (1, 4)}
    if not klein:
        # diffusers can only split FLUX.1's linear1 at the released width.
        single = {"linear2": (1, 5), "modulation.lin": (3, 1)} | ({"linear1": (7, 1)} if width == 3072 else {})
    streams = [f"double_blocks.{at}.{stream}" for at in range(size.double_blocks) for stream in ("img", "txt")]
    layers = {f"{stream}_{name}": shape for stream in streams for name, shape in double.items()}
    layers |= {
        f"single_blocks.{at}.{name}": shape for at in range(size.single_blocks) for name, shape in single.items()
    }
    return {name: (outputs * width, inputs * width) for name, (outputs, inputs) in layers.items()}


def factors(down: str, up: str, outputs: int, inputs: int) -> list[Tensor]:
    return [Tensor(f"{down}.weight", (RANK, inputs), 1 / sqrt(inputs)), Tensor(f"{up}.weight", (outputs, RANK), 0.1)]


def save(path: Path, tensors: list[Tensor], dtype: Any, **metadata: str) -> None:
    arrays = {tensor.name: uniform(tensor.name, tensor.shape, tensor.std, tensor.mean) for tensor in tensors}
    save_file({name: array.astype(dtype) for name, array in arrays.items()}, path, {"format": "pt", **metadata})


def write_lora(path: Path, naming: str, model: str, size: Size | None = None) -> Path:
    """`naming` is "peft" (float32), "peft_alpha" (the same, with its configuration), "kohya" (float16, with alphas)
    or, for klein, "ai_toolkit" (bfloat16)."""
    size, tensors = size or tiny_size(model), []
    if naming == "kohya":
        for at, (layer, shape) in enumerate(original_layers(model, size).items()):
            name = f"lora_unet_{layer.replace('.', '_')}"
            tensors += factors(f"{name}.lora_down", f"{name}.lora_up", *shape)
            tensors.append(Tensor(f"{name}.alpha", (), 0, (2, 8)[at % 2]))
        save(path, tensors, np.float16)
    elif naming == "ai_toolkit":
        for layer, shape in original_layers(model, size).items():
            tensors += factors(f"diffusion_model.{layer}.lora_A", f"diffusion_model.{layer}.lora_B", *shape)
        write_tensors(path, tensors, draw_exactly)
    else:
        pattern = {"peft": "", "peft_alpha": r"\.attn\."}[naming]
        layers = {
            name: (outputs, inputs) for name, outputs, inputs, _ in linears(model, size) if re.search(pattern, name)
        }
        for layer, shape in layers.items():
            tensors += factors(f"transformer.{layer}.lora_A", f"transformer.{layer}.lora_B", *shape)
        config = {"transformer.r": RANK, "transformer.lora_alpha": 6, "transformer.target_modules": list(layers)}
        save(path, tensors, np.float32, **({"lora_adapter_metadata": json.dumps(config)} if pattern else {}))
    return path
