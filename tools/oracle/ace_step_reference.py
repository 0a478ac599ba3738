#!/usr/bin/env python3
"""Regenerate tests/fixtures/ace_step with diffusers' `AceStepPipeline`. It needs torch, diffusers and transformers."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AceStepPipeline, AceStepTransformer1DModel, AutoencoderOobleck, FlowMatchEulerDiscreteScheduler
from diffusers.models.condition_embedders import AceStepConditionEncoder
from safetensors import safe_open
from tokenizers import Tokenizer, processors
from transformers import Qwen2Tokenizer, Qwen3Config, Qwen3Model

from ace_step_cases import CASES, FIXTURES, LATENT_WIDTH, SAMPLE_RATE, write_checkpoint
from arrays import Floats

END = "<|endoftext|>"
# From tachy's fields to the pipeline's arguments.
ARGUMENTS = {
    "seconds": "audio_duration",
    "steps": "num_inference_steps",
    "key": "keyscale",
    "time_signature": "timesignature",
    "language": "vocal_language",
}


def layers(width: int, hidden: int, heads: int, kv_heads: int, head_dim: int, **more: Any) -> dict[str, Any]:
    sizes = {"hidden_size": width, "intermediate_size": hidden, "head_dim": head_dim}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": kv_heads} | more


# No two parts agree in a setting that they need not share.
TINY = {
    "text_encoder": layers(128, 64, 2, 1, 32, num_hidden_layers=2, vocab_size=512, rope_theta=500, rms_norm_eps=1e-3),
    "condition_encoder": layers(64, 128, 2, 1, 16, sliding_window=3, rope_theta=300, rms_norm_eps=0.01)
    | {"num_lyric_encoder_hidden_layers": 2, "num_timbre_encoder_hidden_layers": 2}
    | {"text_hidden_dim": 128, "timbre_hidden_dim": LATENT_WIDTH},
    "transformer": layers(128, 192, 4, 2, 64, num_hidden_layers=2, sliding_window=5, rope_theta=700, rms_norm_eps=0.02)
    | {"encoder_hidden_size": 64, "audio_acoustic_hidden_dim": LATENT_WIDTH, "in_channels": 3 * LATENT_WIDTH},
    "vae": {"downsampling_ratios": [2, 4], "channel_multiples": [2, 3], "decoder_channels": 8}
    | {"encoder_hidden_size": 2, "decoder_input_channels": LATENT_WIDTH, "sampling_rate": SAMPLE_RATE},
}
XL = {
    "text_encoder": layers(1024, 3072, 16, 8, 128, num_hidden_layers=28, vocab_size=151669, rope_theta=1e6),
    "condition_encoder": {},
    "transformer": layers(2560, 9728, 32, 8, 128, num_hidden_layers=32, encoder_hidden_size=2048),
    "vae": {"downsampling_ratios": [2, 4, 4, 6, 10], "sampling_rate": 48000},
}


def tokenizer() -> Any:
    """As Qwen3-Embedding's does, it ends every text with a token."""
    small = Tokenizer.from_file(str(FIXTURES.parent / "tokenizers/qwen.json"))
    small.add_special_tokens([END])
    small.post_processor = processors.TemplateProcessing(f"$A {END}", special_tokens=[(END, small.token_to_id(END))])
    with tempfile.TemporaryDirectory() as folder:
        small.save(f"{folder}/tokenizer.json")
        return Qwen2Tokenizer.from_pretrained(folder)


def build(sizes: dict[str, Any]) -> Any:
    return AceStepPipeline(
        vae=AutoencoderOobleck(**sizes["vae"]),
        text_encoder=Qwen3Model(Qwen3Config(**sizes["text_encoder"])),
        tokenizer=tokenizer(),
        transformer=AceStepTransformer1DModel(**sizes["transformer"], is_turbo=True),
        condition_encoder=AceStepConditionEncoder(**sizes["condition_encoder"]),
        scheduler=FlowMatchEulerDiscreteScheduler(num_train_timesteps=1),
    )


def answer(pipeline: Any, request: dict[str, Any], noise: Floats) -> Floats:
    """[samples, channels]"""
    pipeline.set_progress_bar_config(disable=True)
    arguments = {ARGUMENTS.get(name, name): value for name, value in request.items()}
    audio = pipeline(**arguments, guidance_scale=1, latents=torch.from_numpy(noise)[None], output_type="np").audios
    return np.asarray(audio[0].T)


def store_folder() -> None:
    folder = FIXTURES / "folder"
    shutil.rmtree(folder, ignore_errors=True)
    build(TINY).save_pretrained(folder)
    listed = {}
    for file in sorted(folder.rglob("*.safetensors")):
        with safe_open(file, "pt") as saved:
            names = saved.keys()
            listed[str(file.relative_to(folder))] = {name: saved.get_slice(name).get_shape() for name in names}
        file.unlink()
    (FIXTURES / "tensors.json").write_text(json.dumps(listed) + "\n", encoding="utf-8")


def main() -> None:
    store_folder()
    answers: dict[str, Any] = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            pipeline = AceStepPipeline.from_pretrained(write_checkpoint(Path(folder), case.changes))
            answers[name] = answer(pipeline, case.request, case.noise())
            if name != "song":
                continue
            for change in (
                {"prompt": "Slow jazz, a smoky noise"},
                {"lyrics": case.request["lyrics"].replace("low", "slow")},
            ):
                difference = np.abs(answer(pipeline, case.request | change, case.noise()) - answers[name]).max()
                if difference < 1e-3:
                    raise SystemExit(f"{change} moves no sample by more than {difference}, so the case is too weak")
    np.savez_compressed(FIXTURES / "audio.npz", **answers)


if __name__ == "__main__":
    main()
