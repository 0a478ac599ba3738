"""Builds diffusers' Stable Audio 3, and gives a reference its noise. The oracle and the benchmark share these."""

import json
from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers

from stable_audio_cases import GEMMA, noise

TINY_TEXT: dict[str, Any] = {
    "vocab_size": 1024,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "query_pre_attn_scalar": 9,
    "attn_logit_softcapping": 2.0,
}
TINY_TRANSFORMER = {
    "io_channels": 8,
    "embed_dim": 128,
    "depth": 2,
    "num_heads": 2,
    "cond_token_dim": 32,
    "global_cond_dim": 32,
    "local_add_cond_dim": 9,
    "ff_mult": 1.5,
    "num_memory_tokens": 3,
}
TINY_DECODER = {
    "patch_size": 4,
    "encoder_channels": 16,
    "encoder_c_mults": [3],
    "encoder_strides": [4],
    "encoder_transformer_depths": [3],
    "latent_dim": 8,
    "dim_heads": 16,
    "decoder_sinusoidal_blocks": [2],
    "sampling_rate": 160,
}


def text_config(sizes: dict[str, Any], **settings: Any) -> Any:
    return transformers.T5GemmaConfig(encoder=sizes, decoder=sizes, vocab_size=sizes["vocab_size"], **settings)


def tokenizer(rows: int) -> Any:
    model = json.loads(GEMMA.read_bytes())["model"]
    merges = [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in model["merges"]]
    return transformers.GemmaTokenizer(vocab=model["vocab"], merges=merges, model_max_length=rows)


def pipeline(
    text: dict[str, Any], transformer: dict[str, Any], decoder: dict[str, Any], rows: int, **sampling: Any
) -> Any:
    made = diffusers.StableAudio3Pipeline(
        vae=diffusers.AutoencoderSAME(**decoder),
        text_encoder=transformers.T5GemmaEncoderModel(text_config(text, is_encoder_decoder=False)),
        tokenizer=tokenizer(rows),
        duration_embedder=diffusers.StableAudio3DurationEmbedder(output_dim=text["hidden_size"]),
        transformer=diffusers.StableAudio3DiTModel(**transformer),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(num_train_timesteps=1, **sampling),
    )
    made.set_progress_bar_config(disable=True)
    return made


class GivenNoise(torch.overrides.TorchFunctionMode):
    """While it is active, torch's normal draws are the next numbers of `noise`."""

    count = 0

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function not in (torch.randn, torch.randn_like):
            return result
        self.count += result.numel()
        numbers = torch.from_numpy(noise(self.count)[-result.numel() :]).to(result)
        is_latents = len(result) == 1  # They are [1, channels, length], and tachy takes a row for each latent.
        return numbers.reshape(result.mT.shape).mT.contiguous() if is_latents else numbers.reshape(result.shape)
