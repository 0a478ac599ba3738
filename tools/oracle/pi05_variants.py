#!/usr/bin/env python3
"""Variations on the small checkpoint and on its requests, and LeRobot's answers to them.

Tests import the variations. Run as a script, with lerobot[pi]==0.7.1, it remakes the answers:

    python tools/oracle/pi05_variants.py tests/fixtures/lerobot
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pi05_checkpoint import SIZES, write_checkpoint
from pi05_edit import Folder

CASE = Path(__file__).parents[2] / "tests/fixtures/pi05/two_cameras"
BASE, LEFT, RIGHT = (f"observation.images.{name}_0_rgb" for name in ("base", "left_wrist", "right_wrist"))
NORMALIZERS = ("normalizer_processor", "unnormalizer_processor")
MODES = ("QUANTILES", "QUANTILE10", "MIN_MAX", "MEAN_STD", "IDENTITY")
PROMPTS = (
    "pick up the red block",
    "",
    " \tfold_the blue\ntowel\r\n",
    "_two  spaces, then_\n_",
    "\u3000把杯子放在桌上\u00a0",
    "Öffne die Tür 🤖 at 12.5°",
    "{braces} and 100%",
)


def normalise_by(mode: str, folder: Folder) -> None:
    for name in NORMALIZERS:
        with folder.step(name) as step:
            step["config"]["norm_map"] |= {"STATE": mode, "ACTION": mode}


def relative(names: list[str] | None, folder: Folder) -> None:
    with folder.step("relative_actions_processor") as step:
        step["config"] = {"enabled": True, "exclude_joints": ["GRIP", ""], "action_names": names}
    with folder.step("absolute_actions_processor") as step:
        step["config"]["enabled"] = True


def configure(changes: dict[str, Any], folder: Folder) -> None:
    with folder.json() as config:
        config |= changes
    noise = np.load(folder.path / "noise.npy")
    np.save(folder.path / "noise.npy", np.resize(noise, (config["chunk_size"], config["max_action_dim"])))


def two_arms(folder: Folder) -> None:
    """Fourteen joints, padded to 16. As in many fine-tunes, config.json keeps its base model's state width."""
    for name in NORMALIZERS:
        with folder.statistics(name) as statistics:
            statistics |= {key: np.resize(value, 14) for key, value in statistics.items()}
    with folder.tensors() as tensors:
        tensors["model.action_in_proj.weight"] = tensors["model.action_in_proj.weight"][:, :16]
        for name in ("model.action_out_proj.weight", "model.action_out_proj.bias"):
            tensors[name] = tensors[name][:16]
    with folder.json("case.json") as case:
        case["state"] = np.resize(case["state"], 14).tolist()
    configure({"max_action_dim": 16, "output_features": {"action": {"type": "ACTION", "shape": [14]}}}, folder)


def constant_joint(folder: Folder) -> None:
    for name in NORMALIZERS:
        with folder.statistics(name) as statistics:
            for feature in ("observation.state", "action"):
                if f"{feature}.q99" in statistics:
                    statistics[f"{feature}.q99"][2] = statistics[f"{feature}.q01"][2]


def state_not_normalised(folder: Folder) -> None:
    with folder.step("normalizer_processor") as step:
        step["config"]["normalize_observation_keys"] = [BASE]


def cameras_reversed(folder: Folder) -> None:
    with folder.json() as config:
        config["input_features"] = dict(reversed(config["input_features"].items()))
    with folder.step("normalizer_processor") as step:
        step["config"]["features"] = dict(reversed(step["config"]["features"].items()))


def cameras_renamed(folder: Folder) -> None:
    with folder.step("rename_observations_processor") as step:
        step["config"]["rename_map"] = {BASE: RIGHT, RIGHT: BASE}


def one_camera(folder: Folder) -> None:
    with folder.json("case.json") as case:
        del case["images"][BASE]


def frames(sizes: tuple[tuple[int, int], ...], folder: Folder) -> None:
    for key, (height, width) in zip((BASE, LEFT), sizes, strict=True):
        file = folder.path / f"{key.rpartition('.')[2]}.png"
        pixels = np.tile(np.asarray(Image.open(file).convert("RGB")), (4, 4, 1))
        Image.fromarray(pixels[:height, :width]).save(file)


def long_prompt(repeats: int, folder: Folder) -> None:
    with folder.json("case.json") as case:
        case["prompt"] = " ".join([case["prompt"]] * repeats)


