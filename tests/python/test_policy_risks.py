"""Joints that never moved, misspelt keys, and a policy's identity. The weights are synthetic."""

import json
import shutil

import numpy as np
import pytest

import tachy
from pi05_edit import Folder

STILL = 2


@pytest.fixture
def load(tmp_path):
    def load(model, robot=None, **options):
        (tmp_path / "robot.json").write_text(json.dumps({"version": 1, "denoising_steps": 2, **(robot or {})}))
        return tachy.load(model, device="cpu", robot=tmp_path / "robot.json", **options)

    return load


def hold_still(folder, key, value, spread=0.0, deviation=0.0, names=("min", "max", "q01", "q99", "mean")):
    for step in ("normalizer_processor", "unnormalizer_processor"):
        with folder.statistics(step) as statistics:
            for name in names:
                statistics[f"{key}.{name}"][STILL] = value + spread * (name in ("max", "q99"))
            statistics[f"{key}.std"][STILL] = deviation


def make_relative(folder):
    for name in ("relative_actions_processor", "absolute_actions_processor"):
        with folder.step(name) as step:
            step["config"]["enabled"] = True


def others(actions):
    return np.delete(actions, STILL, axis=1)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize(
    ("model", "statistics"),
    [
        ("small", {"value": 0.5}),
        ("small", {"value": 0.5, "names": ("q01", "q99")}),  # It moved, too rarely to count.
        ("small", {"value": 0, "spread": 1e-13}),  # LeRobot's histogram leaves that much.
        ("small_pi0", {"value": 0.5}),
        ("small_pi0", {"value": 0.5, "deviation": 1e-4}),  # The root of float32's rounding.
    ],
)
def test_no_other_joint_notices_a_still_action(request, load, given, tmp_path, caplog, model, statistics, relative):
    folder = Folder(request.getfixturevalue(model), tmp_path / "still")
    hold_still(folder, "action", **statistics)
    if relative:
        make_relative(folder)
    with load(folder.path) as policy:
        assert f"action[{STILL}] never moved in training" in caplog.text
        previous = policy.act(**given)[10:]
        expected = policy.act(**given, previous_actions=previous, inference_delay=2)
        for value in (0.499, -1000):
            previous[:, STILL] = value
            actions = policy.act(**given, previous_actions=previous, inference_delay=2)
            assert np.array_equal(others(actions), others(expected))


@pytest.mark.parametrize("model", ["small", "small_pi0"])
def test_no_joint_notices_a_still_state(request, load, given, tmp_path, model):
    folder = Folder(request.getfixturevalue(model), tmp_path / "still")
    hold_still(folder, "observation.state", 0.5)
    with load(folder.path) as policy:
        assert policy.metadata["tachy"]["still_joints"] == [f"state[{STILL}]"]
        first, *rest = (
            policy.act(**given | {"state": np.where(np.arange(8) == STILL, value, given["state"])})
            for value in (0.5, 0.499, 0.501, 90)
        )
    assert all(np.array_equal(first, actions) for actions in rest)


def test_a_state_that_rarely_moved_still_reaches_the_prompt(load, folder, given):
    hold_still(folder, "observation.state", given["state"][STILL], names=("q01", "q99"))
    with load(folder.path) as policy:
        moved = policy.act(**given | {"state": np.add(given["state"], 0.5 * (np.arange(8) == STILL))})
        assert not np.array_equal(moved, policy.act(**given))


@pytest.mark.parametrize(
    ("limit", "value", "nearest"), [("highest", 0.4, 0.5), ("lowest", 0.6, 0.5001), ("step", 1e-4, 0.5)]
)
def test_what_a_limit_held_far_away_may_be_sent_back(load, folder, given, limit, value, nearest):
    """The joint barely moved in training, so its held value is a thousand ranges away."""
    hold_still(folder, "action", 0.5, spread=1e-4)
    limits = {limit: [value if i == STILL else None for i in range(7)]}
    with load(folder.path, {"limits": limits}) as policy, pytest.warns(tachy.PolicyWarning, match="is held"):
        previous = policy.act(**given)[10:]
        actions = policy.act(**given, previous_actions=previous)
        previous[:, STILL] = nearest
        assert np.array_equal(actions, policy.act(**given, previous_actions=previous))


def test_a_camera_that_is_none(policy, given):
    key = next(iter(given["images"]))
    with pytest.raises(tachy.Error, match=f"camera {key} is required"):
        policy.act(**given | {"images": given["images"] | {key: None}})


def test_a_misspelt_prompt_does_not_become_the_default(load, small, observation):
    request = observation | {"task": None, "instruction": "stop"}
    with load(small, {"default_prompt": "wave"}) as policy, pytest.raises(tachy.Error, match="ignored_keys"):
        policy.infer(request)
    with load(small, {"default_prompt": "wave", "ignored_keys": ["instruction"]}) as policy:
        assert np.array_equal(*(policy.infer(each)["actions"] for each in (request, observation | {"task": "wave"})))


def test_the_identity_follows_what_changes_an_action(load, small, folder, fixtures):
    def identity(model=folder.path, robot=None, **options):
        with load(model, robot, **options) as policy:
            return policy.metadata["tachy"]["identity"]

    assert identity() == identity(small) == identity(robot={"antialias": False}, precision="fp32")
    seen = [identity(), identity(precision="bf16"), identity(overrides={"*down_proj*": "bf16"})]
    seen += [identity(rtc_max_guidance=3), identity(robot={"limits": {"highest": [9] * 7}})]
    seen += [identity(robot={"cameras": [{"key": "base_0_rgb", "bgr": True}]})]
    for options in ({"precision": "fp8"}, {"calibration": fixtures / "calibration/small.json"}):
        seen.append(identity(robot={"denoising_steps": 10}, **options))
    make_relative(folder)
    seen.append(identity())
    with folder.step("normalizer_processor") as step:
        step["config"]["eps"] = 1e-6
    seen.append(identity())
    hold_still(folder, "action", 0.5)
    seen.append(identity())
    shutil.copyfile(fixtures / "../../share/tachy/demo/tokenizer.model", folder.path / "tokenizer.model")
    seen.append(identity())
    with folder.tensors() as tensors:
        tensors["model.action_out_proj.bias"] += 1
    seen.append(identity())
    assert len(set(seen)) == len(seen)
