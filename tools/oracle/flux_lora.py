"""Writes SYNTHETIC LoRA files for flux_checkpoint.py's transformers, named as the common trainers name them."""

import json
import re
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from arrays import uniform
from flux_checkpoint import Size, is_flux2, linears, tiny_size
from flux_single_file import TRANSFORMER, renamed
from flux_text import clip_tensors
from synthetic import Tensor, draw_exactly, scale, write_tensors

RANK = 4

Layers = dict[str, tuple[int, int]]  # The outputs and inputs of each.


def original_layers(model: str, size: Size) -> Layers:
    """The blocks' layers, which Black Forest Labs' code names and joins differently."""
    width, klein = size.width, is_flux2(model)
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


def layers_of(model: str, size: Size, pattern: str = "") -> Layers:
    """Those of diffusers' that match."""
    return {name: (outputs, inputs) for name, outputs, inputs, _ in linears(model, size) if re.search(pattern, name)}


def end_layers(model: str, size: Size) -> Layers:
    """Those outside the blocks, by their original names."""
    return {renamed(name, TRANSFORMER): shape for name, shape in layers_of(model, size, "^(?!.*blocks)").items()}


def clip_layers(size: Size) -> Layers:
    tensors = clip_tensors(size.clip) if size.clip else []
    matrices = (each for each in tensors if ".layers." in each.name and len(each.shape) == 2)
    return {each.name.removesuffix(".weight"): (each.shape[0], each.shape[1]) for each in matrices}


def pairs(layers: Layers, prefix: str, down: str = ".lora_A", up: str = ".lora_B") -> list[Tensor]:
    return [
        each for name, shape in layers.items() for each in factors(prefix + name + down, prefix + name + up, *shape)
    ]


def kohya(layers: Layers, prefix: str) -> list[Tensor]:
    layers = {name.replace(".", "_"): shape for name, shape in layers.items()}
    alphas = [Tensor(f"{prefix}{name}.alpha", (), 0, (2, 8)[at % 2]) for at, name in enumerate(layers)]
    return pairs(layers, prefix, ".lora_down", ".lora_up") + alphas


def comfy(model: str, size: Size) -> list[Tensor]:
    """With the zeros that ComfyUI extracts for whatever a fine-tune left alone."""
    clip, norm = "text_encoders.clip_l.transformer.", "diffusion_model.double_blocks.0.img_attn.norm.key_norm.scale"
    unused = {"text_model.embeddings.position_embedding": (77, 128), "text_projection": (128, 128)}
    zeros = pairs(unused, clip, ".lora_down", ".lora_up")
    zeros += pairs(
        {"encoder.block.0.layer.1.DenseReluDense.wo": (64, 128)},
        "text_encoders.t5xxl.transformer.",
        ".lora_down",
        ".lora_up",
    )
    zeros += [Tensor(f"{norm}.diff", (128,), 0), Tensor("diffusion_model.img_in.diff_b", (size.width,), 0)]
    tensors = pairs(original_layers(model, size), "diffusion_model.", ".lora_down", ".lora_up")
    return tensors + pairs(clip_layers(size), clip, ".lora_down", ".lora_up") + [each._replace(std=0) for each in zeros]


def xlabs(size: Size) -> list[Tensor]:
    width = size.width
    layers = {
        "single_blocks.1.processor.qkv_lora": (3 * width, width),
        "single_blocks.0.processor.proj_lora": (width, 5 * width),
    }
    for stream in (1, 2):
        layers[f"double_blocks.0.processor.qkv_lora{stream}"] = 3 * width, width
        layers[f"double_blocks.0.processor.proj_lora{stream}"] = width, width
    return pairs(layers, "", ".down", ".up")


def control(model: str, size: Size) -> list[Tensor]:
    """As Black Forest Labs' own, with biases and whole norms, but for a model that takes no control image."""
    layers = original_layers(model, size._replace(single_blocks=0)) | end_layers(model, size)
    tensors = pairs(layers, "") + [Tensor(f"{name}.lora_B.bias", shape[:1], 0.1) for name, shape in layers.items()]
    streams = [name.removesuffix(".qkv") for name in layers if name.endswith(".qkv")]
    return tensors + [scale(f"{name}.norm.{kind}_norm.scale", 128) for name in streams for kind in ("query", "key")]


