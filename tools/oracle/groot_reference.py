#!/usr/bin/env python3
"""Regenerates tests/fixtures/groot with LeRobot. Needs lerobot[groot]==0.7.1."""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import make_pre_post_processors
from lerobot.policies.groot import processor_groot
from lerobot.policies.groot.configuration_groot import GrootConfig
from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config
from lerobot.policies.groot.modeling_groot import GrootPolicy
from safetensors.torch import load_file
from transformers import Qwen2Tokenizer, Qwen2VLImageProcessor, Qwen3VLConfig, Qwen3VLVideoProcessor

import groot_cases as cases
from arrays import Floats
from groot_cases import FIXTURES, Case

SPECIALS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
# It writes a user's turn as Qwen3-VL's does.
TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def save_backbone(folder: Path) -> None:
    """What the hub holds of Cosmos-Reason2-2B, apart from its weights."""
    words = ["user", "put the red block in the bowl", "open the drawer and"]
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(words, 290, new_special_tokens=SPECIALS)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    pixels = {"shortest_edge": 64 * 64, "longest_edge": 256 * 352}
    colours = {"image_mean": [0.5, 0.4, 0.45], "image_std": [0.5, 0.6, 0.4]}
    Qwen2VLImageProcessor(patch_size=16, size=pixels, **colours).save_pretrained(folder)
    Qwen3VLVideoProcessor().save_pretrained(folder)
    start, end, image, video = tokenizer.convert_tokens_to_ids(SPECIALS[2:])
    rope = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [3, 3, 2], "mrope_interleaved": True}
    text: dict[str, Any] = {
        "hidden_size": 80,
        "intermediate_size": 96,
        "num_hidden_layers": 4,
        "vocab_size": 320,
        "head_dim": 16,
    }
    text |= {"num_attention_heads": 6, "num_key_value_heads": 2, "rms_norm_eps": 1e-3, "rope_parameters": rope}
    vision: dict[str, Any] = {
        "depth": 4,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_heads": 2,
        "out_hidden_size": 80,
    }
    vision |= {"num_position_embeddings": 49, "deepstack_visual_indexes": [0, 2]}
    Qwen3VLConfig(
        text_config=text,
        vision_config=vision,
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
        tie_word_embeddings=True,
    ).save_pretrained(folder)


def shapes_in(folder: Path) -> dict[str, list[int]]:
    stored = {name: tensor for file in folder.glob("model*.safetensors") for name, tensor in load_file(file).items()}
    return {name: list(stored[name].shape) for name in sorted(stored)}


def list_tensors(listing: str, shapes: dict[str, list[int]]) -> None:
    file = FIXTURES / "tensors.json"
    listings = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    assert listings.setdefault(listing, shapes) == shapes
    file.write_text(json.dumps(listings, separators=(",", ":")).replace('],"', '],\n"') + "\n", encoding="utf-8")


def widths(case: Case) -> tuple[int, int]:
    return sum(case.robot.state.values()), sum(group.width for group in case.robot.action.values())


