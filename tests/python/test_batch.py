"""Batches, in this process and through a server. Each row must get what it gets alone."""

import json

import numpy as np
import pytest
from test_remote import PATIENT, serving

import tachy

ROWS = 3
PROMPTS = ["pick up the block", "wave", "put the red block in the yellow zone"]


@pytest.fixture(scope="module")
def local(small):
    with tachy.load(small, device="cpu", max_batch=2) as policy:
        yield policy


@pytest.fixture(scope="module")
def connected(small):
    with serving(small, "--max-batch=2") as url, tachy.connect(url, timeout=PATIENT) as policy:
        yield policy


@pytest.fixture(params=["local", "connected"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def batch(given):
    random = np.random.default_rng(0)
    return {
        "images": {key: random.integers(256, size=(ROWS, 12, 17, 3), dtype=np.uint8) for key in given["images"]},
        "state": given["state"] + random.uniform(-0.2, 0.2, (ROWS, 8)),
        "prompt": PROMPTS,
        "noise": random.standard_normal((ROWS, 50, 32), np.float32),
    }


def row_of(batch, row):
    return {key: row_of(value, row) if isinstance(value, dict) else value[row] for key, value in batch.items()}


@pytest.fixture(scope="module")
def alone(policy, batch):
    return np.stack([policy.act(**row_of(batch, row)) for row in range(ROWS)])


def assert_close(actions, expected):
    assert (actions.shape, actions.dtype) == (expected.shape, np.float32)
    for row, wanted in zip(actions, expected, strict=True):
        assert np.linalg.norm(row - wanted) <= 1e-4 * np.linalg.norm(wanted - wanted.mean(axis=0))


def test_each_row_is_as_alone(either, batch, alone):
    assert_close(either.act(**batch), alone)


def test_infer_takes_a_nested_batch_of_floats_and_lists(local, batch, alone):
    first, second, third = batch["images"].values()
    planes = np.ascontiguousarray(first.transpose(0, 3, 1, 2) / np.float32(255))
    images = dict(
        zip(("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"), (planes, list(second), third), strict=True)
    )
    observation = {"observation": {"images": images, "state": batch["state"].tolist()}, "robot_type": "arm"}
    reply = local.infer(observation | {"task": np.array(PROMPTS), "noise": batch["noise"], "reward": np.zeros(ROWS)})
    assert_close(reply["actions"], alone)
    assert reply.keys() == {"actions", "policy_timing"}


def test_rows_may_be_files_and_share_a_prompt_and_noise(local, case, given, usual):
    files = {key: [(case / f"{key.rpartition('.')[2]}.png").read_bytes()] * 2 for key in given["images"]}
    assert_close(local.act(**given | {"images": files, "state": [given["state"]] * 2}), np.stack([usual] * 2))


def test_a_seed_counts_up_and_noise_is_fresh_for_each_row(local, policy, batch):
    twice, once = row_of(batch | {"prompt": np.array(PROMPTS)}, [0, 0]) | {"noise": None}, row_of(batch, 0)
    expected = np.stack([policy.act(**once | {"noise": None}, seed=seed) for seed in (2**64 - 1, 0)])
    assert_close(local.act(**twice, seed=2**64 - 1), expected)
    assert_close(local.act(**twice, seed=[0, 2**64 - 1]), expected[::-1])
    assert not np.allclose(*local.act(**twice))


def test_each_row_continues_its_own_chunk(local, policy, batch, alone):
    continued = batch | {"previous_actions": [alone[0, 30:], alone[1, 44:], None], "inference_delay": [4, 2, 0]}
    expected = [policy.act(**row_of(continued, row), execution_horizon=6) for row in range(2)]
    assert_close(local.act(**continued, execution_horizon=6), np.stack([*expected, alone[2]]))


def test_an_axis_of_one_stays_only_on_request(either, batch, alone):
    one = row_of(batch, slice(1))
    assert_close(either.act(**one)[None], alone[:1])
    assert_close(either.act(**one, batched=True), alone[:1])


def test_a_video_under_another_key_makes_no_batch(policy, observation, usual):
    with pytest.warns(tachy.PolicyWarning, match="'history' is ignored"):
        reply = policy.infer(observation | {"history": np.zeros((2, 8, 8, 3), np.uint8)})
    assert np.array_equal(reply["actions"], usual)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": ["go", "go", 5]}, "^row 2: 'prompt' is int64"),
        ({"prompt": ["go", "", ""]}, "^row 1: the prompt is empty"),
        ({"noise": None, "seed": -1}, "^row 0: 'seed' is -1"),
        ({"prompt": PROMPTS[:2]}, "has 3 rows, but 'prompt' has 2"),
        ({"state": np.zeros(8)}, "has 3 rows, but 'state' has 8"),  # A history of frames.
        ({"state": {"x.pos": 0.0}}, "'state/x.pos' is a single value"),
        ({"previous_actions": np.zeros((ROWS, 7))}, r"^row 0: 'previous_actions' is float64 \[7\]"),
        ({"batched": False}, "not a batch or a history"),
        ({"images": {"base_0_rgb": np.broadcast_to(np.uint8(0), (10**9, 8, 8, 3))}}, "expected 1 to 4096"),
        ({"images": {"base_0_rgb": np.zeros((0, 8, 8, 3))}, "batched": True}, "has 0 rows"),
    ],
)
def test_a_bad_batch(either, batch, change, message):
    with pytest.raises(tachy.Error, match=message):
        either.act(**batch | change)


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.002, 1.002, 255])
@pytest.mark.parametrize("column", [0, 16])
def test_a_float_out_of_range_names_its_row(local, batch, value, column):
    planes = np.zeros((ROWS, 3, 12, 17), np.float32)
    planes[1, 2, 11, column] = value
    with pytest.raises(tachy.Error, match="^row 1: the image 'observation.images.base_0_rgb' holds"):
        local.act(**batch | {"images": batch["images"] | {"observation.images.base_0_rgb": planes}})


def test_max_batch_has_a_limit(small):
    with pytest.raises(tachy.Error, match="max_batch.*65"):
        tachy.load(small, max_batch=65)


def test_joints_by_name(small, batch, alone, tmp_path):
    joints = [f"{letter}.pos" for letter in "abcdefgh"]
    (tmp_path / "robot.json").write_text(json.dumps({"version": 1, "state_names": joints, "action_names": joints[:7]}))
    named = batch | {"state": dict(zip(joints[::-1], batch["state"].T[::-1], strict=True))}
    with tachy.load(small, device="cpu", robot=tmp_path / "robot.json") as policy:
        assert_close(policy.act(**named), alone)
        assert np.array_equal(policy.act(**row_of(named, 0)), alone[0])  # NumPy's scalars.
        action = policy.by_name(alone[0, 0])
        assert list(action.items()) == list(zip(joints, alone[0, 0].tolist(), strict=False))
        assert {type(value) for value in action.values()} == {float}
        with pytest.raises(tachy.Error, match="one row of a chunk"):
            policy.by_name(alone[0, :7])


def test_actions_without_names(policy, usual):
    with pytest.raises(tachy.Error, match='"action_names" in a robot file'):
        policy.by_name(usual[0])