def before_peft(model: str, size: Size) -> list[Tensor]:
    attention = {name.removesuffix(".0"): shape for name, shape in layers_of(model, size, r"\.to_(q|k|v|out)").items()}
    tensors = pairs(attention, "transformer.", "_lora.down", "_lora.up")
    tensors += pairs(layers_of(model, size, r"\.ff\."), "transformer.", ".lora.down", ".lora.up")
    for name, shape in clip_layers(size).items():
        module = re.sub(r"(\w+)_proj", r"to_\1_lora", name) if "attn" in name else f"{name}.lora_linear_layer"
        tensors += pairs({module: shape}, "text_encoder.", ".down", ".up")
    return tensors


def dora(model: str, size: Size) -> list[Tensor]:
    layers = layers_of(model, size, r"\.attn\.")
    magnitudes = [scale(f"transformer.{name}.lora_magnitude_vector", shape[0]) for name, shape in layers.items()]
    return pairs(layers, "transformer.") + magnitudes


def lokr(layers: Layers, prefix: str, *, is_whole: bool, has_alphas: bool = True) -> list[Tensor]:
    tensors = []
    for layer, (outputs, inputs) in layers.items():
        name, rows, columns = prefix + layer, outputs // 4, inputs // 4
        tensors += [Tensor(f"{name}.lokr_w1", (4, 4), 0.25), *[Tensor(f"{name}.alpha", (), 0, 6)] * has_alphas]
        if is_whole:
            tensors.append(Tensor(f"{name}.lokr_w2", (rows, columns), 1 / sqrt(inputs)))
        else:
            tensors += [Tensor(f"{name}.lokr_w2_a", (rows, RANK), 0.4)]
            tensors += [Tensor(f"{name}.lokr_w2_b", (RANK, columns), 1 / sqrt(inputs))]
    return tensors


def write_lora(path: Path, naming: str, model: str, size: Size | None = None) -> Path:
    """`naming` is a key of the table here. "kohya" is in float16, "ai_toolkit" in bfloat16, and the rest in float32."""
    size = size or tiny_size(model)
    original, attention = original_layers(model, size), layers_of(model, size, r"\.attn\.")
    joined = {name: shape for name, shape in original.items() if name.startswith("double") and "attn" in name}
    underscored = {name.replace(".", "_"): shape for name, shape in attention.items()}
    tensors = {
        "peft": pairs(layers_of(model, size), "transformer."),
        "peft_alpha": pairs(attention, "transformer."),
        "kohya": kohya(original, "lora_unet_"),
        "kohya_clip": kohya(joined, "lora_unet_") + kohya(clip_layers(size), "lora_te1_"),
        "ai_toolkit": pairs(original, "diffusion_model."),
        "fal": pairs(original | end_layers(model, size), "base_model.model."),
        "comfy": comfy(model, size),
        "xlabs": xlabs(size),
        "control": control(model, size),
        # These two hold some layers twice.
        "one_trainer": kohya(attention, "lora_transformer_")
        + kohya(clip_layers(size), "lora_te1_")
        + kohya(joined, "lora_unet_"),
        "peft_and_kohya": pairs(attention, "transformer.") + kohya(joined, "lora_unet_"),
        "before_peft": before_peft(model, size),
        "dora": dora(model, size),
        "lokr": lokr(original, "diffusion_model.", is_whole=True),
        "lycoris": lokr(underscored, "lycoris_", is_whole=False),
        "peft_lokr": lokr(attention, "transformer.", is_whole=False, has_alphas=False),
    }[naming]
    if naming == "ai_toolkit":
        write_tensors(path, tensors, draw_exactly)
        return path
    settings: dict[str, dict[str, Any]] = {
        "peft_alpha": {"lora_alpha": 6},
        "dora": {"lora_alpha": 6, "use_dora": True},
        "peft_lokr": {"alpha": 6, "decompose_factor": 4},
    }
    config = {
        f"transformer.{key}": value
        for key, value in {"r": RANK, "target_modules": list(attention), **settings.get(naming, {})}.items()
    }
    metadata = {"lora_adapter_metadata": json.dumps(config)} if naming in settings else {}
    save(path, tensors, np.float16 if naming == "kohya" else np.float32, **metadata)
    return path
