"""A request that does not fit the policy is refused before the weights load, with a message that names the cause."""

import numpy as np
import pytest
from PIL import Image


def assert_refused_early(act, *words):
    assert "Planning" not in act.assert_refused(*words).stderr


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("--state", "0,0,0,0,0,0,0", ["7 values", "expected 8"]),
        ("--state", "0,0,0,0,0,0,0,0,0", ["9 values", "expected 8"]),
        ("--state", "0,0,nan,0,0,0,0,0", ["state[2] is nan", "finite"]),
        ("--state", "-inf,0,0,0,0,0,0,0", ["state[0] is -inf"]),
        ("--state", "0,1e39,0,0,0,0,0,0", ["state[1] is inf"]),
        ("--state", "0,,0,0,0,0,0,0", ["state[1] is ''"]),
        ("--state", "0 0 0 0 0 0 0 0", ["commas"]),
        ("--state", None, ["--state is required"]),
        ("--prompt", "stack the cups " * 100, ["limit is 200", "Shorten"]),
        ("--prompt", None, ["--prompt is required"]),
        ("--seed", 1, ["--noise excludes --seed"]),
        ("--precision", "fp16", ["fp16", "bf16"]),
        ("--tokenizer", "absent.model", ["absent.model"]),
        ("--out", "absent/actions.npy", ["cannot write absent/actions.npy"]),
    ],
)
def test_flag(act, flag, value, words):
    act.flags[flag] = value
    assert_refused_early(act, *words)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["front"], ["'front' is unknown", "observation.images.base_0_rgb", "observation.images.right_wrist_0_rgb"]),
        (["wrist_0_rgb"], ["unknown"]),
        (["base_0_rgb", "observation.images.base_0_rgb"], ["two images"]),
        ([], ["no image", "observation.images.base_0_rgb"]),
    ],
)
def test_camera_names(act, names, words):
    act.images = [(name, act.images[0][1]) for name in names]
    assert_refused_early(act, *words)


def test_ambiguous_camera(act, folder):
    with folder.json() as config:
        config["input_features"]["observation.depth.base_0_rgb"] = {"type": "VISUAL", "shape": [3, 224, 224]}
    act.images = [("base_0_rgb", act.images[0][1])]
    assert_refused_early(act, "ambiguous", "observation.depth.base_0_rgb")


@pytest.mark.parametrize(
    ("mode", "size", "name", "words"),
    [
        ("L", (8, 8), "frame.png", "grey"),
        ("L", (8, 8), "frame.jpg", "grey"),
        ("I;16", (8, 8), "frame.png", "depth"),
        ("L", (8, 8), "frame.bmp", "grey"),
        ("RGB", (8, 8), "frame.tiff", "not a JPEG, PNG, WebP or BMP"),
        ("P", (8193, 8192), "frame.png", "8193x8192"),
        ("RGB", (300, 1), "frame.png", "leaves no pixel"),
    ],
)
def test_kind_of_image(act, tmp_path, mode, size, name, words):
    Image.new(mode, size).save(tmp_path / name)
    act.images = [("base_0_rgb", tmp_path / name)]
    assert_refused_early(act, words)


@pytest.mark.parametrize("name", ["frame.png", "frame.jpg"])
@pytest.mark.parametrize("kept", [4, 30, 700, -500])
def test_truncated_image(act, tmp_path, name, kept):
    file = tmp_path / name
    Image.open(act.images[0][1]).save(file)
    file.write_bytes(file.read_bytes()[:kept])
    act.images = [("base_0_rgb", file)]
    assert_refused_early(act, name, "truncated")


@pytest.mark.parametrize(
    ("noise", "words"),
    [
        (np.zeros((50, 7), np.float32), "(50,7); expected (50,32)"),
        (np.zeros((2, 50, 32), np.float32), "expected (50,32)"),
        (np.zeros((50, 32), np.int32), "expected float32"),
        (np.full((50, 32), np.nan), "NaN"),
    ],
)
def test_noise(act, tmp_path, noise, words):
    act.flags["--noise"] = tmp_path / "noise.npy"
    np.save(act.flags["--noise"], noise)
    assert_refused_early(act, words)


def test_cuda_without_a_gpu(act, no_gpu):
    act.flags["--device"] = "cuda"
    act.assert_refused("no GPU", "--device cpu")


def test_reordered_cameras(act, folder):
    assert "different orders" not in act.run().stderr
    with folder.json() as config:
        config["input_features"] = dict(reversed(config["input_features"].items()))
    assert_refused_early(act, "list the cameras in different orders", '"camera_order"')
