"""`tachy check --data` and `tachy calibrate --data`, on data sets that LeRobot writes."""

import base64
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image

import tachy as package
from lerobot_runs import write_run
from rig import CAMERAS, JOINTS, STATE

COMMAND = [sys.executable, "-m", "tachy"]
EPISODES, FRAMES = 3, 4
SHAPE = (48, 64, 3)


def colour(episode, frame, camera):
    return 40 + 80 * episode, 40 + 50 * frame, 40 + 80 * camera


def write_dataset(root, kind):
    image = {"dtype": kind, "shape": SHAPE, "names": ["height", "width", "channels"]}
    joints = {"dtype": "float32", "shape": (len(JOINTS),), "names": JOINTS}
    keys = [f"observation.images.{name}" for name in CAMERAS]
    features = dict.fromkeys(keys, image) | {"observation.state": joints, "action": joints}
    dataset = LeRobotDataset.create("lab/blocks", 10, json.loads(json.dumps(features)), root=root)
    state = np.float32(STATE[: len(JOINTS)])
    for episode in range(EPISODES):
        for frame in range(FRAMES):
            images = {key: np.full(SHAPE, colour(episode, frame, i), np.uint8) for i, key in enumerate(keys)}
            dataset.add_frame(images | {"observation.state": state, "action": state, "task": f"block {episode}"})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("lerobot") / "lab/blocks", "video")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    run = write_run("pi05", tmp_path_factory.mktemp("run"))
    run.use_joints(JOINTS)
    return run.path


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path / "temporary"))
    folder.mkdir()
    return folder


def run(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_the_worst_observations_are_shown_with_their_own_frames(model, videos, temporary, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(videos.parents[1]))
    result = run("check", "--samples=3", model, "--data", "lab/blocks", "--probes", 0, "--max-error", 0, "--json")
    assert result.returncode == 1, result.stderr
    report, page = json.loads(result.stdout), Path("tachy-check.html").read_text(encoding="utf-8")
    assert report["data"] == "lab/blocks"
    assert [joint["name"] for joint in report["joints"]] == JOINTS
    assert sorted(each["episode"] for each in report["worst"]) == list(range(EPISODES))
    assert "<code>lab/blocks</code>" in page
    for each, shown in zip(report["worst"], page.split("<article>")[1:], strict=True):
        assert each["prompt"] == f"block {each['episode']}"
        assert f"episode {each['episode']}, frame {each['frame']}" in shown
        images = [Image.open(io.BytesIO(base64.b64decode(text))) for text in re.findall('base64,(.*?)"', shown)]
        expected = [colour(each["episode"], each["frame"], camera) for camera in range(len(CAMERAS))]
        np.testing.assert_allclose(np.mean(images, axis=(1, 2)), expected, atol=10)  # Both codecs are lossy.
    assert files_in(temporary) == []


def test_calibrate_takes_images_from_the_hubs_cache(model, hub_cache):
    repository, commit = hub_cache / "datasets--lab--cached", "1" * 40
    write_dataset(repository / "snapshots" / commit, "image")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    result = run("calibrate", model, "--data=lab/cached", "--samples", 2, "--max-error", 9, "--out", "mix.json")
    assert result.returncode == 0, result.stderr
    assert json.loads(Path("mix.json").read_bytes())["measured"]["observations"] == 2


def test_an_interruption_leaves_nothing(model, videos, temporary):
    with subprocess.Popen([*COMMAND, "check", model, "--data", videos], stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("using") for line in process.stderr)
        opened = [os.path.realpath(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert any(path.startswith(str(temporary)) for path in opened)
    assert files_in(temporary) == []


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--samples", "many"], 2, "--samples"),
        (["--colour"], 2, "--colour"),
        (["--against", "recorded"], 1, "holds no answers"),
        (["--out", "blocks/meta/info.json"], 1, "would overwrite the input"),
    ],
)
def test_flags_are_refused_before_the_data_is_read(model, videos, flags, status, message):
    result = run("check", model, "--data", shutil.copytree(videos, "blocks"), *flags)
    assert result.returncode == status
    assert message in result.stderr
    assert "Reading" not in result.stderr


@pytest.mark.parametrize(
    ("key", "names", "message"),
    [
        ("observation.state", JOINTS[::-1], "state of blocks has its joints in another order: gripper.pos, yaw.pos"),
        ("action", {"motors": [*JOINTS[:-1], "claw.pos"]}, "action of blocks has other joints: .*claw.pos; expected"),
    ],
)
def test_other_joints_are_named(model, videos, key, names, message):
    file = Path(shutil.copytree(videos, "blocks"), "meta/info.json")
    info = json.loads(file.read_bytes())
    info["features"][key]["names"] = names
    file.write_text(json.dumps(info))
    with pytest.raises(package.Error, match=message):
        package.check(model, "blocks")


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("*.mp4", Path.unlink, "blocks is empty, or lacks some of its files"),
        ("tasks.parquet", Path.unlink, "blocks is empty, or lacks some of its files"),
        ("*.mp4", lambda file: file.write_bytes(b"?"), "cannot read frame 0 of blocks"),
        ("info.json", lambda file: file.write_bytes(b"{"), "cannot open blocks"),
    ],
)
def test_a_damaged_data_set_is_named(model, videos, pattern, damage, message):
    damage(next(Path(shutil.copytree(videos, "blocks")).rglob(pattern)))
    with pytest.raises(package.Error, match=message):
        package.check(model, "blocks")


def test_a_hub_id_is_not_downloaded(model):
    with pytest.raises(package.Error, match="hf download --repo-type dataset lab/absent --revision v2"):
        package.check(model, "lab/absent@v2")
