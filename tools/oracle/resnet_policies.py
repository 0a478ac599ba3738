"""Tiny ACT and Diffusion Policy checkpoints with SYNTHETIC weights, and episodes to run them on. It needs only NumPy.

A ResNet cannot be tiny, so a fixture holds all that LeRobot saved but the weights, and the list of their tensors.
`resnet_policies_reference.py` regenerates the fixtures.
"""

import json
import shutil
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrays import uniform
from synthetic import Tensor, draw_exactly, write_tensors

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"
STATE, ENVIRONMENT = "observation.state", "observation.environment_state"
ACTION_WIDTH = 5


class Case(NamedTuple):
    type: str
    cameras: dict[str, tuple[int, int]]  # Each one's height and width.
    settings: dict[str, Any]
    state: int = 3
    environment: int = 0
    modes: dict[str, str] = {}  # Of normalisation, where they are not the policy's usual ones.

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of an observation's values, as LeRobot's features have them."""
        vectors = {key: (width,) for key, width in ((STATE, self.state), (ENVIRONMENT, self.environment)) if width}
        return vectors | {f"observation.images.{name}": (3, *size) for name, size in self.cameras.items()}


ACT = {"dim_model": 128, "n_heads": 2, "dim_feedforward": 160, "n_encoder_layers": 2, "n_vae_encoder_layers": 1}
ACT |= {"chunk_size": 10, "n_action_steps": 10}
DIFFUSION = {"down_dims": (16, 32, 64), "horizon": 16, "n_action_steps": 4, "diffusion_step_embed_dim": 26}
DIFFUSION |= {"spatial_softmax_num_keypoints": 8}
DDIM = DIFFUSION | {"noise_scheduler_type": "DDIM"}

CASES = {
    "act/usual": Case("act", {"wrist": (64, 96), "top": (64, 96)}, ACT),
    "act/pre_norm": Case(
        "act",
        {"top": (61, 83), "wrist": (35, 46)},
        ACT
        | {"pre_norm": True, "feedforward_activation": "gelu", "n_decoder_layers": 2, "use_vae": False}
        | {"latent_dim": 8, "vision_backbone": "resnet34", "chunk_size": 70, "dim_model": 36, "n_heads": 3},
        environment=4,
        modes={"VISUAL": "MIN_MAX", "ENV": "MEAN_STD", "STATE": "QUANTILES"},
    ),
    "act/resnet50": Case(
        "act", {"top": (40, 70)}, ACT | {"vision_backbone": "resnet50"}, state=0, modes={"VISUAL": "IDENTITY"}
    ),
    "act/no_camera": Case("act", {}, ACT | {"n_decoder_layers": 2}, environment=6),
    "act/ensemble": Case(
        "act", {"top": (20, 24)}, ACT | {"chunk_size": 4, "n_action_steps": 1, "temporal_ensemble_coeff": 0.3}
    ),
    "diffusion/usual": Case("diffusion", {"wrist": (64, 96), "top": (64, 96)}, DIFFUSION),
    # The defaults of earlier releases. The crop's corner is rounded down on one axis, and up on the other.
    "diffusion/group_norm": Case(
        "diffusion",
        {"top": (80, 90), "wrist": (80, 90)},
        DIFFUSION
        | {"use_group_norm": True, "crop_shape": (75, 83), "use_separate_rgb_encoder_per_camera": False}
        | {"num_inference_steps": 7},
    ),
    "diffusion/resized": Case(
        "diffusion",
        {"top": (190, 50)},
        DDIM
        | {"resize_shape": (72, 80), "crop_ratio": 0.9, "n_obs_steps": 3, "prediction_type": "sample"}
        | {"beta_schedule": "linear", "beta_end": 0.1, "clip_sample_range": 0.7, "num_inference_steps": 4}
        | {"use_film_scale_modulation": False, "kernel_size": 3, "n_groups": 4, "down_dims": (24, 24)},
        environment=2,
        modes={"ENV": "MIN_MAX"},
    ),
    "diffusion/no_camera": Case(
        "diffusion",
        {},
        DDIM
        | {"n_obs_steps": 1, "beta_schedule": "scaled_linear", "beta_start": 0.002, "clip_sample": False}
        | {"num_train_timesteps": 50, "num_inference_steps": 6, "down_dims": (128, 256), "n_groups": 2},
        environment=6,
        modes={"ACTION": "MEAN_STD"},
    ),
    "diffusion/compiled": Case(
        "diffusion",
        {"top": (50, 60)},
        DIFFUSION
        | {"compile_model": True, "prediction_type": "sample", "num_train_timesteps": 5, "down_dims": (32,)}
        | {"resize_shape": (40, 60), "crop_shape": (8, 8), "kernel_size": 7},
    ),
    # Its FiLM matrices are large enough to be quantised.
    "diffusion/ddim": Case(
        "diffusion",
        {"top": (20, 24)},
        DDIM | {"num_inference_steps": 3, "diffusion_step_embed_dim": 42, "resize_shape": (40, 48)},
    ),
}


def describe(name: str, shape: tuple[int, ...]) -> Tensor:
    if name.endswith("num_batches_tracked"):
        return Tensor(name, shape, 0, is_count=True)
    if len(shape) == 1:
        return Tensor(name, shape, 0.2, mean=name.endswith(("weight", "running_var")))
    is_table = name.endswith(("pos_embed.weight", "pos_grid"))
    gain = 2 if name.endswith("in_proj_weight") else 1  # Or else attention would be nearly uniform.
    return Tensor(name, shape, 0.7 if is_table else gain / sqrt(prod(shape[1:])))


def write_weights(folder: Path, shapes: dict[str, list[int]]) -> None:
    tensors = [describe(name, tuple(shape)) for name, shape in shapes.items()]
    write_tensors(folder / "model.safetensors", tensors, draw_exactly, is_float32=True)


def write_policy(folder: Path, name: str) -> Path:
    """The folder as LeRobot saved it."""
    shutil.copytree(FIXTURES / name / "saved", folder, dirs_exist_ok=True)
    write_weights(folder, json.loads((FIXTURES / name / "tensors.json").read_bytes()))
    return folder


def observation(name: str, tick: int) -> dict[str, NDArray[Any]]:
    """Its frames are blocks of colour with some noise, so that what is seen depends on the place."""
    values: dict[str, NDArray[Any]] = {}
    for key, shape in CASES[name].shapes().items():
        seed = f"{key} {tick}"
        if len(shape) == 1:
            values[key] = uniform(seed, shape, 0.5, 1)
            continue
        _, height, width = shape
        blocks = uniform(seed, (height // 13 + 1, width // 13 + 1, 3), 55, 128).repeat(13, 0).repeat(13, 1)
        values[key] = (blocks[:height, :width] + uniform(seed, (height, width, 3), 15)).astype(np.uint8)
    return values
