"""`tachy depth` against the makers' Depth Anything 3, on a tiny SYNTHETIC checkpoint."""

import json
import math

import numpy as np
import pytest
from PIL import ExifTags, Image
from safetensors.numpy import load_file, save_file

from da3 import ANSWERS, CASES, DEEP, FOCAL, write_checkpoint
from tachy import load_model
from vision import picture

SMALL = CASES["area_then_cubic"]
SKY_BIAS = "model.head.scratch.sky_output_conv2.2.bias"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture(*SMALL.picture).save("in.png")
    return write_checkpoint(tmp_path / "model")


@pytest.fixture
def depth(tachy, model):
    def depth(*flags, image="in.png", device="cpu", resolution=SMALL.resolution):
        given = [f"--device={device}", "--precision=fp32", *[f"--resolution={resolution}"] * (resolution != 504)]
        result = tachy("depth", model, image, "--out=out.npy", *given, *flags)
        assert result.returncode == 0, result.stderr
        return np.load("out.npy")

    return depth


@pytest.fixture
def refusal(tachy, model, tmp_path):
    def refusal(*flags):
        result = tachy("depth", model, "in.png", "--out=out.npy", "--device=cpu", "--resolution=70", *flags)
        assert result.returncode in (1, 2), result.stderr
        assert not (tmp_path / "out.npy").exists()
        return result.stderr

    return refusal


def expected(kind, name="area_then_cubic"):
    return np.load(ANSWERS)[f"{name}/{kind}"]


def change_config(model, place, value):
    config = inner = json.loads((model / "config.json").read_bytes())
    *parents, key = place.split(".")
    for parent in parents:
        inner = inner[parent]
    inner[key] = value
    (model / "config.json").write_text(json.dumps(config), encoding="utf-8")


def change_tensors(model, change):
    tensors = load_file(model / "model.safetensors") | change
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, model / "model.safetensors")


@pytest.mark.parametrize("name", CASES)
def test_metres(depth, device, name):
    case = CASES[name]
    picture(*case.picture).save("in.png")
    metres = depth(f"--focal={FOCAL}", "--sky=sky.npy", device=device, resolution=case.resolution)
    assert (metres.dtype, metres.shape) == (np.float32, tuple(expected("shape", name)))
    is_sky = np.load("sky.npy") == 1
    np.testing.assert_allclose(metres[is_sky], np.quantile(metres[~is_sky], 0.99), rtol=1e-6)

    got, sky, want = metres[:: case.step, :: case.step], expected("sky", name), expected("metres", name)
    np.testing.assert_array_equal(is_sky[:: case.step, :: case.step], sky)
    np.testing.assert_allclose(got[~sky], want[~sky], rtol=1e-4)
    # Of more than 100,000 pixels, the reference takes the percentile of a random sample.
    np.testing.assert_allclose(got[sky], want[sky], rtol=1e-2 if np.sum(~is_sky) > 100_000 else 1e-4)


def test_bf16_is_nearly_as_exact_as_the_references_own(model, device):
    with load_model(write_checkpoint(model, DEEP), device=device, precision="bf16", resolution=70) as loaded:
        got = loaded.run(image=picture(*SMALL.picture), relative=True)["depth"]
    ours, theirs = (np.linalg.norm(each - expected("fp32", "deep")) for each in (got, expected("bf16", "deep")))
    assert ours <= 1.3 * theirs  # It is 1.05 times, and 1.43 with the whole head in bf16.


def test_every_way_to_give_the_focal_length(depth):
    width, height = SMALL.picture
    degrees = math.degrees(2 * math.atan(width / 2 / FOCAL))
    millimetres = FOCAL / math.hypot(width, height) * math.hypot(36, 24)
    np.testing.assert_allclose(depth(f"--fov={degrees}"), expected("metres"), rtol=1e-4)
    np.testing.assert_allclose(depth(f"--focal-35mm={millimetres}"), expected("metres"), rtol=1e-4)
    np.testing.assert_allclose(depth("--relative"), expected("relative"), rtol=1e-4)


