#!/usr/bin/env python3
"""Regenerates the fixtures of `resnet_policies.py`, or the named ones. It needs `lerobot[diffusion]==0.7.1`.

An expected.npz has the `ticks` at which the policy was asked, its `actions` there, and any `noise` that it drew.
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors
from safetensors.torch import load_file

from arrays import uniform
from resnet_policies import (
    ACTION_WIDTH,
    CASES,
    ENVIRONMENT,
    FIXTURES,
    STATE,
    Case,
    observation,
    write_policy,
    write_weights,
)

TYPES = {STATE: FeatureType.STATE, ENVIRONMENT: FeatureType.ENV}


def statistics(key: str, shape: tuple[int, ...]) -> dict[str, torch.Tensor]:
    shape, centre, spread = ((3, 1, 1), 0.45, 0.25) if len(shape) == 3 else (shape, 1, 0.6)
    steps = {"mean": 0, "min": -2, "q01": -1.5, "q99": 1.5, "max": 2}
    values = {name: uniform(f"{key} {name}", shape, spread / 8, centre + at * spread) for name, at in steps.items()}
    values["std"] = uniform(f"{key} std", shape, spread / 8, spread)
    return {name: torch.from_numpy(value) for name, value in values.items()}


def save(case: Case, folder: Path) -> dict[str, list[int]]:
    """Has LeRobot save the policy with the synthetic weights, and returns their shapes."""
    config = make_policy_config(
        case.type,
        input_features={
            key: PolicyFeature(TYPES.get(key, FeatureType.VISUAL), shape) for key, shape in case.shapes().items()
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (ACTION_WIDTH,))},
        pretrained_backbone_weights=None,
        device="cpu",
        **case.settings,
    )
    config.normalization_mapping |= {kind: NormalizationMode(mode) for kind, mode in case.modes.items()}
    policy = get_policy_class(case.type)(config)
    shapes = {name: list(tensor.shape) for name, tensor in policy.state_dict().items()}
    write_weights(folder, shapes)
    ours = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    policy.load_state_dict(ours)
    policy.save_pretrained(folder)
    torch.testing.assert_close(load_file(folder / "model.safetensors"), ours, rtol=0, atol=0)
    features = case.shapes() | {"action": (ACTION_WIDTH,)}
    stats = {key: statistics(key, shape) for key, shape in features.items()}
    for processor in make_pre_post_processors(config, dataset_stats=stats):
        processor.save_pretrained(folder)
    return shapes


def answers(name: str, folder: Path) -> dict[str, Any]:
    policy = get_policy_class(CASES[name].type).from_pretrained(folder, strict=True)
    config = policy.config
    before, after = make_pre_post_processors(config, pretrained_path=folder)

    def batch(tick: int) -> Any:
        values = {key: torch.from_numpy(value) for key, value in observation(name, tick).items()}
        frames = {key: value.permute(2, 0, 1) / 255 for key, value in values.items() if value.ndim == 3}
        # ACT reads the state's device even if it takes no state.
        return before({STATE: torch.zeros(1)} | values | frames)

    if config.type == "act" and config.temporal_ensemble_coeff is None:
        return {"ticks": [0, 1], "actions": [after(policy.predict_action_chunk(batch(tick)))[0] for tick in (0, 1)]}

    # The others keep something between ticks, so they play an episode.
    executed = config.n_action_steps
    ticks = list(range(0, 8, executed))
    actions = []
    for tick in range(8):
        torch.manual_seed(tick)
        actions.append(after(policy.select_action(batch(tick)))[0])
    found: dict[str, Any] = {"ticks": ticks, "actions": np.reshape(actions, (len(ticks), executed, ACTION_WIDTH))}
    if config.type == "diffusion":
        draws = policy.diffusion.num_inference_steps if config.noise_scheduler_type == "DDPM" else 1
        found["noise"] = []
        for tick in ticks:
            torch.manual_seed(tick)
            found["noise"].append(torch.cat([torch.randn(config.horizon, ACTION_WIDTH) for _ in range(draws)]))
    return found


def main() -> None:
    torch.compiler.set_stance("force_eager")
    for name in sys.argv[1:] or CASES:
        fixture = FIXTURES / name
        shutil.rmtree(fixture, ignore_errors=True)
        with TemporaryDirectory() as folder:
            shapes = save(CASES[name], Path(folder))
            shutil.copytree(folder, fixture / "saved", ignore=shutil.ignore_patterns("model.safetensors"))
            (fixture / "tensors.json").write_text(json.dumps(shapes, separators=(",", ":")) + "\n", encoding="utf-8")
            np.savez(fixture / "expected.npz", **answers(name, write_policy(Path(folder), name)))


if __name__ == "__main__":
    main()
