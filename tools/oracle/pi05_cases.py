#!/usr/bin/env python3
"""Real-time chunking and the trainers' settings on the small checkpoints, and LeRobot's answers.

Tests import the cases. Run as a script, it remakes one group's answers; README.md says which LeRobot each needs.
"""

import argparse
import ast
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pi05_checkpoint import SIZES, write_checkpoint
from pi05_edit import Folder

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"


@dataclass(frozen=True)
class Case:
    model: str = "pi05"
    config: dict[str, Any] = field(default_factory=dict)  # Changes to config.json.
    robot: dict[str, Any] = field(default_factory=dict)  # What only a robot file can say.
    relative: bool = False
    rows: int = 0  # Left of the previous chunk.
    delay: int = 0
    horizon: int | None = None


def guided(schedule: str, **more: Any) -> dict[str, Any]:
    return {"rtc_config": {"prefix_attention_schedule": schedule, **more}}


SHORT = {"chunk_size": 10, "n_action_steps": 5, "num_inference_steps": 3}
TRAINED = {"rtc_config": {"mode": "trained"}, "rtc_training_max_delay": 9}
CASES = {
    "guided": {
        **{name.lower(): Case(config=guided(name), rows=30, delay=3) for name in ("LINEAR", "EXP", "ONES", "ZEROS")},
        "no_config": Case(rows=30, delay=5),
        "no_delay": Case(config=guided("EXP"), rows=30, horizon=25),
        "few_rows": Case(rows=4, delay=1),
        "delay_past_horizon": Case(rows=30, delay=14),
        "horizon_past_chunk": Case(rows=50, delay=2, horizon=80),
        "gentle": Case(config=guided("LINEAR", max_guidance_weight=2.5, execution_horizon=20), rows=30, delay=4),
        "short_chunk": Case(config=SHORT | guided("EXP", max_guidance_weight=4), rows=8, delay=2),
        "relative": Case(relative=True, rows=30, delay=3),
        "pi0": Case("pi0", guided("EXP"), rows=30, delay=3),
    },
    "trained": {
        "first_chunk": Case(config=TRAINED),
        "no_delay": Case(config=TRAINED, rows=30),
        "usual": Case(config=TRAINED, rows=30, delay=6),
        "every_row_left": Case(config=TRAINED, rows=4, delay=4, horizon=2),
        "all_but_one_row": Case(config=TRAINED | SHORT, rows=10, delay=9),
        "long_chunk": Case(config=TRAINED | {"chunk_size": 67, "num_inference_steps": 2}, rows=30, delay=5),
        "relative": Case(config=TRAINED, relative=True, rows=30, delay=3),
    },
    "settings": {
        "border": Case(robot={"border": -3}),
        "bf16_frequencies": Case(robot={"bf16_frequencies": True}),
        "pi0_bf16_frequencies": Case("pi0", robot={"bf16_frequencies": True}),
    },
}


def write_case(case: Case, checkpoint: Path, path: Path) -> None:
    """Write a folder that is both a checkpoint and a case. The previous chunk is the answer to another request."""
    folder = Folder(checkpoint, path)
    shutil.copytree(FIXTURES / "pi05/non_square", path, dirs_exist_ok=True)
    with folder.json() as config:
        config |= case.config
    np.save(path / "noise.npy", np.resize(np.load(path / "noise.npy"), (config["chunk_size"], 32)))
    with folder.step("relative_actions_processor") as step:
        step["config"] |= {"enabled": case.relative, "action_names": [*"abcdef", "gripper"]}
    with folder.step("absolute_actions_processor") as step:
        step["config"]["enabled"] = case.relative
    if case.rows:
        with folder.json("case.json") as request:
            request |= {"previous": "previous.npy", "delay": case.delay, "horizon": case.horizon}
        previous = np.load(FIXTURES / "pi05/three_cameras/expected_small.npy")[-case.rows :]
        previous[:, :6] += np.float32(request["state"][:6]) * case.relative
        np.save(path / "previous.npy", previous)


def function_in(file: Path, name: str) -> Any:
    """One function of another LeRobot release, as it is there; the rest of its module no longer imports."""
    import torch

    tree = ast.parse(file.read_text(encoding="utf-8"))
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == name]
    scope = {"torch": torch, "F": torch.nn.functional}
    exec(compile(tree, file, "exec"), scope)
    return scope[name]


def answer(case: Case, folder: Path, old_source: Path | None) -> Any:
    from pi05_reference import Reference

    # Casting to bfloat16 rounds the frequencies, and casting back leaves them so. The weights lose nothing.
    reference = Reference(folder, "bfloat16" if "bf16_frequencies" in case.robot else "float32")
    reference.policy.float()
    batch = reference.batch(folder)
    if "border" in case.robot:
        if old_source is None:
            raise SystemExit("this group needs --old-source")
        resize = function_in(old_source / "lerobot/policies/pi05/modeling_pi05.py", "resize_with_pad_torch")
        batch |= {key: resize(batch[key], 224, 224) for key in reference.policy.config.image_features if key in batch}
    return reference.actions(folder, batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=CASES)
    parser.add_argument("--old-source", type=Path, help="the src folder of LeRobot 0.4.4, for `settings`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch, answers = Path(temporary), {}
        for model in ("pi05", "pi0"):
            write_checkpoint(scratch / "models" / model, 1, SIZES["small"], model)
        for name, case in CASES[args.group].items():
            write_case(case, scratch / "models" / case.model, scratch / name)
            answers[name] = answer(case, scratch / name, args.old_source)
    np.savez(FIXTURES / f"models/{args.group}.npz", **answers)


if __name__ == "__main__":
    main()
