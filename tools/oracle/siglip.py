"""Tiny SYNTHETIC SigLIP folders. It needs only NumPy."""

from pathlib import Path
from typing import Any

import numpy as np

from dinov2 import DEPTH, WIDTH, Tensors

HIDDEN = 320
SIZES = {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_attention_heads": 2, "num_hidden_layers": DEPTH}


def add_mlp(tensors: Tensors, name: str) -> None:
    tensors.linear(f"{name}.fc1", HIDDEN, WIDTH)
    tensors.linear(f"{name}.fc2", WIDTH, HIDDEN)


def add_layers(tensors: Tensors, prefix: str) -> None:
    for layer in (f"{prefix}encoder.layers.{index}" for index in range(DEPTH)):
        for branch in (1, 2):
            tensors.norm(f"{layer}.layer_norm{branch}")
        for name in ("q", "k", "v", "out"):
            tensors.linear(f"{layer}.self_attn.{name}_proj", WIDTH, WIDTH)
        add_mlp(tensors, f"{layer}.mlp")


def vision_tower(prefix: str, patch: int, patches: int) -> Tensors:
    tensors = Tensors()
    tensors.linear(f"{prefix}embeddings.patch_embedding", WIDTH, 3, patch, patch)
    tensors.add(f"{prefix}embeddings.position_embedding.weight", (patches, WIDTH), 0.5)
    add_layers(tensors, prefix)
    tensors.norm(f"{prefix}post_layernorm")
    tensors.add(f"{prefix}head.probe", (1, 1, WIDTH), 1)
    tensors.add(f"{prefix}head.attention.in_proj_weight", (3 * WIDTH, WIDTH), WIDTH**-0.5)
    tensors.add(f"{prefix}head.attention.in_proj_bias", (3 * WIDTH,), 0.2)
    tensors.linear(f"{prefix}head.attention.out_proj", WIDTH, WIDTH)
    tensors.norm(f"{prefix}head.layernorm")
    add_mlp(tensors, f"{prefix}head.mlp")
    return tensors


def processor(side: int, resample: int) -> dict[str, Any]:
    colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    size = {"height": side, "width": side}
    return {"image_processor_type": "SiglipImageProcessor", "resample": resample, "size": size, **colours}


def write_siglip(folder: Path) -> None:
    """Both towers. As in the published folders, the configuration leaves out whatever has its default value."""
    tensors = vision_tower("vision_model.", 16, 16)
    tensors.add("text_model.embeddings.token_embedding.weight", (8, WIDTH), 1)
    tensors.add("text_model.embeddings.position_embedding.weight", (64, WIDTH), 1)
    add_layers(tensors, "text_model.")
    tensors.norm("text_model.final_layer_norm")
    tensors.linear("text_model.head", WIDTH, WIDTH)
    for name in ("logit_scale", "logit_bias"):
        tensors.add(name, (1,), 1)
    towers = {"text_config": SIZES | {"vocab_size": 8}, "vision_config": SIZES | {"image_size": 64}}
    tensors.save(folder, {"model_type": "siglip", **towers}, processor(64, 3))


def write_siglip_vision(folder: Path, old: bool = False) -> None:
    """As in siglip-so400m-patch14-384, six pixels lie beyond the last patch. `old` adds a prefix and a buffer."""
    tensors = vision_tower("vision_model." * old, 14, 9)
    if old:
        tensors["vision_model.embeddings.position_ids"] = np.arange(9)[None]  # type: ignore[assignment]
    config = {"model_type": "siglip_vision_model", "image_size": 48, "layer_norm_eps": 1e-2, "patch_size": 14}
    tensors.save(folder, SIZES | config, processor(48, 2))
