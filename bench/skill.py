#!/usr/bin/env python3
"""Train one of LeRobot's policies on a Meta-World task, and measure its success in LeRobot and in tachy's precisions.

It records the task's scripted expert, trains with `lerobot-train`, and plays the same seeds through `lerobot-eval` in
each engine. Everything is seeded and kept in FOLDER, so the same command goes on where an interrupted one stopped.
FOLDER/film/episode.gif shows an episode.

Choose a task on which fp32 succeeds in 40 to 95% of the episodes. It needs `lerobot[training,smolvla,metaworld]==0.7.1`
and tachy's Python package, and downloads the pretrained backbone.

The exit status is 1 if int8 is significantly worse than fp32.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from lerobot.datasets import LeRobotDataset, LeRobotDatasetMetadata
from lerobot.policies import make_policy, make_policy_config, make_pre_post_processors
from safetensors.torch import load_file
from scipy.stats import binomtest

import skill_env
from skill_env import EXECUTED, FPS, JOINTS, SIDE

DATA_SET, FIRST_SEED = "local/skill", 100_000  # The demonstrations' seeds start at 0.
PRECISIONS = ["fp32", "bf16", "int8", "fp8", "nvfp4"]
SHARED = {"chunk_size": 2 * EXECUTED, "n_action_steps": EXECUTED, "push_to_hub": False, "optimizer_fused": True}
SETTINGS: dict[str, dict[str, Any]] = {
    "act": {
        **{"pretrained_backbone_weights": None, "dim_feedforward": 1024, "n_vae_encoder_layers": 1, "dropout": 0.0},
        **{"optimizer_lr": 1e-4, "optimizer_lr_backbone": 3e-5},
    },
    "smolvla": {
        **{"vlm_model_name": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "load_vlm_weights": True},
        **{"num_vlm_layers": 4, "expert_width_multiplier": 0.5, "resize_imgs_with_padding": (SIDE, SIDE)},
        **{"max_action_dim": JOINTS, "optimizer_lr": 1e-3, "scheduler_warmup_steps": 100},
    },
}
DEFAULTS = {
    "act": {"task": "hand-insert-v3", "steps": 1500, "episodes": 300},
    "smolvla": {"task": "button-press-topdown-v3", "steps": 5000, "episodes": 100},
}


def run(*command: object) -> str:
    return subprocess.run([sys.executable, *map(str, command)], stdout=subprocess.PIPE, text=True, check=True).stdout


@contextmanager
def whole(folder: Path) -> Iterator[Path]:
    """Gives a path to write in its place. The folder appears only once that is complete."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    partial.rename(folder)


def demonstrate(out: Path, args: argparse.Namespace) -> None:
    """The arm is jostled as it follows the expert, so that the data shows how to recover. Failures are left out."""
    task = skill_env.Task(args.task, period=1)
    image = {"dtype": "image", "shape": (SIDE, SIDE, 3), "names": ["height", "width", "channel"]}
    features: dict[str, Any] = {"observation.image": image}
    features |= dict.fromkeys(("observation.state", "action"), {"dtype": "float32", "shape": (JOINTS,), "names": None})
    data = LeRobotDataset.create(DATA_SET, FPS, features, out, use_videos=False)
    for seed in range(args.demonstrations):
        (seen, _), random = task.reset(seed=seed), np.random.default_rng(seed)
        frames, succeeded, is_late = [], False, False
        while not succeeded and not is_late:
            action = task.expert_action()
            frames.append(
                {"observation.image": seen["pixels"], "observation.state": seen["agent_pos"], "action": action}
            )
            seen, _, succeeded, is_late, _ = task.step(action + random.normal(0, 0.1, JOINTS).astype(np.float32))
        if succeeded:
            for frame in frames:
                data.add_frame(frame | {"task": task.task_description})
            data.save_episode()
    data.finalize()
    task.close()
    print(f"the expert succeeded in {data.num_episodes} of {args.demonstrations} episodes", file=sys.stderr)


def save_untrained(out: Path, args: argparse.Namespace) -> None:
    torch.manual_seed(args.seed)
    meta = LeRobotDatasetMetadata(DATA_SET, args.folder / "data")
    decay = {"scheduler_decay_steps": args.steps} if args.policy == "smolvla" else {}
    config = make_policy_config(args.policy, device="cpu", **SHARED | SETTINGS[args.policy] | decay)
    policy = make_policy(config, ds_meta=meta)
    if args.policy == "act":
        resnet = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        policy.model.backbone.load_state_dict({name: resnet[name] for name in policy.model.backbone.state_dict()})
    for part in (policy, *make_pre_post_processors(config, dataset_stats=meta.stats)):
        part.save_pretrained(out)


def train(args: argparse.Namespace) -> Path:
    out, trainer = args.folder / "train", Path(__file__).with_name("skill_train.py")
    last = out / "checkpoints/last"
    if not last.exists():
        shutil.rmtree(out, ignore_errors=True)
        data = f"--dataset.repo_id={DATA_SET}", f"--dataset.root={args.folder / 'data'}"
        policy = f"--policy.path={args.folder / 'untrained'}", f"--policy.device={args.device}"
        sizes = f"--steps={args.steps}", f"--batch_size={args.batch}", f"--save_freq={max(args.steps // 5, 1)}"
        others = f"--seed={args.seed}", f"--num_workers={args.workers}", "--trackio.enable=false"
        run(trainer, *data, *policy, *sizes, *others, "--accelerator.mixed_precision=bf16", f"--output_dir={out}")
    elif int(last.resolve().name) < args.steps:
        run(trainer, f"--config_path={last / 'pretrained_model/train_config.json'}", "--resume=true")
    return Path(last / "pretrained_model")