VARIANTS: dict[str, Callable[[Folder], None]] = {
    **{mode.lower(): partial(normalise_by, mode) for mode in MODES[1:]},
    "constant_joint": constant_joint,
    "state_not_normalised": state_not_normalised,
    "relative": partial(relative, ["x", "y", "z", "Left_Gripper", "pitch", "yaw"]),
    "relative_unnamed": partial(relative, None),
    "short_chunk": partial(configure, {"chunk_size": 10, "n_action_steps": 5, "num_inference_steps": 3}),
    "long_chunk": partial(configure, {"chunk_size": 67, "num_inference_steps": 1}),
    "periods": partial(configure, {"min_period": 0.01, "max_period": 10}),
    "empty_cameras": partial(configure, {"empty_cameras": 1}),
    "two_arms": two_arms,
    "cameras_reversed": cameras_reversed,
    "cameras_renamed": cameras_renamed,
    "one_camera": one_camera,
    "odd_frames": partial(frames, ((225, 225), (601, 333))),
    "small_frames": partial(frames, ((7, 12), (1, 1))),
    "second_bucket": partial(long_prompt, 4),
    "last_bucket": partial(long_prompt, 10),
}


def write_variant(name: str, small: Path, path: Path) -> None:
    """Write a folder that is both a checkpoint and a case."""
    folder = Folder(small, path)
    shutil.copytree(CASE, path, dirs_exist_ok=True)
    VARIANTS[name](folder)


def processing_examples(folder: Path, mode: str) -> list[dict[str, Any]]:
    """LeRobot's token ids for states within an ulp of a bin's edge, and its un-normalised actions to the bit."""
    import torch

    from pi05_reference import Reference

    reference, random = Reference(folder), np.random.default_rng(1)
    normalizer = next(step for step in reference.preprocess.steps if hasattr(step, "norm_map"))
    examples = []
    for prompt in PROMPTS:
        edges = torch.tensor(random.integers(-140, 140, 8) / 128, dtype=torch.float32)
        state = normalizer._normalize_observation({"observation.state": edges}, inverse=True)["observation.state"]
        state = torch.nextafter(state, state + torch.from_numpy(random.integers(-1, 2, 8)))
        batch = reference.preprocess({"observation.state": state, "task": prompt})
        tokens = batch["observation.language.tokens"][batch["observation.language.attention_mask"]]
        action = torch.from_numpy(random.standard_normal((1, 7), np.float32))
        request = {"mode": mode, "prompt": prompt, "state": state.tolist(), "action": action[0].tolist()}
        examples.append(
            request | {"tokens": tokens.tolist(), "robot_action": reference.postprocess(action)[0].tolist()}
        )
    return examples


def reanchoring_example(folder: Path) -> dict[str, Any]:
    """What real-time chunking makes of a previous chunk in robot units, for a policy with relative actions."""
    import torch
    from lerobot.policies.rtc.relative import reanchor_relative_rtc_prefix

    from pi05_reference import Reference

    steps, random = Reference(folder).preprocess.steps, np.random.default_rng(2)
    relative, normalizer = (next(s for s in steps if hasattr(s, field)) for field in ("exclude_joints", "norm_map"))
    previous, state = (torch.from_numpy(random.standard_normal(shape, np.float32)) for shape in ((2, 7), (8,)))
    normalized = reanchor_relative_rtc_prefix(previous, state, relative, normalizer, "cpu")
    return {"state": state.tolist(), "previous": previous.flatten().tolist(), "normalized": normalized.tolist()}


def pi0_prompts(folder: Path) -> list[dict[str, Any]]:
    import torch

    from pi05_reference import Reference

    write_checkpoint(folder, 1, SIZES["small"], "pi0")
    reference, examples = Reference(folder), []
    for prompt in (*PROMPTS, "stack the cups " * 30):
        batch = reference.preprocess({"observation.state": torch.zeros(8), "task": prompt})
        tokens = batch["observation.language.tokens"][batch["observation.language.attention_mask"]]
        examples.append({"prompt": prompt, "tokens": tokens.tolist()})
    return examples


def main() -> None:
    from pi05_reference import Reference

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        small = scratch / "quantiles"
        write_checkpoint(small, 1, SIZES["small"])
        actions: dict[str, Any] = {}
        for variant in VARIANTS:
            write_variant(variant, small, scratch / variant)
            actions[variant] = Reference(scratch / variant).actions(scratch / variant)
        np.savez(output / "variants.npz", **actions)
        lines = [json.dumps(line) for mode in MODES for line in processing_examples(scratch / mode.lower(), mode)]
        (output / "processing.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
        (output / "reanchoring.json").write_text(json.dumps(reanchoring_example(scratch / "relative")) + "\n")
        (output / "pi0_prompts.json").write_text(json.dumps(pi0_prompts(scratch / "pi0")) + "\n")


if __name__ == "__main__":
    main()
