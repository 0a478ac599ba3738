#!/usr/bin/env python3
"""The small π0 as LeRobot 0.3 saved it, with its statistics among the weights, and that release's answers.

Tests import `write_legacy`. Run as a script, with lerobot[pi0]==0.3.3, it remakes the answers. Only the model's sizes
are changed, and float32 stands in for its bfloat16:

    python tools/oracle/pi0_legacy.py tests/fixtures/lerobot
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from pi05_checkpoint import SIZES, decode, write_checkpoint
from pi05_edit import Folder, read_tensors

CASE = Path(__file__).parents[2] / "tests/fixtures/pi05/non_square"
MODES = ("MEAN_STD", "MIN_MAX")
STEPS = 20
MOVED = {
    "paligemma.lm_head": "paligemma.language_model.lm_head",
    "paligemma.model.language_model": "paligemma.language_model.model",
    "paligemma.model.": "paligemma.",
}


def write_legacy(mode: str, small_pi0: Path, path: Path) -> Folder:
    """Write a folder that is both a checkpoint and a case."""
    folder = Folder(small_pi0, path)
    shutil.copytree(CASE, path, dirs_exist_ok=True)
    np.save(path / "noise.npy", np.load(CASE / "noise.npy")[:STEPS])
    statistics = read_tensors(next(path.glob("policy_preprocessor_step*")))
    with folder.tensors() as tensors:
        for old, new in MOVED.items():
            tensors |= {name.replace(old, new): tensors.pop(name) for name in list(tensors) if old in name}
        for owner, feature in (
            ("normalize_inputs", "observation.state"),
            ("normalize_targets", "action"),
            ("unnormalize_outputs", "action"),
        ):
            for name in mode.lower().split("_"):
                tensors[f"{owner}.buffer_{feature.replace('.', '_')}.{name}"] = statistics[f"{feature}.{name}"]
    for file in path.glob("policy_*"):
        file.unlink()
    with folder.json() as config:
        kept = {key: config[key] for key in ("type", "input_features", "output_features", "chunk_size", "device")}
        config.clear()
        config |= kept | {
            "n_action_steps": STEPS,
            "normalization_mapping": {"VISUAL": "IDENTITY", "STATE": mode, "ACTION": mode},
            "resize_imgs_with_padding": [224, 224],
            "adapt_to_pi_aloha": False,
            "use_delta_joint_actions_aloha": False,
            "use_amp": False,
            "use_cache": True,
            "tokenizer_max_length": 48,
            "proj_width": SIZES["small"].expert.width,
            "num_steps": 4,
        }
    return folder


def answer(folder: Path) -> Any:
    import torch
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.policies.pi0 import modeling_pi0
    from transformers import AutoTokenizer

    size, full = SIZES["small"], modeling_pi0.PaliGemmaWithExpertConfig

    def small(**settings: Any) -> Any:
        config = full(**settings)
        vlm, expert = config.paligemma_config, config.gemma_expert_config
        for part, stack in ((vlm.vision_config, size.vision), (vlm.text_config, size.language), (expert, size.expert)):
            part.hidden_size, part.intermediate_size, part.num_hidden_layers = stack
        vlm.vision_config.num_attention_heads = size.vision.width // 72
        vlm.hidden_size = vlm.vision_config.projection_dim = size.language.width
        vlm.text_config.vocab_size = expert.vocab_size = size.vocabulary
        return config

    tokenizer = AutoTokenizer.from_pretrained(folder, use_fast=False)
    with (
        mock.patch.object(torch, "bfloat16", torch.float32),
        mock.patch.object(modeling_pi0, "PaliGemmaWithExpertConfig", small),
        mock.patch.object(AutoTokenizer, "from_pretrained", return_value=tokenizer),
    ):
        policy = modeling_pi0.PI0Policy(PreTrainedConfig.from_pretrained(folder))
        stored = read_tensors(folder / "model.safetensors")
        tensors = {name: torch.from_numpy(decode(tensor)).float() for name, tensor in stored.items()}
        language = "model.paligemma_with_expert.paligemma.language_model"
        policy.load_state_dict(
            tensors | {f"{language}.model.embed_tokens.weight": tensors[f"{language}.lm_head.weight"]}
        )
        # The release reaches through a level that only later transformers have removed.
        vlm = policy.model.paligemma_with_expert.paligemma
        vlm.language_model = vlm.language_model.model

        case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
        batch = {"observation.state": torch.tensor([case["state"]]), "task": [case["prompt"]]}
        for key, name in case["images"].items():
            batch[key] = (
                torch.from_numpy(np.array(Image.open(folder / name).convert("RGB"))).permute(2, 0, 1)[None] / 255
            )
        noise = torch.from_numpy(np.load(folder / "noise.npy"))[None]
        return np.concatenate([policy.select_action(batch, noise) for _ in range(STEPS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_checkpoint(scratch / "small", 1, SIZES["small"], "pi0")
        actions = {mode: answer(write_legacy(mode, scratch / "small", scratch / mode).path) for mode in MODES}
        np.savez(output / "legacy.npz", **actions)


if __name__ == "__main__":
    main()
