"""flux_checkpoint.py's SYNTHETIC weights under the names of Black Forest Labs' and ComfyUI's single files."""

import re
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from flux_checkpoint import Size, parts, tiny_size
from synthetic import draw_exactly

Arrays = dict[str, NDArray[Any]]

# Patterns of diffusers' names, in the order in which they are replaced. Tensors that get one name are stacked.
TRANSFORMER = {
    r"^(transformer_blocks.\d+).attn.to_[qkv]\b": r"\1.img_attn.qkv",
    r"attn.add_[qkv]_proj": "txt_attn.qkv",
    r"attn.to_out.0": "img_attn.proj",
    r"attn.to_add_out": "txt_attn.proj",
    r"^(transformer_blocks.\d+).attn.norm_(.).weight": r"\1.img_attn.norm.\2_norm.scale",
    r"attn.norm_added_(.).weight": r"txt_attn.norm.\1_norm.scale",
    r"attn.norm_(.).weight": r"norm.\1_norm.scale",
    r"q_norm": "query_norm",
    r"k_norm": "key_norm",
    r"ff_context\.": "txt_mlp.",
    r"ff\.": "img_mlp.",
    r"net.0.proj|linear_in": "0",
    r"net.2|linear_out": "2",
    r"norm1.linear": "img_mod.lin",
    r"norm1_context.linear": "txt_mod.lin",
    r"\.attn.to_(qkv_mlp_proj|[qkv])|\.proj_mlp": ".linear1",
    r"\.attn.to_out|\.proj_out": ".linear2",
    r"\.norm.linear": ".modulation.lin",
    r"^transformer_blocks": "double_blocks",
    r"^single_transformer_blocks": "single_blocks",
    r"(stream_modulation\w*).linear": r"\1.lin",
    r"^\w+\.timestep_embedder": "time_in",
    r"^\w+\.guidance_embedder": "guidance_in",
    r"^\w+\.text_embedder": "vector_in",
    r"linear_1": "in_layer",
    r"linear_2": "out_layer",
    r"^x_embedder": "img_in",
    r"^context_embedder": "txt_in",
    r"^norm_out.linear": "final_layer.adaLN_modulation.1",
    r"^proj_out": "final_layer.linear",
}
VAE = {
    **{f"up_blocks.{at}": f"up.{3 - at}" for at in range(4)},
    **{f"mid_block.resnets.{at}": f"mid.block_{at + 1}" for at in range(2)},
    "down_blocks": "down",
    "mid_block.attentions.0": "mid.attn_1",
    "resnets": "block",
    "samplers.0": "sample",
    "conv_shortcut": "nin_shortcut",
    "conv_norm_out": "norm_out",
    "group_norm": "norm",
    "to_out.0": "proj_out",
    "to_": "",
}
ENCODERS = {"CLIPTextModel": "clip_l", "T5EncoderModel": "t5xxl", "Qwen3ForCausalLM": "qwen3_4b"}


def renamed(name: str, patterns: dict[str, str]) -> str:
    for pattern, replacement in patterns.items():
        name = re.sub(pattern, replacement, name)
    return name


def original_transformer(arrays: Arrays) -> Arrays:
    stacks: dict[str, list[NDArray[Any]]] = {}
    for name, array in arrays.items():
        halves = np.split(array, 2)[::-1] if name.startswith("norm_out.") else [array]
        stacks.setdefault(renamed(name, TRANSFORMER), []).extend(halves)
    return {name: np.concatenate(stack) for name, stack in stacks.items()}


def original_tensors(model: str, size: Size | None = None, *, all_in_one: bool = False) -> Arrays:
    """In bfloat16. Either the transformer alone, or every part under ComfyUI's prefix for it."""
    tensors: Arrays = {}
    for folder, part in parts(model, size or tiny_size(model)).items():
        arrays = {each.name: draw_exactly(each, False).view(bfloat16) for each in part.tensors if not each.is_count}
        if folder == "transformer":
            if not all_in_one:
                return original_transformer(arrays)
            tensors |= {f"model.diffusion_model.{name}": array for name, array in original_transformer(arrays).items()}
        elif folder == "vae":
            for name, array in arrays.items():
                tensors[f"vae.{renamed(name, VAE)}"] = array[..., None, None] if array.ndim == 2 else array
        else:
            if "shared.weight" in arrays:
                arrays["encoder.embed_tokens.weight"] = arrays["shared.weight"]
            prefix = f"text_encoders.{ENCODERS[part.kind]}"
            tensors |= {f"{prefix}.transformer.{name}": array for name, array in arrays.items()}
            tensors[f"{prefix}.logit_scale"] = np.ones((), np.float32)
    return tensors
