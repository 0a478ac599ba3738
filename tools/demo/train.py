#!/usr/bin/env python3
"""Trains the demo policy from nothing, with LeRobot's own π0.5 and loss, on the scripted expert's demonstrations.

    cmake --build build --target demonstrations && tools/demo/train.py share/tachy/demo

Needs Python 3.12, lerobot[pi]==0.6.1, sentencepiece and protobuf. Uses a GPU if there is one.
"""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.pi05 import PI05Config, make_pi05_pre_post_processors
from transformers import AutoTokenizer

from instructions import phrase, write_tokenizer
from muon import Muon

sys.path.insert(0, str(Path(__file__).parents[1] / "oracle"))

from pi05_checkpoint import Size, Stack, all_tensors  # noqa: E402
from pi05_reference import make_empty  # noqa: E402

CAMERA, PIXELS, CHUNK, HEAD_DIM = "observation.images.top", 56, 8, 32
SAMPLE = np.dtype(
    [
        ("image", "u1", (PIXELS, PIXELS, 3)),
        ("block", "S8"),
        ("zone", "S8"),
        ("state", "f4", 3),
        ("action", "f4", (CHUNK, 3)),
    ]
)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LONGEST_PROMPT = 30  # In tokens, as padding only costs time. The rare batch with a longer one is left out.


def demonstrations(program: Path, seed: int, batch: int) -> Iterator[dict[str, Any]]:
    """Batches as a LeRobot data set gives them. No sample comes twice."""
    dice = random.Random(seed)
    with subprocess.Popen([program, str(seed)], stdout=subprocess.PIPE) as expert:
        while expert.stdout and (samples := np.frombuffer(expert.stdout.read(batch * SAMPLE.itemsize), SAMPLE)).size:
            yield {
                CAMERA: torch.tensor(samples["image"]).permute(0, 3, 1, 2) / 255,
                "observation.state": torch.tensor(samples["state"]),
                "action": torch.tensor(samples["action"]),
                "task": [phrase(sample["block"].decode(), sample["zone"].decode(), dice) for sample in samples],
            }


class Prepared(torch.utils.data.IterableDataset):
    """LeRobot's processors take longer than a GPU's step, so worker processes take the batches in turn."""

    def __init__(self, batches: Iterator[dict[str, Any]], preprocess: Callable[[Any], dict[str, Any]]) -> None:
        self.batches, self.preprocess = batches, preprocess

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        worker = torch.utils.data.get_worker_info()
        for batch in map(self.preprocess, islice(self.batches, worker.id, None, worker.num_workers)):
            if not batch["observation.language.attention_mask"][:, LONGEST_PROMPT:].any():
                batch |= {key: value[:, :LONGEST_PROMPT] for key, value in batch.items() if ".language." in key}
                yield {key: value for key, value in batch.items() if isinstance(value, torch.Tensor)}


def configure() -> PI05Config:
    return PI05Config(
        input_features={
            CAMERA: PolicyFeature(FeatureType.VISUAL, (3, PIXELS, PIXELS)),
            "observation.state": PolicyFeature(FeatureType.STATE, (3,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (3,))},
        image_resolution=(PIXELS, PIXELS),
        chunk_size=CHUNK,
        n_action_steps=4,
        max_action_dim=3,
        tokenizer_max_length=64,
        # Ten Euler steps visit no time below 0.1, and late times teach little, as the answer shows through the noise.
        time_sampling_offset=0.1,
        time_sampling_scale=0.9,
        time_sampling_beta_alpha=2.5,
        min_period=0.2,
        device="cpu",
        push_to_hub=False,
    )


def make_policy(config: PI05Config, vocabulary: int) -> Any:
    size = Size(Stack(144, 288, 2), Stack(128, 256, 3), Stack(128, 256, 3), vocabulary)
    shapes = {tensor.name: tensor.shape for tensor in all_tensors(size)}
    shapes |= {
        "model.action_in_proj.weight": (size.expert.width, 3),
        "model.action_out_proj.weight": (3, size.expert.width),
    }
    shapes |= {
        name: (HEAD_DIM, shape[1]) for name, shape in shapes.items() if "expert.model" in name and "k_proj" in name
    }
    policy = make_empty(config, shapes)
    for name, empty in list(policy.named_parameters(remove_duplicate=False)):
        owner, _, leaf = name.rpartition(".")
        setattr(policy.get_submodule(owner), leaf, torch.nn.Parameter(initial(name, empty.shape)))
    vlm = policy.model.paligemma_with_expert.paligemma
    vlm.lm_head.weight = vlm.model.language_model.embed_tokens.weight
    return policy.to(DEVICE)


def initial(name: str, shape: torch.Size) -> torch.Tensor:
    """The libraries' own initial weights are sized for models 16 times as wide."""
    if len(shape) > 1:
        quiet = any(part in name for part in ("o_proj", "out_proj", "down_proj", "fc2", "dense"))
        gain = 6 if "position_embedding" in name else 0.3 if quiet else 1
        return torch.randn(shape) * gain / shape[1:].numel() ** 0.5
    values = torch.zeros(shape)
    if name.endswith("dense.bias"):
        values[2 * len(values) // 3 :] = 1  # The gates.
    return values + ("vision_tower" in name and name.endswith("weight"))  # Gemma's norms add their own 1.


def train(policy: Any, batches: Prepared, steps: int) -> None:
    named = dict(policy.named_parameters())
    hidden = {name for name, value in named.items() if value.ndim == 2 and ("layers" in name or "projector" in name)}
    optimizers = [
        Muon([named[name] for name in sorted(hidden)], 3e-3, 0.03),
        torch.optim.AdamW([named[name] for name in sorted(named.keys() - hidden)], 2e-3, (0.9, 0.98), weight_decay=0),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 100, 1, 2 - 2 * step / steps))
        for optimizer in optimizers
    ]
    policy.model.forward = torch.compile(policy.model.forward, dynamic=False, mode="reduce-overhead")
    loader = torch.utils.data.DataLoader(batches, None, num_workers=3, multiprocessing_context="fork")
    begin, losses = time.perf_counter(), []
    for step, batch in zip(range(1, steps + 1), loader, strict=False):
        policy.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        loss, report = policy({key: value.to(DEVICE) for key, value in batch.items()})
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        for part in (*optimizers, *schedules):
            part.step()
        losses.append(report["loss_per_dim"])
        if step % 50 == 0:
            print(
                f"step {step}, {time.perf_counter() - begin:.0f} s: loss {np.mean(losses[-50:], 0).round(4)}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--demonstrations", type=Path, default=Path("build/demonstrations"), help="the program")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=9000)
    parser.add_argument("--batch", type=int, default=64)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    args.folder.mkdir(parents=True, exist_ok=True)
    vocabulary = write_tokenizer(args.folder, next(demonstrations(args.demonstrations, args.seed, 2000))["task"])
    config = configure()
    unit = {"q01": torch.zeros(3), "q99": torch.ones(3)}
    with mock.patch.object(AutoTokenizer, "from_pretrained", return_value=AutoTokenizer.from_pretrained(args.folder)):
        preprocess, postprocess = make_pi05_pre_post_processors(config, {"observation.state": unit, "action": unit})
    policy = make_policy(config, vocabulary)

    train(policy, Prepared(demonstrations(args.demonstrations, args.seed, args.batch), preprocess), args.steps)

    for part in (policy.to("cpu", torch.bfloat16), preprocess, postprocess):
        part.save_pretrained(args.folder)


if __name__ == "__main__":
    main()
