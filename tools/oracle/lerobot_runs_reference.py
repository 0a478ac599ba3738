#!/usr/bin/env python3
"""Remake tests/fixtures/lerobot/runs with `lerobot-train`, and runs.npz with LeRobot's own loader, in float32.

It also remakes template_0.7. It needs lerobot[pi,training,peft]==0.7.1, sentencepiece and protobuf. The data, the base
models and the tokenizer are synthetic. Only adapters learn anything, so that the other runs can share their weights.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.factory import make_policy, make_policy_config, make_pre_post_processors
from lerobot.scripts import lerobot_train
from safetensors.torch import load_file
from transformers import AutoTokenizer

from lerobot_runs import CASE, RUNS, SHAPES, STEP, STORED, write_shape
from lerobot_small import shrink
from pi05_checkpoint import TEMPLATE, TEMPLATE_0_7
from pi05_edit import PREPROCESSOR
from pi05_reference import read_observation

JOINTS = ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]
TOKENIZER = "paligemma"  # A folder, in place of the gated model on the hub.


def write_tokenizer() -> None:
    """As on the hub, it has a tokenizer.json. Paths are relative, since transformers and LeRobot record them."""
    shutil.copytree(TEMPLATE, "pieces", ignore=shutil.ignore_patterns("config.json"))
    AutoTokenizer.from_pretrained("pieces").save_pretrained(TOKENIZER)


def write_template() -> None:
    config = PreTrainedConfig.from_pretrained(TEMPLATE)
    overrides = {"tokenizer_processor": {"tokenizer_name": TOKENIZER}, "device_processor": {"device": "cpu"}}
    preprocessor, _ = make_pre_post_processors(config, TEMPLATE, preprocessor_overrides=overrides)
    shutil.rmtree(TEMPLATE_0_7, ignore_errors=True)
    preprocessor.save_pretrained(TEMPLATE_0_7, config_filename=PREPROCESSOR)
    for statistics in TEMPLATE_0_7.glob("*.safetensors"):
        statistics.unlink()  # They are the other template's.
    config.pretrained_path = None
    config.save_pretrained(TEMPLATE_0_7)


def write_dataset() -> Any:
    case = json.loads((CASE / "case.json").read_text(encoding="utf-8"))
    features: dict[str, Any] = {
        "observation.state": {"dtype": "float32", "shape": (8,), "names": [*JOINTS, "force"]},
        "action": {"dtype": "float32", "shape": (7,), "names": JOINTS},
    }
    for key in case["images"]:
        features[key] = {"dtype": "image", "shape": (12, 16, 3), "names": ["height", "width", "channels"]}
    data, random = LeRobotDataset.create("lab/arm", 30, root="dataset", features=features), np.random.default_rng(0)
    path = (case["state"] + np.sin(np.arange(61)[:, None] / 8 + np.arange(8))).astype(np.float32)
    for now in range(60):
        frames = {key: random.integers(256, size=(12, 16, 3), dtype=np.uint8) for key in case["images"]}
        data.add_frame(frames | {"observation.state": path[now], "action": path[now + 1, :7], "task": case["prompt"]})
    data.save_episode()
    data.finalize()
    return LeRobotDataset("lab/arm", root="dataset").meta


def write_base(model: str, meta: Any) -> Path:
    """Its weights are large enough for every input to matter, and exact in bfloat16."""
    torch.manual_seed(0)
    config = make_policy_config(model, device="cpu", push_to_hub=False, text_tokenizer_name=TOKENIZER)
    policy, folder = make_policy(config, ds_meta=meta), Path(f"{model}_base")
    for parameter in policy.parameters():
        noise = torch.randn_like(parameter)
        values = noise / parameter[0].numel() ** 0.5 if parameter.ndim > 1 else parameter + noise / 10
        parameter.data = values.detach().bfloat16().float()
    for part in (policy, *make_pre_post_processors(config, dataset_stats=meta.stats)):
        part.save_pretrained(folder)
    return folder


def saved_by(name: str) -> Path:
    return Path(name, STEP, "pretrained_model")


def train(name: str, meta: Any) -> None:
    flags, parent, model = RUNS[name]
    start = saved_by(parent) if parent else write_base(model, meta)
    sys.argv = ["lerobot-train", f"--policy.type={model}", f"--policy.pretrained_path={start}", f"--output_dir={name}"]
    sys.argv += ["--dataset.repo_id=lab/arm", "--dataset.root=dataset", "--steps=2", "--batch_size=1"]
    sys.argv += ["--num_workers=0", "--policy.device=cpu", "--policy.push_to_hub=false", "--trackio.enable=false"]
    sys.argv += ["--policy.optimizer_lr=1e-30", "--policy.scheduler_decay_lr=1e-30", *flags]
    lerobot_train.main()


def same_weights(first: Path, second: Path) -> bool:
    ours, theirs = load_file(first), load_file(second)
    return all(torch.equal(ours[name].float(), theirs[name].float()) for name in ours | theirs)


def store(name: str) -> None:
    saved, parent = saved_by(name), RUNS[name].parent
    shutil.copytree(saved, STORED / name, ignore=shutil.ignore_patterns("README.md"))
    if parent is None:
        return
    for file in [file for file in (STORED / name).rglob("*") if file.is_file()]:
        inherited = saved_by(parent) / file.relative_to(STORED / name)
        if file.name == "model.safetensors" and not same_weights(file, inherited):
            raise RuntimeError(f"training changed the weights of {name}")
        is_record = file.name == "train_config.json" and not (saved / "adapter_config.json").exists()
        is_same = inherited.exists() and inherited.read_bytes() == file.read_bytes()
        if is_record or is_same or file.name == "model.safetensors":
            file.unlink()


def answer(folder: Path, meta: Any) -> Any:
    """Casting a bfloat16 policy up leaves its rotary frequencies as training rounded them."""
    config = PreTrainedConfig.from_pretrained(folder)
    preprocess, postprocess = make_pre_post_processors(config, folder)
    policy = make_policy(config, ds_meta=meta).float().eval()
    noise = torch.from_numpy(np.load(CASE / "noise.npy"))[None]
    with torch.no_grad():
        return postprocess(policy.predict_action_chunk(preprocess(read_observation(CASE)), noise=noise))[0].numpy()


def main() -> None:
    shrink()
    shutil.rmtree(STORED, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_tokenizer()
        write_template()
        meta, actions = write_dataset(), {}
        for name in RUNS:
            train(name, meta)
            store(name)
            actions[name] = answer(saved_by(name), meta)
        for name in SHAPES:
            actions[name] = answer(write_shape(name, Path("shapes", name)).path, meta)
    np.savez(STORED.with_suffix(".npz"), **actions)


if __name__ == "__main__":
    main()
