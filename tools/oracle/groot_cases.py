"""Tiny SYNTHETIC checkpoints of GR00T N1.7, in NVIDIA's layout and in LeRobot's, with a request for each.

Needs only NumPy. groot_reference.py stores what this cannot make: LeRobot's own files, tensor lists and answers.
"""

import json
import shutil
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrays import Floats, uniform
from synthetic import Tensor, draw_exactly, write_json, write_shards, write_tensors

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/groot"
PROMPT = "Put the RED block_2, in the bowl!"

ATTENTION = {"positional_embeddings": None, "num_attention_heads": 2}
DIT = ATTENTION | {"num_layers": 6, "attention_head_dim": 48, "output_dim": 40, "interleave_self_attention": True}
MODEL = {
    "model_type": "Gr00tN1d7",
    "model_name": "backbone",
    "select_layer": 3,
    "backbone_embedding_dim": 80,
    "hidden_size": 40,
    "input_embedding_dim": 96,
    "max_seq_len": 48,
    "max_num_embodiments": 11,
    "diffusion_model_cfg": DIT,
    "vl_self_attention_cfg": ATTENTION | {"num_layers": 2, "attention_head_dim": 40},
}
# What each changes in config.json. They differ in their tensors.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "usual": {},
    "bare": {
        "select_layer": 2,
        "use_vlln": False,
        "vl_self_attention_cfg": None,
        "add_pos_embed": False,
        "max_state_dim": 20,
        "max_action_dim": 24,
        "action_horizon": 18,
        "input_embedding_dim": 48,
        "diffusion_model_cfg": DIT | {"num_attention_heads": 1},
    },
}
# As in the published checkpoints, but for the images' sizes.
PROCESSOR = {
    "model_name": "backbone",
    "use_albumentations": True,
    "image_target_size": [64, 64],
    "image_crop_size": [52, 52],
    "shortest_image_edge": 64,
    "crop_fraction": 0.95,
    "use_percentiles": True,
    "use_relative_action": True,
}


class Group(NamedTuple):
    width: int
    kind: str = "absolute"  # Or "joints" or "pose", which are relative.
    state_key: str | None = None


class Robot(NamedTuple):
    embodiment: int
    cameras: list[str]
    state: dict[str, int]
    action: dict[str, Group]
    rows: int = 16
    ages: tuple[int, ...] = (0,)


ROBOTS = {
    "new_embodiment": Robot(
        10, ["wrist", "front"], {"arm": 5, "gripper": 1}, {"arm": Group(5, "joints"), "gripper": Group(1)}
    ),
    "libero_sim": Robot(
        2, ["image", "wrist_image"], {"pose": 6, "gripper": 2}, {"pose": Group(6), "gripper": Group(1)}
    ),
    "droid": Robot(
        7,
        ["outside", "hand"],
        {"joints": 3, "eef": 9},
        {"target": Group(9, "pose", "eef"), "gripper": Group(1), "joints": Group(3, "joints")},
        rows=40,
        ages=(15, 0),
    ),
}


class Case(NamedTuple):
    tag: str = "new_embodiment"
    frame: tuple[int, int] = (160, 120)  # Width and height.
    architecture: str = "usual"
    model: dict[str, Any] = {}
    processor: dict[str, Any] | None = {}  # None for a base model that LeRobot knows only by its name on the hub.
    lerobot: dict[str, Any] | None = None  # The settings of a policy that LeRobot has saved.
    prompt: str = PROMPT
    continued: tuple[int, int] | None = None  # The rows that are left of the previous chunk, and the delay.
    splits_user: bool = False  # Whether the tokenizer lacks a piece for "user".

    @property
    def robot(self) -> Robot:
        return ROBOTS[self.tag]


