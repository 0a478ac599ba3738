"""What LeRobot's own robots return, as it is. Their motors and cameras are mocks, and the weights are synthetic."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from lerobot.robots.lekiwi import LeKiwiClient, LeKiwiClientConfig, lekiwi_client
from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig, so_follower
from lerobot.utils.feature_utils import build_dataset_frame, hw_to_dataset_features

import tachy
from rig import FRAME, TASK, assert_close, scene

FRAMES, STATE = scene(0)


@pytest.fixture
def so101(tmp_path, monkeypatch):
    def bus(motors, **_):
        positions = dict(sorted(zip(motors, STATE.tolist(), strict=False)))  # Not in the motors' order.
        return SimpleNamespace(motors=motors, is_connected=True, sync_read=lambda *_, **__: positions)

    monkeypatch.setattr(so_follower, "SerialMotorsBus", bus)
    robot = SO101Follower(SO101FollowerConfig(port="", calibration_dir=tmp_path))
    size = {"height": FRAME[0], "width": FRAME[1]}
    robot.cameras = {name: SimpleNamespace(is_connected=True, read_latest=FRAMES[name].copy, **size) for name in FRAMES}
    return robot


@pytest.fixture
def lekiwi(tmp_path, monkeypatch):
    """It returns each joint by name, and the vector too."""
    monkeypatch.setattr(lekiwi_client, "require_package", lambda *_, **__: None)
    size = SimpleNamespace(height=FRAME[0], width=FRAME[1], fps=30)
    config = LeKiwiClientConfig(remote_ip="", calibration_dir=tmp_path, cameras=dict.fromkeys(FRAMES, size))
    robot = LeKiwiClient(config)
    _, state = robot._remote_state_from_obs(dict(zip(robot.action_features, np.resize(STATE, 9).tolist(), strict=True)))
    monkeypatch.setattr(robot, "_is_connected", True)
    monkeypatch.setattr(robot, "_get_data", lambda: (FRAMES, dict(state)))
    yield robot
    robot._is_connected = False


@pytest.mark.parametrize("name", ["so101", "lekiwi"])
def test_an_observation_needs_no_translation(request, trained, name):
    robot = request.getfixturevalue(name)
    trained.use_joints(list(robot.action_features))
    config = PreTrainedConfig.from_pretrained(trained.path)
    noise = np.random.default_rng(0).standard_normal((config.chunk_size, config.max_action_dim), np.float32)
    with tachy.load(trained.path, device="cpu") as policy:
        actions = policy.infer(robot.get_observation() | {"task": TASK, "noise": noise})["actions"]

    features = hw_to_dataset_features(robot.observation_features, "observation")
    frame = build_dataset_frame(features, robot.get_observation(), "observation")
    before, after = make_pre_post_processors(config, trained.path)
    reference = get_policy_class(config.type).from_pretrained(trained.path, config=config).eval()
    with torch.no_grad():
        batch = before(prepare_observation_for_inference(frame, torch.device("cpu"), TASK))
        assert_close(actions, after(reference.predict_action_chunk(batch, noise=torch.from_numpy(noise)[None]))[0])
