"""Requests as openpi's example robots send them, on an openpi folder with synthetic weights."""

import json
import shutil

import numpy as np
import pytest
from harness import Server, observation
from PIL import Image

from pi05_edit import read_tensors, write_tensors

FIRST, SECOND, UNUSED = np.random.default_rng(0).integers(0, 256, (3, 30, 40, 3), np.uint8)
STATE = np.arange(14) / 16
# The request; then its cameras, and its state's width.
ROBOTS = {
    "libero": (
        {"observation/image": FIRST, "observation/wrist_image": SECOND, "observation/state": STATE[:8]},
        ("image", "wrist_image"),
        8,
    ),
    "pi05_droid": (
        {
            "observation/exterior_image_1_left": FIRST,
            "observation/exterior_image_2_left": UNUSED,
            "observation/wrist_image_left": SECOND,
            "observation/gripper_position": STATE[7],
            "observation/joint_position": STATE[:7],
        },
        ("exterior_image_1_left", "wrist_image_left"),
        8,
    ),
    "aloha": (
        {
            "images": {
                name: frame.transpose(2, 0, 1)
                for name, frame in (("cam_right_wrist", SECOND), ("cam_low", UNUSED), ("cam_high", FIRST))
            },
            "state": STATE,
        },
        ("cam_high", "cam_right_wrist"),
        14,
    ),
}


@pytest.fixture(scope="module")
def openpi(tiny, fixtures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("openpi")
    tensors = {name.removeprefix("model."): tensor for name, tensor in read_tensors(tiny / "model.safetensors").items()}
    positions = next(name for name in tensors if "position_embedding" in name)
    tensors[positions] = tensors[positions].repeat(64, 0)  # openpi's images are always 224x224.
    write_tensors(folder / "model.safetensors", tensors)
    shutil.copy(tiny / "tokenizer.model", folder)
    shutil.copy(fixtures / "openpi/norm_stats.json", folder)
    return folder


def write_robot(folder, **settings):
    (folder / "robot.json").write_text(json.dumps({"version": 1, **settings}), encoding="utf-8")
    return folder / "robot.json"


@pytest.mark.parametrize("preset", ROBOTS)
def test_the_server_answers_as_act_does(tachy, openpi, tmp_path, preset):
    request, cameras, width = ROBOTS[preset]
    statistics = str(openpi / "norm_stats.json")
    robot = write_robot(tmp_path, preset=preset, statistics=statistics, denoising_steps=1, default_prompt="fold it")
    with Server(openpi, "--robot", robot, "--max-batch", 1) as server:
        client = server.client()
        reply = client.infer(request | {"seed": 4})
    assert not any("camera" in warning or "image" in warning for warning in reply.get("warnings", []))
    assert ("reset_pose" in client.get_server_metadata()) == (preset == "aloha")

    flags = ["--robot", robot, "--device", "cpu", "--seed", 4, "--prompt", "fold it", "--out", tmp_path / "actions.npy"]
    for name, frame in zip(cameras, (FIRST, SECOND), strict=True):
        Image.fromarray(frame).save(tmp_path / f"{name}.png")
        flags += ["--image", f"{name}={tmp_path / name}.png"]
    result = tachy("act", openpi, *flags, "--state", ",".join(map(str, STATE[:width])))
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(reply["actions"], np.load(tmp_path / "actions.npy"))


def test_a_limit_that_is_reached_is_reported(tiny, tmp_path):
    with Server(tiny, "--robot", write_robot(tmp_path, limits={"highest": [100] * 6 + [1]})) as server:
        reply = server.client().infer(observation())
    assert reply["actions"][:, 6].max() == 1
    assert len(reply["warnings"]) == 1
    assert reply["warnings"][0] in server.log
