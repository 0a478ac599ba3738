#!/usr/bin/env python3
"""Writes a SYNTHETIC Cosmos3-Edge as a diffusers folder, the same on every machine. It needs no torch.

`cosmos3_checkpoint.py FOLDER` writes the tiny one that tests/fixtures/cosmos3 answers for.
"""

import json
import sys
from collections.abc import Iterator
from math import sqrt
from pathlib import Path
from typing import NamedTuple

from arrays import uniform
from synthetic import Draw, Tensor, biased, draw_exactly, scale, weight, write_json, write_shards, write_tensors

LATENT, ACTION_WIDTH, DOMAINS = 48, 64, 32
QWEN_TOKENIZER = Path(__file__).parents[2] / "tests/fixtures/tokenizers/qwen.json"
ADDED_TOKENS = {"<|im_start|>": True, "<|im_end|>": True, "<think>": False, "<|vision_start|>": True}
# Each is one token, so that captions are about as long as the published tokenizer's.
WORDS = """system user assistant cinematography framing actions time description duration fps resolution aspect _ratio
This Ġvideo Ġis Ġcaptured Ġfrom Ġa Ġfirst Ġthird -person Ġperspective Ġlooking Ġat Ġthe Ġscene Ġcamera Ġ" ": ", {" """
CHAT_TEMPLATE = r"""{{- '\n<|im_start|>system\n' -}}
{{- messages | selectattr('role', 'eq', 'system') | join(attribute='content') + '<|im_end|>\n' -}}
{%- for message in messages if message.role != 'system' -%}
  {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\n<think>\n' if add_generation_prompt else '' -}}
"""


class Size(NamedTuple):
    depth: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    rotary_pairs: tuple[int, int, int]
    vocabulary: int
    encoder_width: int
    encoder_blocks: int


TINY = Size(2, 128, 256, 4, 2, 64, (12, 10, 10), 512, 8, 1)
FULL = Size(28, 2048, 9216, 16, 8, 128, (24, 20, 20), 131072, 160, 2)


def transformer_tensors(size: Size) -> Iterator[Tensor]:
    width, queries, keys = size.width, size.heads * size.head_dim, size.kv_heads * size.head_dim
    branch = sqrt(2 / size.depth)
    towers = {"": ("to_q", "to_k", "to_v", "to_out")}
    towers["_moe_gen"] = ("add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")
    yield Tensor("embed_tokens.weight", (size.vocabulary, width), 1)
    for layer in (f"layers.{index}" for index in range(size.depth)):
        for tower, (q, k, v, out) in towers.items():
            yield scale(f"{layer}.input_layernorm{tower}.weight", width)
            for name, rows in ((q, queries), (k, keys), (v, keys)):
                yield weight(f"{layer}.self_attn.{name}", rows, width)
            yield weight(f"{layer}.self_attn.{out}", width, queries, gain=2.5 * branch)
            yield scale(f"{layer}.post_attention_layernorm{tower}.weight", width)
            yield weight(f"{layer}.mlp{tower}.up_proj", size.hidden, width)
            yield weight(f"{layer}.mlp{tower}.down_proj", width, size.hidden, gain=0.5 * branch)
        # Attention is sharp, or one word would drown among the video's tokens.
        for name in ("norm_added_q", "norm_added_k", "k_norm_und_for_gen"):
            yield scale(f"{layer}.self_attn.{name}.weight", size.head_dim, mean=1.6)
    yield from (scale(f"norm{tower}.weight", width) for tower in towers)
    yield weight("lm_head", size.vocabulary, width)
    yield from biased("proj_in", width, 4 * LATENT)
    yield from biased("proj_out", 4 * LATENT, width)
    yield from biased("time_embedder.linear_1", width, 256, gain=2)
    yield from biased("time_embedder.linear_2", width, width, gain=0.5)
    yield Tensor("action_modality_embed", (width,), 0.3)
    for name, outputs, std in (("in", width, 0.25), ("out", ACTION_WIDTH, 1 / sqrt(width))):
        yield Tensor(f"action_proj_{name}.fc.weight", (DOMAINS, ACTION_WIDTH * width), std)
        yield Tensor(f"action_proj_{name}.bias.weight", (DOMAINS, outputs), 0.2)


def residual_block(name: str, outputs: int, inputs: int) -> Iterator[Tensor]:
    for index, width in ((1, inputs), (2, outputs)):
        yield scale(f"{name}.norm{index}.gamma", width, 1, 1, 1)
        yield from biased(f"{name}.conv{index}", outputs, width, 3, 3, 3)
    if inputs != outputs:
        yield from biased(f"{name}.conv_shortcut", outputs, inputs, 1, 1, 1)


def middle_block(name: str, width: int) -> Iterator[Tensor]:
    yield scale(f"{name}.attentions.0.norm.gamma", width, 1, 1)
    yield from biased(f"{name}.attentions.0.to_qkv", 3 * width, width, 1, 1, gain=1.4)
    yield from biased(f"{name}.attentions.0.proj", width, width, 1, 1)
    for index in range(2):
        yield from residual_block(f"{name}.resnets.{index}", width, width)


def encoder_tensors(size: Size) -> Iterator[Tensor]:
    width = size.encoder_width
    yield from biased("encoder.conv_in", width, 12, 3, 3, 3, gain=2)
    for index, times in enumerate((1, 2, 4, 4)):
        stage, outputs = f"encoder.down_blocks.{index}", times * size.encoder_width
        for block in range(size.encoder_blocks):
            yield from residual_block(f"{stage}.resnets.{block}", outputs, width)
            width = outputs
        if index < 3:
            yield from biased(f"{stage}.downsampler.resample.1", width, width, 3, 3, gain=0.7)
        if index in (1, 2):
            yield from biased(f"{stage}.downsampler.time_conv", width, width, 3, 1, 1)
    yield from middle_block("encoder.mid_block", width)
    yield scale("encoder.norm_out.gamma", width, 1, 1, 1)
    yield from biased("encoder.conv_out", 2 * LATENT, width, 3, 3, 3, gain=1.5)
    yield from biased("quant_conv", 2 * LATENT, 2 * LATENT, 1, 1, 1)


