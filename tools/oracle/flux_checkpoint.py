#!/usr/bin/env python3
"""Writes a SYNTHETIC FLUX pipeline as a diffusers folder, the same on every machine. It needs no torch.

`flux_checkpoint.py MODEL FOLDER` writes a tiny one that tests/fixtures/flux answers for: schnell, dev, klein,
klein-base, flux2-dev or flux2-thin. The last can afford a large reference image, and names no side to pad on.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import flux_text as text
from flux_text import Encoder, affine
from synthetic import Draw, Tensor, biased, draw_exactly, scale, weight, write_json, write_shards, write_tensors

MODELS = ("schnell", "dev", "klein", "klein-base", "flux2-dev", "flux2-thin")
HEAD_DIM = 128


class Size(NamedTuple):
    heads: int
    double_blocks: int
    single_blocks: int
    vae_widths: tuple[int, ...]
    encoder: Encoder  # T5; Qwen3, of which the pipeline reads 27 layers; or Mistral, of which it reads 30.
    clip: Encoder | None = None

    @property
    def width(self) -> int:
        return self.heads * HEAD_DIM

    @property
    def text_width(self) -> int:
        return self.encoder.width * (1 if self.clip else 3)


TINY_FLUX1 = Size(2, 2, 2, (32, 32, 64, 64), Encoder(2, 64, 128, 2, 64), Encoder(2, 128, 128, 2, 64))
TINY_KLEIN = Size(2, 2, 2, (32, 32, 64, 64), Encoder(28, 64, 64, 2, 32, 1))
TINY_FLUX2 = TINY_KLEIN._replace(encoder=Encoder(31, 64, 64, 4, 32, 2))
THIN_FLUX2 = Size(1, 1, 1, (8, 8, 8, 8), Encoder(31, 32, 32, 2, 16, 1))
FULL_FLUX1 = Size(24, 19, 38, (128, 256, 512, 512), Encoder(24, 4096, 10240, 64, 64), Encoder(12, 768, 3072, 12, 64))
FULL_KLEIN = Size(24, 5, 20, (128, 256, 512, 512), Encoder(36, 2560, 9728, 32, 128, 8))
FULL_FLUX2 = Size(48, 8, 48, (128, 256, 512, 512), Encoder(40, 5120, 32768, 32, 128, 8))


class Part(NamedTuple):
    library: str
    kind: str
    config: dict[str, Any]
    tensors: Iterable[Tensor]
    is_sharded: bool = False


def is_flux2(model: str) -> bool:
    return model.startswith(("klein", "flux2"))


def embeds_guidance(model: str) -> bool:
    return model == "dev" or model.startswith("flux2")


def tiny_size(model: str) -> Size:
    sizes = {"flux2-dev": TINY_FLUX2, "flux2-thin": THIN_FLUX2}
    return sizes.get(model, TINY_KLEIN if is_flux2(model) else TINY_FLUX1)


def token_width(model: str) -> int:
    return 128 if is_flux2(model) else 64


def linears(model: str, size: Size) -> Iterator[tuple[str, int, int, float]]:
    """Each linear layer of the transformer: its name, outputs, inputs and gain."""
    width, flux2 = size.width, is_flux2(model)
    yield "x_embedder", width, token_width(model), 1
    yield "context_embedder", width, size.text_width, 1
    conditions = {"timestep": 256} | ({"guidance": 256} if embeds_guidance(model) else {})
    for name, inputs in (conditions | ({"text": size.clip.width} if size.clip else {})).items():
        embedder = f"time_{'guidance' if flux2 else 'text'}_embed.{name}_embedder"
        yield f"{embedder}.linear_1", width, inputs, 1.5
        yield f"{embedder}.linear_2", width, width, 1.5 if flux2 else 0.8
    if flux2:
        yield from ((f"double_stream_modulation_{stream}.linear", 6 * width, width, 0.7) for stream in ("img", "txt"))
        yield "single_stream_modulation.linear", 3 * width, width, 0.7
    for block in (f"transformer_blocks.{index}" for index in range(size.double_blocks)):
        for name in ("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"):
            yield f"{block}.attn.{name}", width, width, 1
        for stream in ("", "_context"):
            if flux2:
                yield f"{block}.ff{stream}.linear_in", 6 * width, width, 1
                yield f"{block}.ff{stream}.linear_out", width, 3 * width, 1
            else:
                yield f"{block}.norm1{stream}.linear", 6 * width, width, 0.7
                yield f"{block}.ff{stream}.net.0.proj", 4 * width, width, 1
                yield f"{block}.ff{stream}.net.2", width, 4 * width, 1
    for block in (f"single_transformer_blocks.{index}" for index in range(size.single_blocks)):
        if flux2:
            yield f"{block}.attn.to_qkv_mlp_proj", 9 * width, width, 1
            yield f"{block}.attn.to_out", width, 4 * width, 2.5
        else:
            yield f"{block}.norm.linear", 3 * width, width, 0.7
            yield from ((f"{block}.attn.to_{name}", width, width, 1) for name in "qkv")
            yield f"{block}.proj_mlp", 4 * width, width, 1
            yield f"{block}.proj_out", width, 5 * width, 2.5
    yield "norm_out.linear", 2 * width, width, 0.5
    yield "proj_out", token_width(model), width, 1


def transformer_tensors(model: str, size: Size) -> Iterator[Tensor]:
    for name, outputs, inputs, gain in linears(model, size):
        yield from (
            [weight(name, outputs, inputs, gain=gain)] if is_flux2(model) else biased(name, outputs, inputs, gain=gain)
        )
    norms = [f"transformer_blocks.{at}.attn.norm{kind}" for at in range(size.double_blocks) for kind in ("", "_added")]
    norms += [f"single_transformer_blocks.{at}.attn.norm" for at in range(size.single_blocks)]
    # Attention is sharp, or the prompt and the picture would drown among the rows of padding.
    yield from (scale(f"{norm}_{name}.weight", HEAD_DIM, mean=1.7) for norm in norms for name in "qk")


def transformer(model: str, size: Size) -> Part:
    config = {
        "attention_head_dim": HEAD_DIM,
        "guidance_embeds": embeds_guidance(model),
        "in_channels": token_width(model),
        "joint_attention_dim": size.text_width,
        "num_attention_heads": size.heads,
        "num_layers": size.double_blocks,
        "num_single_layers": size.single_blocks,
        "patch_size": 1,
    }
    tensors = transformer_tensors(model, size)
    if size.clip:
        config["pooled_projection_dim"] = size.clip.width
        return Part("diffusers", "FluxTransformer2DModel", config, tensors, is_sharded=True)
    more = {"axes_dims_rope": [32] * 4, "eps": 1e-6, "mlp_ratio": 3.0, "out_channels": None, "rope_theta": 2000}
    return Part("diffusers", "Flux2Transformer2DModel", config | more | {"timestep_guidance_channels": 256}, tensors)


def residual_block(name: str, outputs: int, inputs: int) -> Iterator[Tensor]:
    for index, width in ((1, inputs), (2, outputs)):
        yield from affine(f"{name}.norm{index}", width) + biased(f"{name}.conv{index}", outputs, width, 3, 3)
    if inputs != outputs:
        yield from biased(f"{name}.conv_shortcut", outputs, inputs, 1, 1)


def coder_tensors(side: str, widths: tuple[int, ...], inputs: int, outputs: int) -> Iterator[Tensor]:
    way, blocks = ("down", 2) if side == "encoder" else ("up", 3)
    width, middle = widths[0], max(widths)
    yield from biased(f"{side}.conv_in", width, inputs, 3, 3, gain=0.5)
    for index in range(2):
        yield from residual_block(f"{side}.mid_block.resnets.{index}", middle, middle)
    yield from affine(f"{side}.mid_block.attentions.0.group_norm", middle)
    for name in ("q", "k", "v", "out.0"):
        yield from biased(f"{side}.mid_block.attentions.0.to_{name}", middle, middle, gain=1.4)
    for index, stage_width in enumerate(widths):
        stage = f"{side}.{way}_blocks.{index}"
        for block in range(blocks):
            yield from residual_block(f"{stage}.resnets.{block}", stage_width, width)
            width = stage_width
        if index < len(widths) - 1:
            yield from biased(f"{stage}.{way}samplers.0.conv", width, width, 3, 3)
    yield from affine(f"{side}.conv_norm_out", width) + biased(f"{side}.conv_out", outputs, width, 3, 3, gain=0.8)


def vae(model: str, size: Size) -> Part:
    latent, widths = token_width(model) // 4, size.vae_widths
    config = {
        "act_fn": "silu",
        "block_out_channels": widths,
        "down_block_types": ["DownEncoderBlock2D"] * len(widths),
        "force_upcast": True,
        "in_channels": 3,
        "latent_channels": latent,
        "layers_per_block": 2,
        "mid_block_add_attention": model != "flux2-thin",
        "norm_num_groups": 4 if model == "flux2-thin" else 32,
        "out_channels": 3,
        "sample_size": 1024,
        "up_block_types": ["UpDecoderBlock2D"] * len(widths),
        "use_post_quant_conv": is_flux2(model),
        "use_quant_conv": is_flux2(model),
    }
    tensors = [*coder_tensors("encoder", widths, 3, 2 * latent), *coder_tensors("decoder", widths[::-1], latent, 3)]
    tensors = [each for each in tensors if config["mid_block_add_attention"] or ".attentions." not in each.name]
    if not is_flux2(model):
        config |= {"latents_mean": None, "latents_std": None, "scaling_factor": 0.3611, "shift_factor": 0.1159}
        return Part("diffusers", "AutoencoderKL", config, tensors)
    config |= {"batch_norm_eps": 1e-4, "batch_norm_momentum": 0.1, "patch_size": [2, 2]}
    tensors += biased("quant_conv", 2 * latent, 2 * latent, 1, 1) + biased("post_quant_conv", latent, latent, 1, 1)
    tensors += [Tensor("bn.running_mean", (4 * latent,), 0.4), Tensor("bn.running_var", (4 * latent,), 1, 3)]
    count = Tensor("bn.num_batches_tracked", (), 0, is_count=True)
    return Part("diffusers", "AutoencoderKLFlux2", config, [count, *tensors])


def parts(model: str, size: Size) -> dict[str, Part]:
    """The parts that have weights, by their folders."""
    found, encoder = {"transformer": transformer(model, size), "vae": vae(model, size)}, size.encoder
    if size.clip:
        clip = Part("transformers", "CLIPTextModel", text.clip_config(size.clip), text.clip_tensors(size.clip))
        t5 = Part("transformers", "T5EncoderModel", text.t5_config(encoder), text.t5_tensors(encoder), True)
        return found | {"text_encoder": clip, "text_encoder_2": t5}
    if model.startswith("flux2"):
        config, tensors = text.mistral_config(encoder), text.mistral_tensors(encoder)
        return found | {"text_encoder": Part("transformers", config["architectures"][0], config, tensors, True)}
    qwen = Part("transformers", "Qwen3ForCausalLM", text.qwen_config(encoder), text.qwen_tensors(encoder), True)
    return found | {"text_encoder": qwen}


def write_part(folder: Path, part: Part, draw: Draw) -> None:
    is_diffusers = part.library == "diffusers"
    write_json(folder / "config.json", ({"_class_name": part.kind} if is_diffusers else {}) | part.config)
    stem = "diffusion_pytorch_model" if is_diffusers else "model"
    if part.is_sharded:
        write_shards(folder, stem, list(part.tensors), draw)
    else:
        write_tensors(folder / f"{stem}.safetensors", list(part.tensors), draw)


def write_checkpoint(folder: Path, model: str, size: Size | None = None, draw: Draw = draw_exactly) -> Path:
    """`model` is one of MODELS."""
    index: dict[str, Any] = {"_class_name": "Flux2KleinPipeline" if is_flux2(model) else "FluxPipeline"}
    for name, part in parts(model, size or tiny_size(model)).items():
        write_part(folder / name, part, draw)
        index[name] = [part.library, part.kind]
    if model.startswith("flux2"):
        text.write_mistral_tokenizer(folder / "tokenizer", None if model == "flux2-thin" else "left")
        index |= {"_class_name": "Flux2Pipeline", "tokenizer": ["transformers", "PixtralProcessor"]}
    elif is_flux2(model):
        text.write_qwen_tokenizer(folder / "tokenizer")
        index["tokenizer"] = ["transformers", "Qwen2TokenizerFast"]
    else:
        text.write_clip_tokenizer(folder / "tokenizer")
        text.write_t5_tokenizer(folder / "tokenizer_2")
        index |= {"tokenizer": ["transformers", "CLIPTokenizer"], "tokenizer_2": ["transformers", "T5TokenizerFast"]}
    scheduler = {
        "_class_name": "FlowMatchEulerDiscreteScheduler",
        "base_image_seq_len": 256,
        "base_shift": 0.5,
        "max_image_seq_len": 4096,
        "max_shift": 1.15,
        "num_train_timesteps": 1000,
        "shift": 1.0 if model == "schnell" else 3.0,
        "use_dynamic_shifting": model != "schnell",
    }
    write_json(folder / "scheduler/scheduler_config.json", scheduler)
    index["scheduler"] = ["diffusers", scheduler["_class_name"]]
    write_json(folder / "model_index.json", index | ({"is_distilled": True} if model == "klein" else {}))
    return folder


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in MODELS:
        sys.exit(__doc__)
    write_checkpoint(Path(sys.argv[2]), sys.argv[1])