def evaluate(engine: str, model: Path, first: int, count: int, out: Path, args: argparse.Namespace, *more: str) -> None:
    """One run of `lerobot-eval`."""
    policy = [f"--policy.path={model}"]
    if engine != "LeRobot":
        policy = ["--policy.discover_packages_path=tachy.lerobot", "--policy.type=tachy", f"--policy.model={model}"]
        policy += [f"--policy.precision={engine}", f"--policy.runs_on={args.device}"]
    episodes = f"--eval.n_episodes={count}", "--eval.batch_size=1", f"--seed={FIRST_SEED + first}"
    task = "--env.type=skill", f"--env.task={args.task}", "--eval.use_async_envs=false"
    run(skill_env.__file__, *task, *episodes, *policy, f"--policy.device={args.device}", f"--output_dir={out}", *more)


def play(engine: str, model: Path, args: argparse.Namespace) -> list[bool]:
    """Whether each seed's episode succeeded."""
    successes = []
    for first in range(0, args.episodes, args.block):
        count = min(args.block, args.episodes - first)
        if not (out := args.folder / f"{engine} {first}+{count}").exists():
            with whole(out) as partial:
                evaluate(engine, model, first, count, partial, args)
        successes += json.loads((out / "eval_info.json").read_bytes())["per_task"][0]["metrics"]["successes"]
    return successes


def film(successes: list[bool], model: Path, args: argparse.Namespace) -> None:
    """Saves the first episode that succeeded in int8."""
    if any(successes) and not (out := args.folder / "film").exists():
        with whole(out) as partial:
            partial.mkdir()
            evaluate("int8", model, successes.index(True), 1, partial, args, f"--env.film={partial / 'episode.gif'}")


def check(precision: str, model: Path, args: argparse.Namespace) -> float:
    if not (out := args.folder / f"{precision} check").exists():
        with whole(out) as partial:
            partial.mkdir()
            flags = (
                f"--precision={precision}",
                f"--device={args.device}",
                f"--samples={args.samples}",
                "--max-error=1e9",
            )
            data = f"--data={args.folder / 'data'}", f"--out={partial / 'report.html'}", "--probes=0", "--json"
            (partial / "report.json").write_text(run("-m", "tachy", "check", model, *data, *flags), encoding="utf-8")
    return float(json.loads((out / "report.json").read_bytes())["error"])


def compare(successes: list[bool], in_fp32: list[bool]) -> tuple[int, int, float]:
    """The episodes that only fp32 won, those that only it lost, and McNemar's exact one-sided p of being worse."""
    pairs = list(zip(successes, in_fp32, strict=True))
    lost, won = pairs.count((False, True)), pairs.count((True, False))
    return lost, won, binomtest(lost, lost + won, alternative="greater").pvalue if lost + won else 1.0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", choices=SETTINGS)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--task", help="of Meta-World")
    parser.add_argument("--demonstrations", type=int, default=100)
    parser.add_argument("--steps", type=int, help="of training")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0, help="of training")
    parser.add_argument("--workers", type=int, default=0, help="of training's data loader")
    parser.add_argument("--episodes", type=int, help="in each engine")
    parser.add_argument("--block", type=int, default=150, help="the most episodes that an interruption loses")
    parser.add_argument("--samples", type=int, default=200, help="of `tachy check`")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.set_defaults(**DEFAULTS[parser.parse_args().policy])
    args = parser.parse_args()
    recipe = {key: vars(args)[key] for key in ("policy", "task", "demonstrations", "steps", "batch", "seed", "samples")}
    file = args.folder / "recipe.json"
    if file.exists() and json.loads(file.read_bytes()) != recipe:
        parser.error(f"{args.folder} holds a run of {file.read_text(encoding='utf-8')}; name another folder")
    args.folder.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(recipe), encoding="utf-8")
    return args


def main() -> int:
    args = parse_arguments()
    for name, write in (("data", demonstrate), ("untrained", save_untrained)):
        if not (args.folder / name).exists():
            with whole(args.folder / name) as partial:
                write(partial, args)
    model = train(args)
    results = {engine: play(engine, model, args) for engine in ["LeRobot", *PRECISIONS]}
    errors = {precision: f"{check(precision, model, args):.2g}" for precision in PRECISIONS[1:]}
    film(results["int8"], model, args)

    print("| Engine | Success | 95% interval | Lost, won against fp32 | p of being worse | `tachy check` |")
    print("|---|--:|--:|--:|--:|--:|")
    for engine, successes in results.items():
        low, high = binomtest(sum(successes), len(successes)).proportion_ci(method="wilson")
        lost, won, p = compare(successes, results["fp32"])
        share = f"{sum(successes)} of {len(successes)}"
        print(f"| {engine} | {share} | {low:.0%} to {high:.0%} | {lost}, {won} | {p:.2g} | {errors.get(engine, '')} |")
    return int(compare(results["int8"], results["fp32"])[2] < 0.05)


if __name__ == "__main__":
    sys.exit(main())