ABSOLUTE = {"use_relative_action": False}
BICUBIC = {"use_albumentations": False}
CASES = {
    "published": Case(frame=(640, 480), processor={"image_target_size": [256, 256], "shortest_image_edge": 256}),
    "small": Case(),
    "halved": Case(frame=(192, 128), processor=ABSOLUTE | {"use_percentiles": False, "clip_outliers": False}),
    "third": Case(frame=(192, 240), processor={"crop_fraction": None, "shortest_image_edge": None}),
    "enlarged": Case(frame=(37, 29), processor={"formalize_language": False}, splits_user=True),
    "letterbox": Case(frame=(160, 91), processor={"letter_box_transform": True}, prompt="ΟΔΟΣ, İçe ½ Größe\t红色。"),
    "bicubic": Case(processor=BICUBIC | {"shortest_image_edge": 75, "image_target_size": [80, 112]}),
    "bicubic_letterbox": Case(
        frame=(91, 160), processor=BICUBIC | {"letter_box_transform": True, "crop_fraction": 1.0}
    ),
    "few_pixels": Case(processor={"shortest_image_edge": 40}, prompt="open the drawer and " * 20),
    "many_pixels": Case(frame=(640, 200), processor={"shortest_image_edge": 190}),
    "libero": Case("libero_sim", (64, 64), model={"num_inference_timesteps": 3, "num_timestep_buckets": 100}),
    "droid": Case("droid", model={"attend_text_every_n_blocks": 3}),
    "bare": Case(architecture="bare", model={"use_alternate_vl_dit": False}, processor=ABSOLUTE),
    "continued": Case(model={"rtc_ramp_rate": 2.5}, processor=ABSOLUTE, continued=(9, 3)),
    "continued_relative": Case(continued=(9, 3)),
    "lerobot": Case(processor=None, lerobot={"n_action_steps": 12, "num_inference_timesteps": 2}),
    "lerobot_continued": Case(processor=None, lerobot={"rtc_ramp_rate": 1.5}, continued=(20, 4)),
    "lerobot_relative": Case(
        processor=None, lerobot={"use_relative_actions": True, "relative_exclude_joints": ["gripper"]}
    ),
    "lerobot_bare": Case(architecture="bare", processor=ABSOLUTE, lerobot={}),
    "lerobot_libero": Case("libero_sim", lerobot={}),
    "lerobot_libero_flat": Case("libero_sim", processor=None, lerobot={}),
    "lerobot_droid": Case("droid", lerobot={}),
}


def statistics(name: str, *shape: int) -> dict[str, NDArray[Any]]:
    """The third value of a group never moves."""
    centre = uniform(f"{name} centre", shape, 0.05, 0.5)
    reach = uniform(f"{name} reach", shape, 0.1, 0.6)
    reach[..., 2:3] = 0
    ends = {"min": -1, "q01": -0.8, "mean": 0, "q99": 0.7, "max": 1}
    return {key: centre + np.float32(share) * reach for key, share in ends.items()} | {"std": reach / 2}


def listed(name: str, *shape: int) -> dict[str, Any]:
    return {key: values.tolist() for key, values in statistics(name, *shape).items()}


def group_statistics(robot: Robot) -> dict[str, Any]:
    relative = {name: group for name, group in robot.action.items() if group.kind != "absolute"}
    return {
        "state": {name: listed(f"state {name}", width) for name, width in robot.state.items()},
        "action": {name: listed(f"action {name}", group.width) for name, group in robot.action.items()},
        "relative_action": {
            name: listed(f"change {name}", robot.rows, group.width) for name, group in relative.items()
        },
    }


def modalities(robot: Robot) -> dict[str, Any]:
    configs = [
        {
            "rep": "ABSOLUTE" if group.kind == "absolute" else "RELATIVE",
            "type": "EEF" if group.kind == "pose" else "NON_EEF",
            "format": "XYZ_ROT6D" if group.kind == "pose" else "DEFAULT",
            "state_key": group.state_key,
        }
        for group in robot.action.values()
    ]
    return {
        "video": {"delta_indices": [-age for age in robot.ages], "modality_keys": robot.cameras},
        "state": {"delta_indices": [0], "modality_keys": [*robot.state]},
        "action": {"delta_indices": [*range(robot.rows)], "modality_keys": [*robot.action], "action_configs": configs},
        "language": {"delta_indices": [0], "modality_keys": ["annotation.human.task_description"]},
    }


def model_config(case: Case) -> dict[str, Any]:
    return MODEL | ARCHITECTURES[case.architecture] | case.model


def described(name: str, shape: list[int]) -> Tensor:
    if name.endswith((".b", ".bias")):
        return Tensor(name, tuple(shape), 0.1, 0.05)
    if len(shape) == 1:
        return Tensor(name, tuple(shape), 0.2, 1)
    if "embed_tokens" in name or "lm_head" in name or "pos" in name:
        return Tensor(name, tuple(shape), 0.5)
    inputs = shape[1] if name.endswith(".W") else prod(shape[1:])
    return Tensor(name, tuple(shape), 1 / sqrt(inputs))


