"""`tachy export`, opened with LeRobot's own `LeRobotDataset`. The weights of the run are synthetic."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import tachy as package
from lerobot_runs import write_run
from rig import BASE, LEFT, TASK, observation
from tachy import _recording as records

FIXTURES = Path(__file__).parents[2] / "fixtures"


def opened(root):
    return LeRobotDataset("local/export", root=root)


def pixels(frame, key):
    return np.rint(255 * frame[key].numpy()).astype(np.uint8).transpose(1, 2, 0)


def write_recording(path, steps, **head):
    """Each step is a time in seconds, and what differs from the usual record."""
    head = {"model": b"arm", "recording": "one", "policy": '{"cameras": []}'} | head
    blocks = [head]
    for number, (seconds, changes) in enumerate(steps, 1):
        usual = {"time_ns": round(seconds * 1e9), "connection": 1, "number": number, "prompt": TASK}
        usual["images"] = {"top": np.full((64, 96, 3), (10 * number, 100, 200), np.uint8)}
        usual |= {"state": np.float32([number, 0]), "actions": np.float32([[number, 1], [number, 2]])}
        blocks.append(usual | changes)
    path.write_bytes(records.MAGIC + b"".join(records.header_of(block) + block for block in map(records.pack, blocks)))
    return path


def test_the_data_set_holds_what_a_robot_sent_and_received(program, tmp_path):
    robot = tmp_path / "robot.json"
    robot.write_text(json.dumps({"version": 1, "cameras": [{"key": LEFT, "bgr": True}]}))
    model = write_run("pi05", tmp_path).path
    command = [program, "serve", model, "--port=0", "--device=cpu", "--robot", robot, "--record", tmp_path / "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[1] for line in server.stderr if line.startswith("listening: "))
            with package.connect(url) as policy:
                chunks = [policy.infer(observation(time) | {"task": TASK})["actions"] for time in range(3)]
        finally:
            server.terminate()

    out = tmp_path / "data"
    command = [sys.executable, "-m", "tachy", "export", tmp_path / "run", "--out", out, "--lossless", "--gap=600"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout
    dataset = opened(out)
    assert printed.split() == ["episodes", "1", "frames", "3", "fps", str(dataset.fps)]
    assert (
        dataset.features["action"]["names"] == json.loads((model / "config.json").read_bytes())["action_feature_names"]
    )
    assert out.stat().st_mode & 0o777 == 0o700
    for time, chunk in enumerate(chunks):
        frame, sent = dataset[time], observation(time)
        np.testing.assert_array_equal(pixels(frame, BASE), sent[BASE])
        np.testing.assert_array_equal(pixels(frame, LEFT), sent[LEFT][..., ::-1])
        np.testing.assert_array_equal(frame["observation.state"], sent["observation.state"])
        np.testing.assert_array_equal(frame["tachy.chunk"], chunk.ravel())
        np.testing.assert_array_equal(frame["action"], chunk[0])
        assert (frame["task"], frame["tachy.record"]) == (TASK, f"000001/{time + 1:06}")


def test_episodes_in_videos(tmp_path):
    other = {"connection": 2}
    steps = [(0, {}), (0.1, other), (0.5, {}), (0.6, other), (1, {})]  # Two robots take turns.
    steps += [(1.5, {"prompt": "stop"}), (2, {"prompt": "stop"})]
    steps += [(9, {"prompt": "stop"}), (9.5, {"prompt": "stop"})]  # After a pause.
    steps += [(10, {"prompt": "stop", "number": 12})]  # After two lost records.
    with pytest.warns(package.PolicyWarning, match="lacks 2 of its server's first 12 answers"):
        report = package.export(write_recording(tmp_path / "1.tachy", steps), tmp_path / "data")
    assert (report["episodes"], report["frames"], report["fps"]) == (5, 10, 2)
    assert "lacks 2 of" in (tmp_path / "data/README.md").read_text()

    dataset, episodes = opened(tmp_path / "data"), {}
    assert dataset.meta.video_keys == ["observation.images.top"]
    for frame in map(dataset.__getitem__, range(10)):
        number = int(frame["observation.state"][0])
        episodes.setdefault(int(frame["episode_index"]), []).append(number)
        assert frame["tachy.seconds"] == frame["timestamp"]
        assert frame["task"] == ("stop" if number > 5 else TASK)
        assert np.abs(pixels(frame, "observation.images.top") - np.float32([10 * number, 100, 200])).max() < 5
    assert list(episodes.values()) == [[1, 3, 5], [2, 4], [6, 7], [8, 9], [10]]


@pytest.mark.parametrize("size", [(3, 8), (65, 67), (66, 70)])
def test_images_of_awkward_and_changing_sizes(tmp_path, size):
    images = [np.full((*shape, 3), (200, 100, 50), np.uint8) for shape in (size, (2 * size[0], 2 * size[1]), size)]
    steps = [(3 * time, {"images": {"observation/image": image}}) for time, image in enumerate(images)]
    with pytest.warns(package.PolicyWarning) as caught:
        package.export(write_recording(tmp_path / "1.tachy", steps), tmp_path / "data")
    assert re.search(r"1 images .* another size.*0\.333 times a second", " ".join(str(w.message) for w in caught))
    dataset = opened(tmp_path / "data")
    assert dataset[2]["tachy.seconds"] == 6
    assert np.abs(pixels(dataset[1], "observation.image") - np.float32(images[0])).max() < 5


def test_a_released_recording_with_absent_cameras(tmp_path):
    with pytest.warns(package.PolicyWarning) as caught:
        package.export(FIXTURES / "recording", tmp_path / "new/folder", lossless=True)
    assert f"1 of 3 requests lack {BASE}" in " ".join(str(warning.message) for warning in caught)
    dataset = opened(tmp_path / "new/folder")
    for index, record in enumerate(records.read(FIXTURES / "recording", 3)):
        frame = dataset[index]
        np.testing.assert_array_equal(frame["tachy.chunk"], record["actions"].ravel())
        for key, present in zip(dataset.features["tachy.cameras"]["names"], frame["tachy.cameras"], strict=True):
            assert present == (key in record["images"])
            np.testing.assert_array_equal(pixels(frame, key), record["images"].get(key, 0))


def test_it_is_written_whole_or_not_at_all_and_over_nothing(tmp_path):
    unwritable = {"state": np.zeros(2, np.int8)}  # Only LeRobot's writer objects, and in the second episode.
    recording = write_recording(
        tmp_path / "1.tachy", [(0, {}), (1, {"connection": 2}), (2, {"connection": 2} | unwritable)]
    )
    before = recording.read_bytes()
    with pytest.raises(package.Error, match="record 1/000003 cannot be exported"):
        package.export(recording, tmp_path / "data")
    for out in tmp_path, recording:
        with pytest.raises(package.Error, match="expected a new or an empty folder"):
            package.export(recording, out)
    assert list(tmp_path.iterdir()) == [recording]
    assert recording.read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "names", "cause"),
    [({"state": np.zeros(3, np.float32)}, ["a", "b"], r"state \[3\]"), ({}, ["b", "a"], "a, b in .*, and b, a in")],
)
def test_policies_of_other_robots_are_not_mixed(tmp_path, changes, names, cause):
    write_recording(tmp_path / "1.tachy", [(0, {})], policy=json.dumps({"action_names": ["a", "b"]}))
    write_recording(tmp_path / "2.tachy", [(1, changes)], policy=json.dumps({"action_names": names}))
    with pytest.raises(package.Error, match=cause):
        package.export(tmp_path, tmp_path / "data")
