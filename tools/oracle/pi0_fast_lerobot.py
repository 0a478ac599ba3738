#!/usr/bin/env python3
"""Remake tests/fixtures/pi0_fast/lerobot with LeRobot's own π0-FAST. Needs lerobot[pi]==0.7.1 and sentencepiece.

Each case is built, saved, and loaded again by LeRobot, and runs in float32. The weights, statistics and tokenizers are
synthetic. Only the model's sizes and the class of the action tokenizer are replaced.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.pi0_fast import modeling_pi0_fast as modeling
from lerobot.policies.utils import prepare_observation_for_inference
from transformers import AutoTokenizer

import pi0_fast_cases as cases
from arrays import uniform
from fast_processor import save_processor, stand_in_for_lerobot
from pi05_checkpoint import TEMPLATE
from pi05_edit import read_tensors

OUT = cases.FIXTURES / "lerobot"
SIDE = 56
VISION = {"hidden_size": 72, "intermediate_size": 80, "num_hidden_layers": 1, "num_attention_heads": 1}


def shrink() -> None:
    paligemma = modeling.PaliGemmaForConditionalGenerationWithPiGemma

    def small_paligemma(config: Any) -> Any:
        config.vision_config.update(VISION | {"projection_dim": config.text_config.hidden_size, "image_size": SIDE})
        config.text_config.vocab_size = cases.VOCABULARY
        return paligemma(config=config)

    modeling.get_gemma_config = lambda _: modeling.GemmaConfig(128, 2, 128, num_heads=8, num_kv_heads=1, head_dim=64)
    modeling.PaliGemmaForConditionalGenerationWithPiGemma = small_paligemma


def write_text_tokenizer(size: int) -> None:
    """Paths are relative, since transformers and LeRobot record them."""
    Path("pieces").mkdir()
    shutil.copy(TEMPLATE / "tokenizer_config.json", "pieces")
    Path("pieces/tokenizer.model").write_bytes(cases.tokenizer_model(size))
    AutoTokenizer.from_pretrained("pieces").save_pretrained("paligemma")


def write_tokenizers() -> None:
    write_text_tokenizer(cases.VOCABULARY)
    save_processor(Path("fast"), cases.action_pieces(8 * 3), cases.SCALE, cases.MIN_TOKEN)


def configure(case: cases.Case) -> Any:
    settings: dict[str, Any] = {"chunk_size": 8, "n_action_steps": 8, "image_resolution": (SIDE, SIDE), **case.settings}
    if modes := settings.get("normalization_mapping"):
        settings["normalization_mapping"] = {kind: NormalizationMode(mode) for kind, mode in modes.items()}
    settings["dtype"] = getattr(torch, settings.get("dtype", "float32"))
    cameras = {
        f"observation.images.{key}": PolicyFeature(FeatureType.VISUAL, (3, *size)) for key, size in case.cameras.items()
    }
    return modeling.PI0FastConfig(
        input_features=cameras | {"observation.state": PolicyFeature(FeatureType.STATE, (3,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (3,))},
        text_tokenizer_name="paligemma",
        action_tokenizer_name="fast",
        device="cpu",
        **settings,
    )


def statistics(key: str) -> dict[str, torch.Tensor]:
    centres = {"mean": 0, "std": 0.8, "min": -2, "max": 2, "q01": -1, "q99": 1}
    return {name: torch.from_numpy(uniform(key + name, (3,), 0.1, centre)) for name, centre in centres.items()}


def save(name: str) -> dict[str, list[int]]:
    case = cases.CASES[name]
    config = configure(case)
    policy = modeling.PI0FastPolicy(config)
    shapes = {key: list(value.shape) for key, value in policy.state_dict().items()}
    weights = cases.lerobot_weights(shapes, cases.stages(cases.BOS, case.skipped))
    policy.load_state_dict({key: torch.from_numpy(value) for key, value in weights.items()})
    stats = {key: statistics(key) for key in ("observation.state", "action")}
    for part in (policy, *make_pre_post_processors(config, dataset_stats=stats)):
        part.save_pretrained(name)
    if config.dtype == torch.float32:
        saved = read_tensors(Path(name, "model.safetensors"))
        assert saved.keys() == weights.keys() and all(np.array_equal(saved[key], weights[key]) for key in saved)
    for file in Path(name).iterdir():
        if file.is_dir():
            shutil.copytree(file, OUT / "shared" / file.name, dirs_exist_ok=True)
        elif file.name != "model.safetensors":
            (OUT / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, OUT / name)
    return shapes


def answer(name: str) -> dict[str, Any]:
    """The actions of each request, and the first's logits of the tokens that a reply may hold."""
    policy = modeling.PI0FastPolicy.from_pretrained(name).float()  # Rotary frequencies that were rounded stay so.
    before, after = make_pre_post_processors(policy.config, name)
    logits: list[torch.Tensor] = []
    head = policy.model.paligemma_with_expert.paligemma.lm_head
    head.register_forward_hook(lambda _module, _inputs, output: logits.append(output[0, -1]))
    actions = []
    for index in range(len(cases.PROMPTS)):
        given = cases.observation(name, index)
        task = given.pop("task")
        batch = before(prepare_observation_for_inference(given, torch.device("cpu"), task))
        actions.append(after(policy.predict_action_chunk(batch))[0].numpy())
    assert all(not np.allclose(actions[0], other) for other in actions[1:])
    order = cases.stages(cases.BOS, cases.CASES[name].skipped)[1:-1]
    steps = min(len(order), policy.config.max_decoding_steps)
    first = torch.stack(logits[:steps]).numpy()
    assert all(row.argmax() in stage for row, stage in zip(first, order, strict=False))
    return {f"{name} actions": np.stack(actions), f"{name} logits": first[:, sorted(sum(order, []))]}


def main() -> None:
    shrink()
    stand_in_for_lerobot()
    shutil.rmtree(OUT, ignore_errors=True)
    answers: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_tokenizers()
        for name in cases.CASES:
            shapes = save(name)
            answers |= answer(name)
    np.savez(OUT / "answers.npz", **answers)
    (OUT / "shapes.json").write_text(json.dumps(shapes) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