def policy_config(case: Case, base: str) -> GrootConfig:
    state, action = widths(case)
    camera = PolicyFeature(FeatureType.VISUAL, (3, *case.frame[::-1]))
    inputs = {f"observation.images.{name}": camera for name in case.robot.cameras}
    sizes = {
        key: value for key, value in cases.model_config(case).items() if key in ("max_state_dim", "max_action_dim")
    }
    return GrootConfig(
        base_model_path=base,
        embodiment_tag=case.tag,
        input_features=inputs | {"observation.state": PolicyFeature(FeatureType.STATE, (state,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (action,))},
        device="cpu",
        use_bf16=False,
        **sizes | (case.lerobot or {}),
    )


def save_as_lerobot(name: str, case: Case) -> None:
    """As lerobot-train does, with the statistics of a made-up data set."""
    cases.write_backbone(Path(), case)
    cases.write_nvidias(Path("base"), case)
    config = policy_config(case, "./base")
    groups = cases.group_statistics(case.robot)
    joined = {
        feature: {
            key: torch.cat([torch.tensor(group[key]) for group in groups[kind].values()])
            for key in cases.statistics("", 1)
        }
        for feature, kind in (("observation.state", "state"), ("action", "action"))
    }
    names = [f"{group}_{i}" for group, each in case.robot.action.items() for i in range(each.width)]
    features = {key: {"dtype": "video"} for key in config.image_features} | {"action": {"names": names}}
    meta = SimpleNamespace(stats=joined, features=features)
    changes = {key: torch.tensor(rows) for key, rows in cases.statistics("changes", 40, widths(case)[1]).items()}
    statistics = joined | {"action": changes} if config.use_relative_actions else joined
    for part in (GrootPolicy(config), *processor_groot.make_groot_pre_post_processors(config, statistics, meta)):
        part.save_pretrained("saved")
    list_tensors(f"lerobot {case.architecture}", shapes_in(Path("saved")))
    saved = load_file("saved/model.safetensors")
    for tensor in cases.tensors(f"lerobot {case.architecture}"):
        assert np.array_equal(saved[tensor.name].numpy(), cases.draw(tensor, True).reshape(tensor.shape))
    shutil.copytree("saved", FIXTURES / name, ignore=shutil.ignore_patterns("model.safetensors"))


def answers(name: str, case: Case) -> dict[str, Floats]:
    cases.write_checkpoint(Path(), name)
    policy = GrootPolicy.from_pretrained(".", config=policy_config(case, ".") if case.lerobot is None else None)
    before, after = make_pre_post_processors(policy.config, pretrained_path=".")
    # LeRobot trains with one frame of each camera, whatever its base model had.
    ages = case.robot.ages if case.lerobot is None else (0,)
    observation: dict[str, Any] = {"observation.state": torch.tensor(cases.state(case))[None], "task": [case.prompt]}
    for camera in case.robot.cameras:
        frames = torch.tensor(np.stack([cases.frame(case, camera, age) for age in ages]))
        observation[f"observation.images.{camera}"] = frames.permute(0, 3, 1, 2)[None] / 255
    noise = torch.tensor(cases.noise(case))[None]
    first = after(policy.predict_action_chunk(before(dict(observation)), noise=noise))[0]
    if not case.continued:
        return {name: first.numpy()}
    # The leftovers are normalised as training normalises actions, which makes relative ones relative to this state.
    rows, delay = case.continued
    previous = first[-rows:]
    if case.processor is not None and not (cases.PROCESSOR | case.processor)["use_relative_action"]:
        leftovers = policy.predict_action_chunk(before(dict(observation)), noise=noise)[:, -rows:].clamp(-1, 1)
        leftovers[..., 2] = 0
    else:
        leftovers = before(observation | {"action": previous[None].clone()})["action"][:, :rows]
    chunk = policy.predict_action_chunk(
        before(dict(observation)), noise=noise, prev_chunk_left_over=leftovers, inference_delay=delay
    )
    return {name: after(chunk)[0].numpy(), f"{name} previous": previous.numpy()}


def main() -> None:
    processor_groot.GROOT_N1_7_BACKBONE_MODEL = "backbone"
    for old in FIXTURES.iterdir() if FIXTURES.exists() else []:
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    save_backbone(FIXTURES / "backbone")
    for architecture in cases.ARCHITECTURES:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            cases.write_backbone(Path(), Case())
            config = GR00TN17Config(**cases.model_config(Case(architecture=architecture)))
            GR00TN17(config, load_backbone_weights=False).save_pretrained("saved", max_shard_size="2MB")
            list_tensors(architecture, shapes_in(Path("saved")))
    expected: dict[str, Any] = {}
    for name, case in cases.CASES.items():
        if case.lerobot is not None:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                save_as_lerobot(name, case)
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            expected |= answers(name, case)
    np.savez_compressed(FIXTURES / "expected.npz", **expected)


if __name__ == "__main__":
    main()
