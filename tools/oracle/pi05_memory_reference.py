#!/usr/bin/env python3
"""Remake tests/fixtures/lerobot/memory.npz: LeRobot's chunk at every tick of an episode. Needs lerobot[pi]==0.7.1."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from safetensors.torch import load_file

import lerobot_small
from pi05_memory import CASES, EXPECTED, TICKS, VISION, observation, write_checkpoint


def play(folder: Path) -> Any:
    config = PreTrainedConfig.from_pretrained(folder)
    policy = get_policy_class(config.type).from_pretrained(folder, config=config).eval()
    stored = load_file(folder / "model.safetensors")
    # LeRobot only prints a warning where it cannot load a tensor.
    if not all(torch.equal(tensor, stored[name]) for name, tensor in policy.state_dict().items()):
        raise RuntimeError(f"LeRobot did not load all of {folder}")
    preprocess, postprocess = make_pre_post_processors(config, folder)
    chunks = []
    for tick in range(TICKS):
        fields = observation(tick)
        task, noise = fields.pop("task"), torch.from_numpy(fields.pop("noise"))[None]
        batch = preprocess(prepare_observation_for_inference(fields, torch.device("cpu"), task))
        chunks.append(postprocess(policy.predict_action_chunk(batch, noise=noise))[0].numpy())
    return np.stack(chunks)


def main() -> None:
    lerobot_small.VISION |= VISION
    lerobot_small.shrink()
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(EXPECTED, **{name: play(write_checkpoint(Path(scratch, name), name).path) for name in CASES})


if __name__ == "__main__":
    main()
