#!/usr/bin/env python3
"""Regenerates tests/fixtures/stable_audio. Usage: stable_audio_reference.py CHECKOUT

CHECKOUT is of Stability-AI/stable-audio-3, which answers for Stability's layout. diffusers answers for its own.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

os.environ["TORCHDYNAMO_DISABLE"] = "1"

import diffusers
import numpy as np
import safetensors
import safetensors.torch
import torch
import transformers

import stable_audio_pipeline as tiny
from stable_audio_cases import CASES, FIXTURES, MAGNIFIES_EXP, Case, write_checkpoint
from synthetic import write_json

TEXT = "t5gemma-b-b-ul2"
TEXT_WIDTH = 768  # Stability's code allows no other.


def model_config(name: str) -> dict[str, Any]:
    """With the keys of the published files."""
    is_medium, is_base = name == "medium", name == "small_base"
    both = {"channels": 16, "c_mults": [3], "strides": [4], "latent_dim": 8, "checkpointing": False, "dyt": True}
    both |= {"differential": True, "dim_heads": 16, "variable_stride": True, "use_flash": True, "mapping_style": "none"}
    both |= {"sliding_window": [1, 1]} if is_medium else {"chunk_size": 8, "chunk_midpoint_shift": True}
    decoder = {"out_channels": 8, "transformer_depths": [3], "sinusoidal_blocks": [3 * is_medium]}
    decoder |= {"conv_mapping": not is_medium, "freeze_backbone": False, "mask_noise": 0 if is_base else 0.1}
    bottleneck = {"dim": 8, "noise_augment_dim": 0, "noise_regularize": not is_base, "auto_scale": True, "freeze": True}
    autoencoder = {
        "pretransform": {"type": "patched", "config": {"patch_size": 4, "channels": 2}},
        "encoder": {"type": "taae_v2", "config": both | {"in_channels": 8, "transformer_depths": [1]}},
        "decoder": {"type": "taae_v2", "config": both | decoder},
        "bottleneck": {"type": "softnorm", "config": bottleneck},
        "latent_dim": 8,
        "downsampling_ratio": 16,
        "io_channels": 2,
    }
    prompt = {"max_length": 56, "padding_mode": "learned", "repo_id": "stabilityai/synthetic", "subfolder": TEXT}
    seconds = {"min_val": 0, "max_val": 384, "fourier_features_type": "expo"}
    transformer = {key: value for key, value in tiny.TINY_TRANSFORMER.items() if key != "ff_mult"} | {
        "num_heads": 2 if is_medium else 4,
        "cond_token_dim": TEXT_WIDTH,
        "global_cond_dim": TEXT_WIDTH,
        "global_cond_type": "adaLN",
        "timestep_features_type": "expo",
        "timestep_features_logsnr": False,
        "attn_kwargs": {"qk_norm": "rms", "differential": is_medium},
        "norm_type": "rms_norm",
        "norm_kwargs": {"force_fp32": True} | ({"eps": 0.1} if is_base else {}),
        "ff_kwargs": {"mult": 2.0},
    }
    conditioners = [
        {"id": "prompt", "type": "t5gemma", "config": prompt},
        {"id": "seconds_total", "type": "number", "config": seconds},
    ]
    diffusion = {
        "cross_attention_cond_ids": ["prompt", "seconds_total"],
        "global_cond_ids": ["seconds_total"],
        "local_add_cond_ids": ["inpaint_mask", "inpaint_masked_input"],
        "type": "dit",
        "diffusion_objective": "rectified_flow" if is_base else "rf_denoiser",
        "use_effective_length_for_schedule": True,
        "mask_padding_attention": True,
        "distribution_shift_options": {"min_length": 256, "max_length": 4096},
        "config": transformer,
    }
    if not is_medium:
        shift = {"type": "logsnr", "anchor_length": 300} if is_base else {"min_length": 4, "max_length": 12}
        diffusion["sampling_distribution_shift_options"] = shift
    model = {
        "pretransform": {
            "type": "autoencoder",
            "iterate_batch": False,
            "chunked": not is_medium,
            "config": autoencoder,
        },
        "conditioning": {"configs": conditioners, "cond_dim": TEXT_WIDTH},
        "diffusion": diffusion,
        "io_channels": 8,
    }
    kind = {"model_type": "diffusion_cond_inpaint", "sample_size": 702 * 16, "sample_rate": 160, "audio_channels": 2}
    return kind | {"model": model}


def local_config(folder: Path) -> Any:
    """The published one would download its text encoder."""
    config = json.loads((folder / "model_config.json").read_bytes())
    config["model"]["conditioning"]["configs"][0]["config"]["model_path"] = str(folder)
    return config


def save(name: str, folder: Path) -> None:
    if name == "diffusers":
        parts = tiny.TINY_TEXT, tiny.TINY_TRANSFORMER, tiny.TINY_DECODER
        tiny.pipeline(*parts, 56, stochastic_sampling=True).save_pretrained(folder)
    elif name == "diffusers_base":
        plain = {"use_differential_attention": False}
        transformer = tiny.TINY_TRANSFORMER | plain | {"num_memory_tokens": 0, "num_heads": 4}
        text = tiny.TINY_TEXT | {"attn_logit_softcapping": None}
        tiny.pipeline(text, transformer, tiny.TINY_DECODER | plain | {"sliding_window": 2}, 300).save_pretrained(folder)
    else:
        from stable_audio_3.factory import create_diffusion_cond_from_config

        text = tiny.TINY_TEXT | {"hidden_size": TEXT_WIDTH, "num_hidden_layers": 1}
        transformers.T5GemmaForConditionalGeneration(tiny.text_config(text)).save_pretrained(folder / TEXT)
        tiny.tokenizer(512).save_pretrained(folder / TEXT)
        write_json(folder / "model_config.json", model_config(name))
        model = create_diffusion_cond_from_config(local_config(folder))
        safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")


def contents(file: Path) -> Any:
    if file.suffix == ".json":
        return json.loads(file.read_bytes())
    with safetensors.safe_open(file, "pt") as tensors:
        return {name: tensors.get_slice(name).get_shape() for name in list(tensors.keys())}


def generate(case: Case, folder: Path, given: tiny.GivenNoise) -> Any:
    if case.model.startswith("diffusers"):
        pipeline = diffusers.StableAudio3Pipeline.from_pretrained(folder)
        with given:
            return pipeline(case.prompt, case.seconds, case.steps, guidance_scale=case.guidance or 1).audios[0]

    from stable_audio_3 import StableAudioModel
    from stable_audio_3.loading_utils import load_diffusion_cond

    config = local_config(folder)
    model = StableAudioModel(load_diffusion_cond(config, folder / "model.safetensors", "cpu"), config, "cpu", False)
    settings = {"steps": case.steps or 8, "cfg_scale": case.guidance or 1, "sample_size": config["sample_size"]}
    with given:
        return model.generate(case.prompt, duration=case.seconds, seed=0, disable_tqdm=True, **settings)[0]


def exact_exp(x: torch.Tensor) -> torch.Tensor:
    """Correctly rounded, which torch's own is not."""
    return x.double().exp().to(x.dtype)


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    # Stability's code imports torchaudio to resample audio that it is given, and here it is given none.
    sys.modules["torchaudio"] = sys.modules["torchaudio.transforms"] = MagicMock()
    FIXTURES.mkdir(exist_ok=True)
    answers: dict[str, Any] = {}
    for model in dict.fromkeys(case.model for case in CASES.values()):
        with tempfile.TemporaryDirectory() as scratch:
            saved, folder = Path(scratch, "saved"), Path(scratch, "synthetic")
            save(model, saved)
            files = sorted(file for file in saved.rglob("*.*") if file.name != "tokenizer.json")
            lines = [f'"{file.relative_to(saved)}": {json.dumps(contents(file))}' for file in files]
            (FIXTURES / f"{model}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
            write_checkpoint(folder, model)
            for name, case in CASES.items():
                if case.model == model:
                    given = tiny.GivenNoise()
                    answers[name] = generate(case, folder, given).T.contiguous().numpy()
                    answers[f"{name}.draws"] = given.count
                    print(name, answers[name].shape, f"{np.mean(np.abs(answers[name]) == 1):.1%} clipped")
                    if name == MAGNIFIES_EXP:
                        with patch("torch.exp", exact_exp):
                            answers[f"{name}.exact_exp"] = generate(case, folder, tiny.GivenNoise()).T.numpy()
    np.savez_compressed(FIXTURES / "answers.npz", **answers)


if __name__ == "__main__":
    with torch.no_grad():
        main()
