"""MOSS-SoundEffect 2 against its makers' pipeline, on a tiny SYNTHETIC checkpoint."""

import functools
import json
import shutil

import numpy as np
import pytest

from arrays import score
from moss_sound import CASES, FIXTURES, WEIGHTS, write_checkpoint

ANSWERS = np.load(FIXTURES / "answers.npz")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return functools.cache(lambda seconds: write_checkpoint(tmp_path_factory.mktemp("moss"), seconds))


@pytest.fixture
def sound(tachy, models, tmp_path):
    def sound(name, *flags):
        np.save(tmp_path / "noise.npy", ANSWERS[f"{name}_noise"])
        request = [f"--{key.replace('_', '-')}={value}" for key, value in CASES[name].request.items()]
        files = "--noise", tmp_path / "noise.npy", "--out", tmp_path / "out.npy"
        result = tachy("sound", models(CASES[name].most_seconds), *request, *files, *flags)
        assert result.returncode == 0, result.stderr
        return np.load(tmp_path / "out.npy")

    return sound


@pytest.mark.parametrize("name", CASES)
def test_parity(sound, device, name):
    audio = sound(name, "--device", device, "--precision=fp32")
    assert audio.shape == ANSWERS[name].shape
    assert np.abs(audio - ANSWERS[name]).max() < 1e-4


def test_bf16(sound, device):
    assert 0 < score(sound("guided", "--device", device, "--precision=bf16"), ANSWERS["guided"])[0] < 0.03


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--prompt=Rain", "--seconds=3.1"], "at most 3"),
        (["--prompt=" + "7 " * 600], "reads at most 512"),
        (["--prompt=Rain", "--guidance=1", "--negative-prompt=Wind"], "ignores the negative prompt"),
    ],
)
def test_a_request_that_it_cannot_honour_is_refused(tachy, models, tmp_path, flags, words):
    result = tachy("sound", models(3), *flags, "--out", tmp_path / "out.wav")
    assert result.returncode == 1
    assert words in result.stderr


@pytest.mark.parametrize(
    ("key", "value"),
    [("vae_type", "oobleck"), ("patch_size", [2]), ("has_image_input", True), ("freq_dim", 128), ("text_dim", 64)],
)
def test_an_unsupported_setting_is_refused_by_name(tachy, models, tmp_path, key, value):
    file = shutil.copytree(models(3), tmp_path / "model") / "transformer/config.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {key: value}), encoding="utf-8")
    result = tachy("inspect", tmp_path / "model")
    assert result.returncode == 1
    assert key in result.stderr


def test_a_quantised_copy_leaves_the_pickle_behind(models, save, tmp_path):
    folder = shutil.copytree(models(3), tmp_path / "model")
    (folder / "vae/vae_128d_48k.pth").write_bytes(b"PK")
    assert not list((save(folder, "--precision=int8") / "vae").iterdir())


def test_the_published_pickle_is_refused_until_it_is_converted(tachy, models, tmp_path):
    folder = shutil.copytree(models(3), tmp_path / "model")
    (folder / "vae/vae_128d_48k.pth").write_bytes(b"PK")
    assert tachy("inspect", folder).returncode == 0
    (folder / "vae" / WEIGHTS).unlink()
    result = tachy("inspect", folder)
    assert result.returncode == 1
    assert "is a pickle" in result.stderr
    assert WEIGHTS in result.stderr
