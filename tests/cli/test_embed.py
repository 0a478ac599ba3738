"""`tachy embed` against transformers, on tiny SYNTHETIC checkpoints. bench/embedding_accuracy.py runs real ones."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from arrays import score
from dinov2 import write_dinov2
from siglip import write_siglip_vision
from vision import ANSWERS, EMBEDDINGS, picture

# GELU's tanh form would be off by 1e-4, so the usual limit for fp32 is too loose. Each precision must also show.
ERRORS = {"fp32": (0, 1e-5), "bf16": (1e-4, 0.02), "fp8": (0.01, 0.10)}


@pytest.fixture
def run(tachy, tmp_path):
    def run(pictures, *flags):
        files = [tmp_path / f"{index}.png" for index in range(len(pictures))]
        for image, file in zip(pictures, files, strict=True):
            image.save(file)
        return tachy("embed", tmp_path, *files, "--out", tmp_path / "out.npy", *flags)

    write_dinov2(tmp_path)
    return run


@pytest.fixture
def embed(run, tmp_path):
    def embed(pictures, *flags):
        result = run(pictures, *flags)
        if "has no FP8" in result.stderr:
            pytest.skip("this GPU has no FP8")
        assert result.returncode == 0, result.stderr
        return np.load(tmp_path / "out.npy")

    return embed


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("name", EMBEDDINGS)
def test_tokens(embed, tmp_path, device, name, precision):
    case = EMBEDDINGS[name]
    case.write(tmp_path)
    flags = ["--precision", precision, "--device", device, *(["--size={}x{}".format(*case.size)] if case.size else [])]
    tokens = embed([picture(*size) for size in case.pictures], "--all-tokens", *flags)
    least, most = ERRORS[precision]
    for got, want in zip(tokens, np.load(ANSWERS)[name], strict=True):
        assert score(got[:1], want[:1])[0] <= most
        assert least <= score(got[1:], want[1:])[0] <= most


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", [name for name, case in EMBEDDINGS.items() if not case.size])
def test_pooled(embed, tmp_path, device, name, precision):
    case = EMBEDDINGS[name]
    case.write(tmp_path)
    pooled = embed([picture(*size) for size in case.pictures], "--precision", precision, "--device", device)
    least, most = ERRORS[precision]
    for got, want in zip(pooled, np.load(ANSWERS)[f"{name}_pooled"], strict=True):
        assert least <= score(got, want)[0] <= most


def test_class_tokens_in_batches_of_which_the_last_is_short(embed, device):
    order = np.arange(331) % 3 % 2
    pictures = [picture(*size) for size in EMBEDDINGS["dinov2"].pictures]
    features = embed([pictures[index] for index in order], "--precision=fp32", "--device", device)
    assert np.allclose(features, np.load(ANSWERS)["dinov2"][order, 0], rtol=0, atol=5e-5)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGBA"])
def test_pictures_are_converted_as_pillow_does(embed, mode):
    image = picture(40, 67).convert(mode)
    assert np.allclose(*embed([image, image.convert("RGB")], "--device=cpu"), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "change", "flags", "message"),
    [
        ("config", {}, ["--size=70x69"], "multiples of 14"),
        ("config", {}, ["--size=70"], "--size is '70'; expected WxH"),
        ("config", {}, ["absent.png"], "absent.png"),
        ("config", {"model_type": "vit"}, [], 'has the model_type "vit"'),
        ("config", {"num_attention_heads": 3}, [], "a divisor of hidden_size"),
        ("config", {"num_hidden_layers": 3}, [], "encoder.layer.2.norm1.weight is missing"),
        ("config", {"num_hidden_layers": 1}, [], "is not part of the model"),
        ("config", {"image_size": 84}, [], "has shape [1, 26, 128]; expected [1, 37, 128]"),
        ("preprocessor_config", {"do_center_crop": False}, [], "give one with --size"),
        ("preprocessor_config", {"size": {"shortest_edge": 60}}, [], "scaled to 60x100 and cropped to 70x70"),
        ("preprocessor_config", {"image_std": [1, 0, 1]}, [], "image_std[1]"),
        ("preprocessor_config", {"do_pad": True}, [], "do_pad"),
        ("preprocessor_config", {"resample": 1}, [], "resample"),
    ],
)
def test_refusals(run, tmp_path, file, change, flags, message):
    path = tmp_path / f"{file}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    result = run([picture(40, 67)], "--device=cpu", *flags)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "out.npy").exists()


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"hidden_act": "gelu"}, [], "hidden_act"),
        ({"num_channels": 1}, [], "num_channels"),
        ({"vision_use_head": False}, [], "vision_use_head"),
        ({"num_attention_heads": 3}, [], "is not 3 whole heads"),
        ({"architectures": ["SiglipForImageClassification"]}, [], "without a task's head"),
        ({"model_type": "siglip2"}, [], "is not a model that tachy runs"),
        ({"image_size": 42}, [], "would be 48x48; this model takes only 42x42"),
        ({}, ["--size=42x42"], "takes only 48x48"),
    ],
)
def test_refusals_of_siglip(run, tmp_path, change, flags, message):
    write_siglip_vision(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    result = run([picture(40, 67)], "--device=cpu", *flags)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(("preset", "width"), [("dinov2-small", 384), ("dinov3-small", 384), ("siglip-base", 768)])
def test_presets(tachy, preset, width):
    result = tachy("plan", preset, "--device=cuda")
    assert result.returncode == 0, result.stderr
    assert f"x{width} -> {4 * width}" in result.stdout


def test_a_forgotten_name_after_out_costs_no_picture(tachy, tmp_path):
    (model := tmp_path / "model").mkdir()
    write_dinov2(model)
    files = [tmp_path / "a.png", tmp_path / "b.png"]
    for file in files:
        picture(40, 67).save(file)
    assert "ends in .npy" in tachy("embed", model, "--out", *files).stderr
    assert files[0].read_bytes() == files[1].read_bytes()


def test_registers_of_dinov2_are_not_dropped(run, tmp_path):
    registers = {"embeddings.register_tokens": np.ones((1, 4, 128), np.float32)}
    save_file(load_file(tmp_path / "model.safetensors") | registers, tmp_path / "model.safetensors")
    result = run([picture(40, 67)], "--device=cpu")
    assert result.returncode == 1
    assert "register_tokens is not part of the model" in result.stderr


def test_damaged_weights_give_no_features(run, tmp_path):
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["layernorm.bias"][7] = np.nan
    save_file(tensors, tmp_path / "model.safetensors")
    assert "not finite" in run([picture(40, 67)], "--device=cpu").stderr
    assert not (tmp_path / "out.npy").exists()
