"""π0.5's observation memory against LeRobot 0.7.1's own actions at every tick. The weights are synthetic."""

import numpy as np
import pytest

import tachy
from pi05_memory import CASES, EXPECTED, TICKS, observation, write_checkpoint


def error(chunks, expected):
    """Of the worst tick, relative to the actions' spread."""
    assert np.shape(chunks) == expected.shape
    spread = np.linalg.norm(expected - expected.mean(axis=1, keepdims=True), axis=(1, 2))
    return np.max(np.linalg.norm(chunks - expected, axis=(1, 2)) / spread)


def play(policy):
    episode = tachy.Episode(policy)
    return np.array([episode.infer(tick, observation(tick))["actions"] for tick in range(TICKS)])


@pytest.mark.parametrize("name", CASES)
def test_fp32(name, device, tmp_path):
    expected = np.load(EXPECTED)[name]
    with tachy.load(write_checkpoint(tmp_path, name).path, device=device, precision="fp32") as policy:
        assert error(play(policy), expected) <= 1e-4
        forgetful = policy.infer(observation(TICKS - 1) | {"tick": 0})["actions"]
    assert (error([forgetful], expected[-1:]) > 1e-3) == (name != "one_frame")


def test_bf16(device, tmp_path):
    with tachy.load(write_checkpoint(tmp_path, "both").path, device=device, precision="bf16") as policy:
        assert 0 < error(play(policy), np.load(EXPECTED)["both"]) <= 0.05


def test_robots_at_different_ticks_share_a_batch(device, tmp_path):
    ticks, past = [3, 0, 6, 1], {str(tick): observation(tick) for tick in range(TICKS)}
    rows = [observation(tick) for tick in ticks]
    batch = {key: [row[key] for row in rows] for key in rows[0]} | {"tick": ticks}
    batch["history"] = {tick: {key: [value] * len(ticks) for key, value in then.items()} for tick, then in past.items()}
    with tachy.load(write_checkpoint(tmp_path, "both").path, device=device, precision="fp32", max_batch=4) as policy:
        assert error(policy.infer(batch)["actions"], np.load(EXPECTED)["both"][ticks]) <= 1e-4


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"memory_frames": 0}, "memory_frames"),
        ({"memory_stride": 10**6}, "memory_stride"),
        ({"memory_temporal_attention_every": 6}, "5 layers.*memory_temporal_attention_every"),
        ({"use_proprioceptive_memory": False}, "proprio_history_proj"),
        ({"type": "pi0"}, "no observation memory"),
    ],
)
def test_a_setting_is_refused_by_name(settings, words, tmp_path):
    folder = write_checkpoint(tmp_path, "both")
    with folder.json() as config:
        config |= settings
    with pytest.raises(tachy.Error, match=words):
        tachy.load(folder.path, device="cpu")


def test_relative_actions_are_refused_with_remembered_states(tmp_path):
    folder = write_checkpoint(tmp_path, "states")
    for name in ("relative_actions_processor", "absolute_actions_processor"):
        with folder.step(name) as step:
            step["config"]["enabled"] = True
    with pytest.raises(tachy.Error, match="use_proprioceptive_memory.*oldest state"):
        tachy.load(folder.path, device="cpu")
