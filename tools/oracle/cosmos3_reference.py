#!/usr/bin/env python3
"""Remakes tests/fixtures/cosmos3: diffusers' answers to cosmos3_cases.py. Needs torch and diffusers 0.43."""

import json
import tempfile
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from diffusers import (
    AutoencoderKLWan,
    Cosmos3OmniPipeline,
    Cosmos3OmniTransformer,
    CosmosActionCondition,
    UniPCMultistepScheduler,
)
from PIL import Image

from arrays import Floats
from cosmos3_cases import CASES, DOMAIN_CASES, FIXTURES, Case, relative_error
from cosmos3_checkpoint import ACTION_WIDTH, write_checkpoint

STEPS = 30


class Answer(NamedTuple):
    actions: Floats
    latents: Floats
    tokens: list[int]


def load(folder: Path, dtype: Any = torch.float32, device: str = "cpu") -> Any:
    parts = {}
    for name, kind in (("transformer", Cosmos3OmniTransformer), ("vae", AutoencoderKLWan)):
        parts[name], loading = kind.from_pretrained(
            folder / name, torch_dtype=dtype, device_map=device, output_loading_info=True
        )
        if any(loading.values()):
            raise ValueError(f"{folder / name} does not hold exactly the model's tensors: {loading}")
    scheduler = UniPCMultistepScheduler.from_pretrained(folder / "scheduler", flow_shift=10.0)
    pipeline = Cosmos3OmniPipeline.from_pretrained(folder, scheduler=scheduler, **parts)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def run(pipeline: Any, case: Case, frames: list[Image.Image] | None = None) -> Answer:
    """diffusers has no step caching, so on a step that is not computed its transformer gives its last result."""
    forward, steps = pipeline.transformer.forward, count()
    last: dict[str, Any] = {}

    def forward_or_repeat(**inputs: Any) -> Any:
        if next(steps) in (case.compute_steps or range(STEPS)):
            last.update(inputs, result=forward(**inputs))
        return last["result"]

    condition = CosmosActionCondition(
        mode="inverse_dynamics",
        chunk_size=case.chunk,
        domain_name=case.domain,
        resolution_tier=case.resolution,
        video=frames or [Image.fromarray(frame) for frame in case.frames()],
        view_point=case.viewpoint,
    )
    noise = torch.zeros(case.chunk, ACTION_WIDTH)
    noise[:, : condition.raw_action_dim] = torch.from_numpy(case.noise())
    with mock.patch.object(pipeline.transformer, "forward", forward_or_repeat):
        output = pipeline(
            case.prompt,
            action=condition,
            action_latents=noise,
            fps=case.fps,
            num_inference_steps=STEPS,
            guidance_scale=1.0,
            output_type="latent",
        )
    return Answer(output.action[0].numpy(), output.video[0].cpu().numpy(), last["input_ids"].tolist())


def check_sensitivity(pipeline: Any, case: Case, actions: Floats) -> None:
    """The fixtures prove little unless each input moves the actions."""
    changes = {
        "video": case._replace(seed=1),
        "last frame": case._replace(length=case.length - 1),
        "prompt": case._replace(prompt=case.prompt.replace("left", "back")),
        "fps": case._replace(fps=12),
        "domain": case._replace(domain="camera_pose"),
    }
    for name, changed in changes.items():
        moved = relative_error(run(pipeline, changed).actions, actions)
        print(f"Another {name} moves the actions by {moved:.3f}")
        if moved < 0.01:
            raise ValueError(f"the checkpoint is too deaf to the {name}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pipeline = load(write_checkpoint(Path(folder)))
    answers = {name: run(pipeline, case) for name, case in (CASES | DOMAIN_CASES).items()}
    check_sensitivity(pipeline, CASES["canvas"], answers["canvas"].actions)
    FIXTURES.mkdir(exist_ok=True)
    actions = {name: answer.actions for name, answer in answers.items()}
    np.savez(FIXTURES / "answers.npz", allow_pickle=False, latents=answers["canvas"].latents, **actions)
    captions = {}
    for name in CASES:
        tokens = answers[name].tokens
        text = pipeline.text_tokenizer.decode(tokens).split("<|im_start|>user\n")[1].split("<|im_end|>")[0]
        captions[name] = {"text": text, "tokens": tokens}
    (FIXTURES / "captions.json").write_text(json.dumps(captions) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
