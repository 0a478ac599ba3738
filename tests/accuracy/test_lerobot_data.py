"""Needs Python 3.12, `lerobot[pi,dataset]==0.6.1`, `sentencepiece`, `protobuf` and `msgpack`."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("lerobot.datasets.lerobot_dataset", exc_type=ImportError)

from lerobot.datasets.lerobot_dataset import LeRobotDataset  # noqa: E402

import tachy as package  # noqa: E402
from pi05_reference import Reference  # noqa: E402
from tachy import _recording as records  # noqa: E402

POLICY = Path(__file__).parents[2] / "share/tachy/demo"
CAMERA = "observation.images.top"


@pytest.fixture(scope="module")
def reference():
    loaded = Reference(POLICY)
    return loaded.policy, loaded.preprocess, loaded.postprocess


def write_dataset(recording, camera=CAMERA):
    vector = {"dtype": "float32", "shape": (3,), "names": None}
    image = {"dtype": "image", "shape": (56, 56, 3), "names": ["height", "width", "channels"]}
    features = {camera: image, "observation.state": vector, "action": vector}
    dataset = LeRobotDataset.create("toy/table", 10, features, root=Path("data").absolute(), use_videos=False)
    for record in records.read(recording, 8):
        state, action = record["state"].copy(), record["actions"][0].copy()
        dataset.add_frame(
            {camera: record["images"][CAMERA], "observation.state": state, "action": action, "task": record["prompt"]}
        )
    dataset.save_episode()
    dataset.finalize()


def test_a_data_set_gives_its_own_frames(recording):
    write_dataset(recording)
    report = package.check("demo", "data", precision="bf16", probes=0, max_error=0.2, save_recording="kept.tachy")
    assert report["passed"]
    assert report["observations"] == 8
    for kept, first in zip(records.read(Path("kept.tachy"), 8), records.read(recording, 8), strict=True):
        assert np.array_equal(kept["images"][CAMERA], first["images"][CAMERA])
        assert np.array_equal(kept["state"], first["state"])
        assert kept["prompt"] == first["prompt"]


def test_a_data_set_with_other_cameras_is_refused(recording):
    write_dataset(recording, "observation.images.side")
    with pytest.raises(package.Error, match=f"observation.images.side.*one of {CAMERA}"):
        package.check("demo", "data")


def test_against_lerobot(recording, reference):
    write_dataset(recording)
    for data in (recording, LeRobotDataset("toy/table", root="data")):
        assert 0 < package.check("demo", data, precision="fp32", lerobot=reference)["error"] < 1e-4
    assert not package.check("demo", recording, lerobot=reference, probes=0, max_error=1e-4)["passed"]


def test_lerobot_is_loaded_from_the_same_folder(recording, reference, monkeypatch):
    """Its `from_pretrained` builds only the published sizes, so that one call is replaced."""
    asked = []
    monkeypatch.setattr(
        type(reference[0]),
        "from_pretrained",
        lambda folder, config: asked.append((folder, config.dtype)) or reference[0],
    )
    assert package.check(POLICY, recording, precision="fp32", lerobot=True, samples=3)["passed"]
    assert asked == [(POLICY, "float32")]
