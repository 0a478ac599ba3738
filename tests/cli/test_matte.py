"""`tachy matte` against the makers' BiRefNet, on tiny SYNTHETIC checkpoints."""

import functools
import json

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from birefnet import CASES, FIXTURES, write_checkpoint
from vision import picture

ANSWERS = np.load(FIXTURES / "answers.npz")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return functools.cache(lambda name: write_checkpoint(tmp_path_factory.mktemp(name), name))


@pytest.fixture
def matte(tachy, tmp_path):
    def matte(model, image, *flags):
        """The cut-out, the network's alpha, and the messages."""
        image.save(tmp_path / "in.png")
        outputs = "--out", tmp_path / "out.png", "--alpha", tmp_path / "alpha.npy"
        result = tachy("matte", model, tmp_path / "in.png", *outputs, *flags)
        assert result.returncode == 0, result.stderr
        return np.asarray(Image.open(tmp_path / "out.png"), int), np.load(tmp_path / "alpha.npy"), result.stderr

    return matte


@pytest.fixture
def place(models, tmp_path):
    def place(name):
        """A folder of that name with a checkpoint's weights."""
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "model.safetensors").symlink_to(models("batch_of_one") / "model.safetensors")
        return tmp_path / name

    return place


def request(name):
    return picture(*CASES[name].picture), "--resolution={}x{}".format(*CASES[name].resolution)


@pytest.mark.parametrize("name", CASES)
def test_parity(matte, models, device, name):
    cut, alpha, _ = matte(models(name), *request(name), "--device", device, "--precision=fp32")
    assert np.ptp(ANSWERS[f"{name}_alpha"]) > 0.5
    assert np.abs(alpha - ANSWERS[f"{name}_alpha"]).max() < 1e-4
    assert cut.shape == ANSWERS[name].shape
    assert np.abs(cut - ANSWERS[name]).max() <= 1
    assert np.mean(cut != ANSWERS[name]) < 0.002


def test_bf16(matte, models, device):
    _, alpha, _ = matte(models("present"), *request("present"), "--device", device, "--precision=bf16")
    assert 0 < np.abs(alpha - ANSWERS["present_alpha"]).mean() < 0.01


def test_what_was_transparent_stays_so_and_the_preview_shows_it(matte, models, tmp_path):
    image, resolution = request("batch_of_one")
    own = np.repeat(np.uint8([0, 128, 255, 255]), 16)[:, None].repeat(32, 1)
    image.putalpha(Image.fromarray(own))
    cut, _, _ = matte(models("batch_of_one"), image, resolution, "--device=cpu", "--preview", tmp_path / "look.png")
    expected = ANSWERS["batch_of_one"]
    assert np.array_equal(cut[..., :3], expected[..., :3])
    assert np.abs(cut[..., 3] - own / 255 * expected[..., 3]).max() <= 1.5
    squares = np.where(np.add.outer(np.arange(64) // 4, np.arange(32) // 4) % 2, 204, 255).astype(np.uint8)
    over = Image.alpha_composite(Image.fromarray(squares).convert("RGBA"), Image.open(tmp_path / "out.png"))
    assert np.abs(np.asarray(Image.open(tmp_path / "look.png"), int) - np.asarray(over)[..., :3]).max() <= 1


@pytest.mark.parametrize(
    ("name", "usage", "resolution"),
    [
        ("BiRefNet", "General", "1024x1024"),
        ("birefnet", "General-HR", "2048x2048"),
        ("BiRefNet_lite-2K", "General", "2560x1440"),
        ("models--ZhengPeng7--BiRefNet_HR-matting/snapshots/0123abcd", "General", "2048x2048"),
        ("BiRefNet_dynamic", "General", "near each image's own"),
    ],
)
def test_a_published_name_tells_the_resolution(tachy, place, name, usage, resolution):
    folder = place(name)
    (folder / "handler.py").write_text(f"# Choose here.\nusage = '{usage}'\n", encoding="utf-8")
    assert f"resolution {resolution}, as BiRefNet" in tachy("inspect", f"{folder}/").stdout


def test_code_with_both_orders_of_blocks_is_refused(tachy, place):
    folder = place("BiRefNet")
    (folder / "birefnet.py").write_text("# self.get_patches_batch(x, p)\nb = image2patches(x)\n", encoding="utf-8")
    assert "order blocks differently" in tachy("inspect", folder).stderr


@pytest.mark.parametrize("code", ["birefnet.BiRefNet", "briaai/RMBG-2.0--birefnet.BiRefNet"])
def test_a_download_without_the_code_that_tells_its_revision_is_refused(tachy, place, code):
    folder = place("BiRefNet")
    config = {"auto_map": {"AutoModelForImageSegmentation": code}}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    assert "birefnet.py is missing" in tachy("inspect", folder).stderr
    (folder / "birefnet.py").write_text("self.get_patches_batch(x, x4)\n", encoding="utf-8")
    assert "as before November 2024" in tachy("inspect", folder).stdout


def test_a_dynamic_model_takes_an_image_near_its_own_size(matte, place):
    _, alpha, said = matte(place("BiRefNet_dynamic"), picture(300, 20), "--device=cpu")
    assert alpha.shape == (256, 288)
    assert "the resolution 288x256" in said


def test_a_quantised_copy_keeps_the_resolution_and_the_revision(matte, models, save):
    image, resolution = request("old")
    at_load = matte(models("old"), image, resolution, "--device=cpu", "--precision=fp8")[1]
    assert np.array_equal(matte(save(models("old"), resolution, "--precision=fp8"), image, "--device=cpu")[1], at_load)


@pytest.mark.parametrize(
    ("flags", "preprocessor", "words"),
    [
        ([], None, "give --resolution WxH"),
        (["--resolution=1000x1024"], None, "multiples of 32"),
        (["--resolution=4096x4096"], None, "at most 9437184 pixels"),
        ([], {"size": {"width": 64, "height": 64}, "image_mean": [0.5] * 3}, "image_mean"),
        ([], {"size": {"width": 64, "height": 64}, "resample": 3}, "resample"),
    ],
)
def test_a_resolution_or_a_preprocessor_that_does_not_suit_is_refused(tachy, place, flags, preprocessor, words):
    folder = place("mine")
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor), encoding="utf-8")
    result = tachy("inspect", folder, *flags)
    assert result.returncode == 1
    assert words in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("bb.layers.", "bb.block", "no Swin backbone"), ("conv_ms_spvn_4", "decoder_block4.conv_resi", "conv_resi")],
)
def test_another_architecture_is_refused(tachy, models, tmp_path, old, new, words):
    tensors = load_file(models("present") / "model.safetensors")
    save_file({"module." + name.replace(old, new): x for name, x in tensors.items()}, tmp_path / "BiRefNet.safetensors")
    result = tachy("inspect", tmp_path / "BiRefNet.safetensors")
    assert result.returncode == 1
    assert words in result.stderr
