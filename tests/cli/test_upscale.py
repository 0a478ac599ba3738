"""`tachy upscale` against spandrel, on tiny SYNTHETIC checkpoints."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from safetensors.numpy import load_file, save_file

from tachy import load_model
from vision import ANSWERS, UPSCALINGS, Upscaling, picture


@pytest.fixture
def model(tmp_path):
    UPSCALINGS["x4"].write(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def upscale(tachy, model, tmp_path):
    def upscale(case, *flags):
        case.write(model)
        picture(*case.picture).save(tmp_path / "in.png")
        result = tachy("upscale", model, tmp_path / "in.png", "--out", tmp_path / "out.png", *flags)
        assert result.returncode == 0, result.stderr
        return np.asarray(Image.open(tmp_path / "out.png"), int), result.stderr

    return upscale


def assert_same_but_for_ties(got, want):
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= 1
    assert np.mean(got != want) < 0.002


@pytest.mark.parametrize("name", UPSCALINGS)
def test_pixels(upscale, device, name):
    got, _ = upscale(UPSCALINGS[name], "--device", device, "--precision=fp32")
    assert_same_but_for_ties(got, np.load(ANSWERS)[name])


def test_bf16(upscale, device):
    got, _ = upscale(UPSCALINGS["x4"], "--device", device, "--precision=bf16")
    assert 0 < np.abs(got - np.load(ANSWERS)["x4"]).max() <= 4


@pytest.mark.parametrize(
    ("case", "tiles"),
    [(Upscaling("real", (131, 3), doublings=1), 3), (Upscaling("real", (101, 99), unshuffle=2), 4)],
    ids=["plain", "unshuffled"],
)
def test_tiles_leave_no_seam(upscale, case, tiles):
    tiled, said = upscale(case, "--device=cpu", "--tile=96")
    assert f"from {tiles} tiles" in said
    assert_same_but_for_ties(tiled, upscale(case, "--device=cpu", "--tile=0")[0])


def sprite(mode):
    image = picture(19, 13)
    if mode in ("RGB", "L", "P"):  # One colour stands for transparency.
        image = image.convert(mode)
        image.info["transparency"] = image.getpixel((0, 0))
        return image
    image.putalpha(picture(13, 19).convert("L").transpose(Image.Transpose.TRANSPOSE))
    return image.convert(mode)


def bmp_with_masks(image):
    """Pillow reads alpha from these, but does not write them."""
    masks = (0xFF, 0xFF00, 0xFF0000, 0xFF000000)
    header = struct.pack("<IiiHHI20x4I", 108, image.width, -image.height, 1, 32, 3, *masks).ljust(108, b"\0")
    return b"BM" + struct.pack("<III", 0, 0, 122) + header + image.tobytes()


@pytest.mark.parametrize("name", ["RGBA.png", "LA.png", "RGB.png", "L.png", "P.png", "RGBA.webp", "RGBA.bmp"])
def test_alpha_is_enlarged_as_pillow_does(tachy, model, tmp_path, name):
    file, out = tmp_path / name, tmp_path / "out.png"
    if file.suffix == ".bmp":
        file.write_bytes(bmp_with_masks(sprite(file.stem)))
    else:
        turned = Image.Exif()
        turned[ExifTags.Base.Orientation] = 6
        sprite(file.stem).save(file, exif=turned)
    small = ImageOps.exif_transpose(Image.open(file)).convert("RGBA")
    assert tachy("upscale", model, file, "--out", out, "--device=cpu").returncode == 0
    large = np.asarray(Image.open(out))
    alpha = np.asarray(small.getchannel("A").resize((4 * small.width, 4 * small.height), Image.Resampling.BICUBIC))
    assert np.ptp(alpha) > 100
    np.testing.assert_array_equal(large[..., 3], alpha)
    with load_model(model, device="cpu") as loaded:
        np.testing.assert_array_equal(large[..., :3], loaded.run(image=small.convert("RGB"))["image"])
        np.testing.assert_array_equal(large, loaded.run(image=small)["image"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"body.0.rdb1.conv1.weight": None}, "holds no RRDBNet"),
        ({"conv_hr.bias": None}, "conv_hr.bias is missing"),
        ({"conv_first.weight": np.zeros((24, 1, 3, 3), np.float32)}, "has shape [24, 1, 3, 3]; expected [24, 3, 3, 3]"),
        ({"body.0.rdb1.conv1x1.weight": np.zeros(1, np.float32)}, "is not part of the model"),
        ({"conv_last.bias": np.full(3, np.nan, np.float32)}, "not finite"),
    ],
)
def test_bad_weights(tachy, model, tmp_path, change, message):
    save_file({name: tensor for name, tensor in (load_file(model) | change).items() if tensor is not None}, model)
    picture(3, 3).convert("L").save(tmp_path / "in.jpg")
    result = tachy("upscale", tmp_path, tmp_path / "in.jpg", "--out", tmp_path / "out.png", "--device=cpu")
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "out.png").exists()


def test_bad_arguments(tachy, model, tmp_path):
    picture(3, 3).save(given := tmp_path / "in.png")
    out = tmp_path / "out.png"
    assert "write to another file" in tachy("upscale", model, given, "--out", given).stderr
    assert "expected at least 96" in tachy("upscale", model, given, "--out", out, "--tile=64").stderr
    assert "convert it to safetensors" in tachy("upscale", "RealESRGAN_x4plus.pth", given, "--out", out).stderr
    assert not out.exists()
