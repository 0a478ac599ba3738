"""Small, seeded, synthetic inputs for openpi: parameters under its own names, frames and requests. Needs only numpy."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CAMERAS = {
    "libero": ["observation/image", "observation/wrist_image"],
    "droid": ["observation/exterior_image_1_left", "observation/wrist_image_left"],
    "aloha": ["images/cam_high", "images/cam_left_wrist", "images/cam_low", "images/cam_right_wrist"],
}
STATES = {
    "libero": {"observation/state": 8},
    "droid": {"observation/joint_position": 7, "observation/gripper_position": 1},
    "aloha": {"state": 14},
}
FRAME_SIZES = [(240, 320), (224, 224), (97, 131), (360, 201)]
PROMPT = " fold_the blue\ntowel "


class Model(NamedTuple):
    """A whole policy to run. `alpha` is that of every LoRA, in units of its rank; 0 means that there is none."""

    preset: str
    alpha: float
    absent_camera: str | None = None


MODELS = {
    "pi05": Model("pi05_droid", 0),
    "pi05_lora": Model("pi05_libero", 1),
    "pi0_lora": Model("pi0_aloha", 1, "images/cam_left_wrist"),
    "pi0_scaled_lora": Model("pi0_libero", 2),
}


def robot_of(preset: str) -> str:
    return next(robot for robot in CAMERAS if robot in preset)


def uniform(name: str, *shape: int) -> NDArray[np.float32]:
    """Multiples of 1/128 in [-1, 1). Times a power of two, they are exact in bfloat16."""
    draws = np.frombuffer(hashlib.shake_128(name.encode()).digest(int(np.prod(shape))), np.int8)
    return (draws / 128).astype(np.float32).reshape(shape)


def parameter(path: str, shape: list[int]) -> NDArray[np.float32]:
    values = uniform(path, *shape)
    if "img" in path and path.endswith("scale"):
        return np.asarray(1 + np.round(values * 32) / 128, np.float32)
    return np.asarray(values / (32 if "attn_vec" in path else 8), np.float32)


def frame(height: int, width: int, seed: int) -> NDArray[np.uint8]:
    """Noise, which tests/runtime/presets_test.cpp makes too."""
    count = np.arange(height * width * 3, dtype=np.uint32) + np.uint32(seed)
    return ((count * count * np.uint32(2654435761)) >> 24).astype(np.uint8).reshape(height, width, 3)


def request(preset: str, absent_camera: str | None = None) -> dict[str, Any]:
    """Each camera's height, width and seed, and each key's part of the state."""
    robot = robot_of(preset)
    cameras = {key: [*FRAME_SIZES[i], i] for i, key in enumerate(CAMERAS[robot]) if key != absent_camera}
    return {
        "images": cameras,
        "state": {key: uniform(preset + key, width).tolist() for key, width in STATES[robot].items()},
    }