def draw(tensor: Tensor, is_float32: bool) -> NDArray[Any]:
    """The same numbers in both layouts, which bfloat16 holds exactly."""
    name = tensor.name.removeprefix("_groot_model.").replace("lm_head", "model.language_model.embed_tokens")
    bits = draw_exactly(tensor._replace(name=name), False)
    return (bits.astype(np.uint32) << 16).view(np.float32) if is_float32 else bits


def tensors(listing: str) -> list[Tensor]:
    shapes = json.loads((FIXTURES / "tensors.json").read_text(encoding="utf-8"))[listing]
    return [described(name, shape) for name, shape in shapes.items()]


def write_backbone(folder: Path, case: Case) -> None:
    shutil.copytree(FIXTURES / "backbone", folder / "backbone")
    if case.splits_user:
        tokenizer = json.loads((folder / "backbone/tokenizer.json").read_text(encoding="utf-8"))
        tokenizer["model"]["merges"] = [pair for pair in tokenizer["model"]["merges"] if "".join(pair) != "user"]
        write_json(folder / "backbone/tokenizer.json", tokenizer)


def write_nvidias(folder: Path, case: Case) -> None:
    write_json(folder / "config.json", model_config(case))
    write_shards(folder, "model", tensors(case.architecture), draw)
    if case.processor is None:
        return
    robots = {tag: ROBOTS[tag] for tag in ("droid", case.tag)}
    settings = (
        PROCESSOR | case.processor | {"modality_configs": {tag: modalities(each) for tag, each in robots.items()}}
    )
    write_json(
        folder / "processor_config.json", {"processor_class": "Gr00tN1d7Processor", "processor_kwargs": settings}
    )
    write_json(folder / "statistics.json", {tag: group_statistics(each) for tag, each in robots.items()})
    write_json(folder / "embodiment_id.json", {tag: each.embodiment for tag, each in ROBOTS.items()})


def write_checkpoint(folder: Path, name: str = "lerobot") -> Path:
    """It names its backbone and its base model by paths that start in the folder itself."""
    case = CASES[name]
    write_backbone(folder, case)
    if case.lerobot is None:
        write_nvidias(folder, case)
    else:
        write_nvidias(folder / "base", case)
        shutil.copytree(FIXTURES / name, folder, dirs_exist_ok=True)
        write_tensors(folder / "model.safetensors", tensors(f"lerobot {case.architecture}"), draw, is_float32=True)
    return folder


def frame(case: Case, camera: str, age: int = 0) -> NDArray[np.uint8]:
    """Waves, with noise enough to reach black and white."""
    width, height = case.frame
    name = f"{camera} {age}"
    down, across = uniform(f"{name} waves", (2, 3), 6)
    phases = np.linspace(0, 1, height)[:, None, None] * down + np.linspace(0, 1, width)[:, None] * across
    levels = 128 + 100 * np.sin(phases) + uniform(name, (height, width, 3), 30)
    return np.asarray(np.clip(levels, 0, 255), np.uint8)


def state(case: Case) -> Floats:
    """Its first value lies past the statistics, where it is clipped."""
    values = np.concatenate([statistics(f"state {name}", width)["mean"] for name, width in case.robot.state.items()])
    moves = np.concatenate([statistics(f"state {name}", width)["std"] for name, width in case.robot.state.items()])
    shares = uniform("state", values.shape, 0.7)
    shares[0] = 2.3
    return np.asarray(values + moves * shares, np.float32)


def noise(case: Case) -> Floats:
    config = model_config(case)
    return uniform("noise", (config.get("action_horizon", 40), config.get("max_action_dim", 132)), 0.5)


def robot_file(path: Path, case: Case) -> Path:
    """NVIDIA's folder does not record the size of its frames."""
    cameras = [{"key": name, "width": case.frame[0], "height": case.frame[1]} for name in case.robot.cameras]
    write_json(path, {"version": 1, "cameras": cameras})
    return path


def request(case: Case) -> dict[str, Any]:
    """As tachy takes it, without the noise."""
    fields: dict[str, Any] = {f"observation.images.{name}": frame(case, name) for name in case.robot.cameras}
    oldest = case.robot.ages[0]
    if case.lerobot is None and oldest > 0:
        fields |= {"tick": oldest, "history": {"0": {name: frame(case, name, oldest) for name in case.robot.cameras}}}
    return fields | {"state": state(case), "prompt": case.prompt}