def test_the_field_of_view_is_that_of_the_upright_image(depth):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    picture(*SMALL.picture).transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=turned)
    np.testing.assert_array_equal(depth("--fov=50", image="turned.png"), depth("--fov=50"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "metres need the camera's focal length. Give --focal PIXELS"),
        (["--preview=look.png"], "metres need the camera's focal length"),
        (["--focal=12"], "Millimetres go in --focal-35mm"),
        (["--focal=nan"], "expected a number"),
        (["--fov=1.2"], "expected a number from 4 to 150"),
        (["--focal=150", "--fov=60"], "excludes"),
        (["--focal=150", "--relative"], "--relative excludes a focal length"),
    ],
)
def test_no_scale_is_guessed(refusal, flags, message):
    assert message in refusal(*flags)


def test_the_model_of_relative_depth_gives_no_metres(depth, refusal, model):
    change_config(model, "model_name", "da3mono-large")
    assert "only relative depth" in refusal("--focal=150")
    assert "ask for --relative" in refusal()
    np.testing.assert_allclose(depth("--relative"), expected("relative"), rtol=1e-4)


def test_the_preview_is_inverse_depth(depth):
    nearness = 1 / depth("--relative", "--preview=look.png")
    black, white = np.percentile(nearness, [2, 98], method="inverted_cdf")
    want = 255 * np.clip((nearness - black) / (white - black), 0, 1)
    assert np.abs(np.asarray(Image.open("look.png")) - want[..., None]).max() <= 1


def test_nothing_is_filled_in_if_all_or_none_is_sky(depth, model):
    ground = ~expected("sky")
    for bias in (-100, 100):
        change_tensors(model, {SKY_BIAS: np.float32([bias])})
        got = depth("--relative", "--sky=sky.npy")
        assert np.all(np.load("sky.npy") == (bias > 0))
        np.testing.assert_allclose(got[ground], expected("relative")[ground], rtol=1e-4)
        assert np.ptp(got[~ground]) > 0.1


def test_python_takes_images_of_several_sizes(model):
    with load_model(model, device="cpu", resolution=70) as loaded:
        for name in ("area_then_cubic", "halved"):
            result = loaded.run(image=picture(*CASES[name].picture), focal=FOCAL, relative=False, sky=True)
            np.testing.assert_allclose(result["depth"], expected("metres", name), rtol=1e-4)
            np.testing.assert_array_equal(result["sky"], expected("sky", name))


def test_a_narrow_image_and_a_png_result_are_refused(refusal, tachy, model):
    assert "ends in .npy" in tachy("depth", model, "in.png", "--relative", "--out=out.png").stderr
    picture(200, 3).save("in.png")
    assert "the image is 200x3, which is too narrow" in refusal("--relative")


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("model_name", "da3nested-giant-large", "expected da3metric-large or da3mono-large"),
        ("config", {}, "out_layers must be four different ones"),
        ("config.cam_dec", {"dim_in": 1}, "cam_dec"),
        ("config.net.alt_start", 4, "alt_start is 4"),
        ("config.net.cat_token", None, "cat_token"),
        ("config.net.name", "vitg", "vitg"),
        ("config.net.out_layers", [0, 1, 1, 4], "four different ones"),
        ("config.net.out_layers", [0, 1, 4], "expected four layers"),
        ("config.head.activation", "relu", "activation"),
        ("config.head.pos_embed", True, "pos_embed"),
        ("config.head.fusion_block_inplace", True, "fusion_block_inplace"),
    ],
)
def test_unsupported_settings(refusal, model, place, value, message):
    change_config(model, place, value)
    assert message in refusal("--relative")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({SKY_BIAS: None}, "sky_output_conv2.2.bias is missing"),
        ({SKY_BIAS: np.float32([np.nan])}, "not finite"),
        ({"model.head.scratch.output_conv2.2.bias": np.float32([200])}, "not finite"),
        ({"model.backbone.pretrained.camera_token": np.zeros(1, np.float32)}, "is not part of the model"),
        ({"model.backbone.pretrained.norm.weight": np.zeros(100, np.float32)}, "a multiple of 64"),
    ],
)
def test_bad_weights(refusal, model, change, message):
    change_tensors(model, change)
    assert message in refusal("--relative")
