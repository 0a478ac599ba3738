"""`tachy.check` on LeRobot's data sets, and against its policy. The weights of the runs are synthetic."""

import json
from pathlib import Path

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import tachy as package
from lerobot_runs import write_run
from pi05_edit import read_tensors
from pi05_reference import Reference
from rig import CAMERAS, FRAME, JOINTS, STATE, TASK, observation
from tachy import _recording as records

DEMO = Path(__file__).parents[3] / "share/tachy/demo"
FRAMES = 4


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    image = {"dtype": "image", "shape": FRAME, "names": ["height", "width", "channels"]}
    features = {f"observation.images.{name}": image for name in CAMERAS}
    for key, values in (("observation.state", STATE), ("action", JOINTS)):
        features[key] = {"dtype": "float32", "shape": (len(values),), "names": None}
    root = tmp_path_factory.mktemp("dataset") / "blocks"
    written = LeRobotDataset.create("toy/blocks", 10, features, root=root, use_videos=False)
    for time in range(FRAMES):
        written.add_frame(observation(time) | {"action": np.zeros(len(JOINTS), np.float32), "task": TASK})
    written.save_episode()
    written.finalize()
    return root


def test_a_data_set_gives_its_own_frames(dataset, tmp_path):
    model, kept = write_run("pi05", tmp_path).path, tmp_path / "kept.tachy"
    report = package.check(model, dataset, precision="bf16", probes=0, max_error=0.2, save_recording=kept)
    assert report["passed"]
    assert report["observations"] == FRAMES
    for time, record in enumerate(records.read(kept, FRAMES)):
        np.testing.assert_equal({**record["images"], "observation.state": record["state"]}, observation(time))
        assert record["prompt"] == TASK


def test_a_data_set_with_other_cameras_is_refused(dataset):
    with pytest.raises(package.Error, match="base_0_rgb.*one of observation.images.top"):
        package.check("demo", dataset)


@pytest.mark.parametrize("name", ["pi05", "bf16", "relative", "swapped", "rtc_trained", "lora", "pi0_lora"])
def test_lerobot_is_loaded_from_the_same_folder(dataset, name, tmp_path):
    step = write_run(name, tmp_path).path.parent
    data = LeRobotDataset("toy/blocks", root=dataset)
    assert 0 < package.check(step, data, precision="fp32", lerobot=True, samples=2, probes=0)["error"] < 1e-4


def test_weights_that_lerobot_does_not_load_are_not_compared_with(dataset, tmp_path):
    """It would carry on with random ones."""
    run = write_run("pi05", tmp_path)
    (run.path / "model.safetensors").rename(run.path / "shard.safetensors")
    index = {"weight_map": dict.fromkeys(read_tensors(run.path / "shard.safetensors"), "shard.safetensors")}
    (run.path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(package.Error, match="LeRobot did not load the weights"):
        package.check(run.path, dataset, lerobot=True)


def test_a_recording_against_a_given_policy(tachy, tmp_path):
    recorded = tachy("demo", "--episodes", 2, "--device", "cpu", "--record", tmp_path, "--out", tmp_path / "demo.svg")
    assert recorded.returncode == 0, recorded.stderr
    loaded = Reference(DEMO)
    options = {"lerobot": (loaded.policy, loaded.preprocess, loaded.postprocess), "probes": 0, "max_error": 1e-4}
    assert package.check("demo", tmp_path, precision="fp32", **options)["passed"]
    assert not package.check("demo", tmp_path, precision="fp8", **options)["passed"]
