"""Tiny SmolVLA and X-VLA checkpoints with SYNTHETIC weights, and a request for each.

tests/fixtures/vlas has a folder for each case, with the files that LeRobot saved and a list of its tensors. A case
holds only the files that differ from its family's first. vlas_reference.py remakes them.
"""

import json
import re
import shutil
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arrays import uniform
from synthetic import Tensor, draw_exactly, write_tensors

STORED = Path(__file__).parents[2] / "tests/fixtures/vlas"
CAMERAS = {"observation.images.top": (48, 64), "observation.images.wrist": (90, 70), "observation.images.side": (9, 9)}
PROMPT = "Put the red_block in zone 12, then wait "
CHUNK = 6


class Case(NamedTuple):
    settings: dict[str, Any] = {}  # Of the policy's config, over those of its family's first case.
    backbone: dict[str, dict[str, Any]] = {}  # The same, of its vision_config and text_config.
    steps: dict[str, dict[str, Any]] = {}  # The same, of its processor steps.
    cameras: dict[str, tuple[int, int]] = dict(list(CAMERAS.items())[:2])
    absent: str | None = None  # A camera that the request leaves out.
    widths: tuple[int, int] = (5, 4)  # Of the state and the action.
    noise_width: int = 8
    continued: bool = False
    prompt: str = PROMPT


EXP_CHUNKING = {"prefix_attention_schedule": "EXP", "max_guidance_weight": 4.0, "execution_horizon": 4}
MEAN_STD = {"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MEAN_STD"}
CASES = {
    "smolvla": Case(),
    "smolvla_continued": Case({"rtc_config": {}}, continued=True),
    "smolvla_continued_exp": Case({"rtc_config": EXP_CHUNKING}, continued=True),
    "smolvla_absent_camera": Case({"empty_cameras": 1}, cameras=CAMERAS, absent="observation.images.top"),
    "smolvla_marks": Case({"add_image_special_tokens": True}),
    "smolvla_marks_and_empty_cameras": Case(
        {"add_image_special_tokens": True, "empty_cameras": 2}, cameras=CAMERAS, absent="observation.images.wrist"
    ),
    "smolvla_self_attention": Case({"attention_mode": "self_attn"}),
    "smolvla_cross_attention": Case({"self_attn_every_n_layers": -1}),
    "smolvla_every_third": Case({"self_attn_every_n_layers": 3, "num_vlm_layers": 0}),
    "smolvla_short_expert": Case({"num_vlm_layers": 4, "num_expert_layers": 2, "self_attn_every_n_layers": 4}),
    "smolvla_sampler": Case({"num_steps": 3, "min_period": 0.1, "max_period": 9.0, "expert_width_multiplier": 0.5}),
    "smolvla_padding": Case({"prefix_length": 90, "pad_language_to": "max_length", "n_action_steps": 2}),
    "smolvla_half_size": Case({"resize_imgs_with_padding": (32, 32)}),
    "smolvla_uneven_size": Case({"resize_imgs_with_padding": (100, 100)}),
    "smolvla_aloha": Case(
        {"adapt_to_pi_aloha": True, "max_state_dim": 16, "max_action_dim": 16}, widths=(14, 14), noise_width=16
    ),
    # Its patches, position table and squares are those of SmolVLM2-2.2B.
    "smolvla_other_backbone": Case(
        {"resize_imgs_with_padding": (512, 512)},
        {
            "vision_config": {
                "hidden_size": 24,
                "num_attention_heads": 3,
                "patch_size": 14,
                "image_size": 384,
                "layer_norm_eps": 0.01,
            },
            "text_config": {"head_dim": 16, "num_key_value_heads": 4, "rms_norm_eps": 0.01},
        },
    ),
    "xvla": Case(),
    "xvla_absent_view": Case({"num_image_views": 4}, cameras=CAMERAS, absent="observation.images.top"),
    "xvla_empty_camera": Case({"empty_cameras": 1}),
    "xvla_one_view": Case({"len_soft_prompts": 0, "use_proprio": False}, cameras={"observation.images.top": (48, 64)}),
    "xvla_domains": Case({"use_hetero_proj": True}, steps={"xvla_add_domain_id": {"domain_id": 2}}),
    "xvla_sampler": Case(
        {"num_denoising_steps": 3, "dim_time": 7, "mlp_ratio": 1.5, "normalization_mapping": MEAN_STD}
    ),
    "xvla_left_padding": Case({"tokenizer_padding_side": "left", "tokenizer_max_length": 70}),
    "xvla_unscaled": Case({"resize_imgs_with_padding": None}, cameras=dict.fromkeys(list(CAMERAS)[:2], (30, 52))),
    "xvla_no_statistics": Case(cameras={"observation.image": (48, 64)}, settings={"num_image_views": 2}),
    "xvla_other_backbone": Case(
        backbone={
            "vision_config": {
                "qkv_bias": False,
                "mlp_ratio": 1.5,
                "activation_function": "gelu_new",
                "window_size": 5,
                "patch_size": [4, 2, 5],
                "patch_stride": [4, 2, 1],
                "patch_padding": [0, 0, 2],
                "patch_prenorm": [True, False, True],
            },
            "text_config": {"scale_embedding": True, "activation_function": "silu"},
        }
    ),
    "xvla_long_prompt": Case(prompt=PROMPT * 4),
    "xvla_old_layout": Case(),
    **{
        f"xvla_{mode}": Case({"action_mode": mode, "max_state_dim": 20}, widths=(20, width), noise_width=padded)
        for mode, width, padded in [
            ("ee6d", 10, 20),
            ("joint", 14, 14),
            ("agibot_ee6d", 20, 20),
            ("franka_joint7", 7, 20),
            ("so101_bimanual", 12, 20),
        ]
    },
}


def family_of(name: str) -> str:
    return name.partition("_")[0]


def describe(name: str, shape: tuple[int, ...]) -> Tensor:
    """Every tensor is random, and large enough for every input to matter."""
    if len(shape) == 1:
        return Tensor(name, shape, 0.2, mean=1 if name.endswith("weight") else 0)
    is_table = re.search(r"(?<!patch_)emb|shared|hub|\.fc\.|\.bias\.|image_projection$", name)
    return Tensor(name, shape, 0.2 if is_table else 1 / sqrt(prod(shape[1:])))


def write_checkpoint(folder: Path, name: str) -> Path:
    for source in (family_of(name), name):
        if (STORED / source).exists():
            shutil.copytree(STORED / source, folder, dirs_exist_ok=True)
    shapes = json.loads((folder / "tensors.json").read_bytes())
    (folder / "tensors.json").unlink()
    tensors = [describe(tensor, tuple(shape)) for tensor, shape in shapes.items()]
    write_tensors(folder / "model.safetensors", tensors, draw_exactly, is_float32=True)
    return folder


def request(name: str) -> dict[str, Any]:
    case = CASES[name]
    fields: dict[str, Any] = {
        key: (128 + uniform(key, (*size, 3), 60) + uniform(f"{key} tint", (3,), 12)).astype(np.uint8)
        for key, size in case.cameras.items()
        if key != case.absent
    }
    fields |= {"prompt": case.prompt, "noise": uniform("noise", (CHUNK, case.noise_width), 1)}
    if case.settings.get("use_proprio", True):
        fields["observation.state"] = uniform("state", case.widths[:1], 0.5, 0.5)
    if case.continued:
        fields |= {"previous_actions": uniform("previous", (CHUNK - 1, case.widths[1]), 1), "inference_delay": 1}
    return fields