def decoder_tensors(size: Size) -> Iterator[Tensor]:
    """Actions do not depend on these, so they are as small as diffusers allows."""
    width = 4
    yield from biased("post_quant_conv", LATENT, LATENT, 1, 1, 1)
    yield from biased("decoder.conv_in", width, LATENT, 3, 3, 3)
    yield from middle_block("decoder.mid_block", width)
    for index, outputs in enumerate((4, 4, 2, 1)):
        stage = f"decoder.up_blocks.{index}"
        for block in range(size.encoder_blocks + 1):
            yield from residual_block(f"{stage}.resnets.{block}", outputs, width)
            width = outputs
        if index < 3:
            yield from biased(f"{stage}.upsampler.resample.1", width, width, 3, 3)
        if index < 2:
            yield from biased(f"{stage}.upsampler.time_conv", 2 * width, width, 3, 1, 1)
    yield scale("decoder.norm_out.gamma", width, 1, 1, 1)
    yield from biased("decoder.conv_out", 12, width, 3, 3, 3)


def write_transformer(folder: Path, size: Size, draw: Draw) -> None:
    config = {
        "_class_name": "Cosmos3OmniTransformer",
        "action_dim": ACTION_WIDTH,
        "action_gen": True,
        "head_dim": size.head_dim,
        "hidden_act": "relu2",
        "hidden_size": size.width,
        "intermediate_size": size.hidden,
        "num_attention_heads": size.heads,
        "num_embodiment_domains": DOMAINS,
        "num_hidden_layers": size.depth,
        "num_key_value_heads": size.kv_heads,
        "qk_norm_for_text": False,
        "rms_norm_eps": 1e-5,
        "rope_scaling": {"mrope_section": size.rotary_pairs},
        "rope_theta": 1e8,
        "use_und_k_norm_for_gen": True,
        "vocab_size": size.vocabulary,
    }
    write_json(folder / "config.json", config)
    write_shards(folder, "diffusion_pytorch_model", list(transformer_tensors(size)), draw)


def write_vae(folder: Path, size: Size, draw: Draw) -> None:
    config = {
        "_class_name": "AutoencoderKLWan",
        "attn_scales": [],
        "base_dim": size.encoder_width,
        "decoder_base_dim": 1,
        "dim_mult": [1, 2, 4, 4],
        "in_channels": 12,
        "is_residual": True,
        "latents_mean": uniform("latents_mean", (LATENT,), 0.2).tolist(),
        "latents_std": uniform("latents_std", (LATENT,), 0.15, 0.8).tolist(),
        "num_res_blocks": size.encoder_blocks,
        "out_channels": 12,
        "patch_size": 2,
        "scale_factor_spatial": 16,
        "scale_factor_temporal": 4,
        "temperal_downsample": [False, True, True],
        "z_dim": LATENT,
    }
    write_json(folder / "config.json", config)
    tensors = [*encoder_tensors(size), *decoder_tensors(size)]
    write_tensors(folder / "diffusion_pytorch_model.safetensors", tensors, draw, is_float32=True)


def write_tokenizer(folder: Path) -> None:
    """It has Qwen's steps, every byte, and the merges that spell WORDS."""
    file = json.loads(QWEN_TOKENIZER.read_text(encoding="utf-8"))
    merges = list(dict.fromkeys((word[:at], word[at]) for word in WORDS.split() for at in range(1, len(word))))
    pieces = [*ADDED_TOKENS, *(piece for piece in file["model"]["vocab"] if len(piece) == 1), *map("".join, merges)]
    file["model"] |= {"vocab": {piece: at for at, piece in enumerate(pieces)}, "merges": merges, "ignore_merges": True}
    file["normalizer"] = None
    file["added_tokens"] = [
        file["added_tokens"][0] | {"id": at, "content": text, "special": special}
        for at, (text, special) in enumerate(ADDED_TOKENS.items())
    ]
    write_json(folder / "tokenizer.json", file)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    write_json(folder / "tokenizer_config.json", config)
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE, encoding="utf-8")


def write_checkpoint(folder: Path, size: Size = TINY, draw: Draw = draw_exactly) -> Path:
    index = {
        "_class_name": "Cosmos3OmniPipeline",
        "default_use_system_prompt": False,
        "enable_safety_checker": False,
        "use_native_flow_schedule": True,
        "scheduler": ["diffusers", "UniPCMultistepScheduler"],
        "text_tokenizer": ["transformers", "PreTrainedTokenizerFast"],
        "transformer": ["diffusers", "Cosmos3OmniTransformer"],
        "vae": ["diffusers", "AutoencoderKLWan"],
    }
    write_json(folder / "model_index.json", index)
    # NVIDIA's converter writes this shift, and runs for actions replace it.
    scheduler = {"flow_shift": 3.0, "prediction_type": "flow_prediction", "use_flow_sigmas": True}
    write_json(folder / "scheduler/scheduler_config.json", {"_class_name": "UniPCMultistepScheduler", **scheduler})
    write_tokenizer(folder / "text_tokenizer")
    write_transformer(folder / "transformer", size, draw)
    write_vae(folder / "vae", size, draw)
    return folder


if __name__ == "__main__":
    write_checkpoint(Path(sys.argv[1]))
