"""Stable Audio 3 medium in diffusers, from a prompt to a waveform on the host."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from references import Size

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))
import stable_audio_pipeline as builders
from stable_audio_cases import PROMPT, describe, noise

STEPS = 8
TEXT = {
    "vocab_size": 256000,
    "hidden_size": 768,
    "intermediate_size": 2048,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "num_key_value_heads": 12,
    "head_dim": 64,
    "query_pre_attn_scalar": 64,
}
DECODER = {"encoder_channels": 256, "encoder_transformer_depths": [12], "decoder_sinusoidal_blocks": [8]}
SHALLOW_DECODER = DECODER | {"encoder_transformer_depths": [3], "decoder_sinusoidal_blocks": [3]}
# The text encoder's settings, the transformer's, the decoder's, and the seconds.
SIZES: dict[str, tuple[Any, Any, Any, int]] = {
    "full": (TEXT, {}, DECODER, 120),
    "shallow": (TEXT | {"num_hidden_layers": 2}, {"depth": 4}, SHALLOW_DECODER, 60),
    "tiny": (builders.TINY_TEXT, builders.TINY_TRANSFORMER, builders.TINY_DECODER, 2),
}


class Peer:
    result = "audio"
    figure = "total_s"

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        text, transformer, decoder, self.seconds = SIZES[size]
        with torch.device(device):
            self.pipeline = builders.pipeline(text, transformer, decoder, 256, stochastic_sampling=True)
        generator = torch.Generator(device).manual_seed(0)
        for part in self.pipeline.components.values():
            if not isinstance(part, torch.nn.Module):
                continue
            for name, parameter in part.eval().named_parameters():
                tensor = describe(name, tuple(parameter.shape))
                parameter.data = (
                    parameter.data.normal_(tensor.mean, tensor.std, generator=generator).bfloat16().to(dtype)
                )
        # The other buffers are frequencies, which bf16 would ruin.
        self.pipeline.vae.bottleneck.to(dtype)

        channels, hop = self.pipeline.vae.config.latent_dim, self.pipeline.vae.downsampling_ratio
        latents = -(-self.seconds * self.pipeline.vae.config.sampling_rate // hop)
        rows = noise((1 + STEPS) * latents * channels).reshape(-1, channels)
        self.options: dict[str, Any] = {}
        self.request = {"prompt": PROMPT, "seconds": self.seconds, "steps": STEPS, "noise": rows}
        self.bench_flags = [f"--seconds={self.seconds}", f"--steps={STEPS}"]

    def save(self, folder: Path) -> None:
        self.pipeline.save_pretrained(folder)

    def generate(self) -> NDArray[Any]:
        return np.asarray(self.pipeline(PROMPT, self.seconds, STEPS, output_type="np").audios[0].T)

    def answer(self) -> NDArray[Any]:
        with builders.GivenNoise():
            return self.generate()

    def time(self) -> float:
        start = time.perf_counter()
        self.generate()
        return time.perf_counter() - start
