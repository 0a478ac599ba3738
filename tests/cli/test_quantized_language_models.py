"""Language models that hold codes and scales: those that `tachy quantize` saves, and compressed-tensors'."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from decoder import SETTINGS, TOKENS, run_tachy, widen_experts, write_checkpoint
from pi05_edit import Folder, read_tensors, write_tensors


@pytest.fixture
def tiny(tmp_path):
    def write(name):
        write_checkpoint(name, tmp_path / name)
        if name == "like_26b":
            widen_experts(tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def logits(program):
    def run(model, *flags, device="cpu"):
        return run_tachy(program.with_name("run_decoder"), model, [TOKENS], "--context", 48, "--device", device, *flags)

    return run


def error(actual, expected):
    """Of the typical row, as rounding sends a few tokens to other experts."""
    return np.median(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1))


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, precision) for name in SETTINGS for precision in ("fp8", "nvfp4")),
        ("like_26b", "int8"),
        ("like_26b", "mxfp4-simulated"),
        ("qwen3", "mxfp8"),
    ],
)
def test_a_saved_model_gives_the_bits_of_quantising_at_load(tiny, save, logits, device, name, precision):
    model = tiny(name)
    saved = save(model, "--precision", precision)
    for chunk in (1, 48):
        expected = logits(model, "--chunk", chunk, "--precision", precision, device=device)
        assert np.array_equal(logits(saved, "--chunk", chunk, device=device), expected)


def test_experts_and_a_tied_head_are_stored_as_codes(tiny, save, tmp_path):
    model = Folder(tiny("like_26b"), tmp_path / "with_tower")
    with model.tensors() as tensors:
        tensors["model.vision_tower.weight"] = np.ones(3, "f4")
        table = tensors["model.language_model.embed_tokens.weight"]
    stored = read_tensors(save(model.path, "--precision", "int8") / "model.safetensors")
    stack = "model.language_model.layers.0.experts.down_proj"
    assert stored[f"{stack}.weight_rotated"].shape == (8 * 128, 96)
    assert stored["lm_head.weight_rotated"].shape == table.shape
    assert np.array_equal(stored["model.language_model.embed_tokens.weight"], table)
    assert not {stack, "model.vision_tower.weight"} & stored.keys()


@pytest.mark.parametrize(
    "overrides",
    [
        ["*.1.experts.*=fp8", "*.2.experts.down*=bf16", "*.3.experts.gate*=fp32", "*embed_tokens*=nvfp4-simulated"],
        ["*o_proj*=int8", "*.layers.0.self_attn.q_proj*=mxfp8", "*embed_tokens*=fp32"],
    ],
)
def test_overrides_are_saved_and_any_other_precision_runs(tiny, save, logits, overrides):
    model = tiny("like_26b")
    flags = ["--precision", "nvfp4", *(f"--override={override}" for override in overrides)]
    saved, expected = save(model, *flags), logits(model, *flags)
    assert np.array_equal(logits(saved), expected)
    for other in ("bf16", "fp8"):
        assert 0 < error(logits(saved, "--precision", other), expected) < 0.6


def test_a_sharded_model_of_links_is_saved_with_what_a_chat_needs(tachy, language_model, save, tmp_path):
    model = shutil.copytree(
        language_model, tmp_path / "snapshot", copy_function=lambda old, new: Path(new).symlink_to(old)
    )
    shard = (model / "model.safetensors").rename(model / "model-1.safetensors")
    index = {"weight_map": dict.fromkeys(read_tensors(shard), shard.name)}
    (model / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")
    saved = save(model, "--precision", "int8")
    names = {file.name for file in saved.iterdir() if not file.is_symlink()}
    assert names == {"tachy_quantization.json", *(file.name for file in language_model.iterdir())}

    flags = ["--prompt", "Where is the block?", "--greedy", "--max-tokens", 12, "--device", "cpu"]
    expected, result = tachy("chat", model, "--precision", "int8", *flags), tachy("chat", saved, *flags)
    assert (result.returncode, result.stdout) == (0, expected.stdout), result.stderr


def test_saving_refuses_what_it_cannot_do_and_leaves_nothing(tachy, tiny, save, tmp_path):
    model = tiny("llama")
    saved = save(model, "--precision", "mxfp4")
    damaged = Folder(model, tmp_path / "damaged")
    with damaged.tensors() as tensors:
        tensors["lm_head.weight"][3, 5] = np.nan
    for arguments, message in [
        ([model], "expected --precision"),
        ([saved, "--precision", "fp8"], "quantised already"),
        ([model, "--precision", "fp8", "--robot", "aloha"], "--robot does not apply"),
        ([model, "--precision", "fp8", "--override", "*=bf16"], "no matrix would be"),
        ([damaged.path, "--precision", "fp8"], "NaN"),
    ]:
        result = tachy("quantize", *arguments, "--out", tmp_path / "out")
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert set(tmp_path.iterdir()) == {model, saved, damaged.path}


def test_a_checkpoint_in_compressed_tensors_layout(tiny, logits, tmp_path):
    """W8A8, written here as that library names and describes it."""
    model = tiny("qwen3")
    folder, rounded = Folder(model, tmp_path / "compressed"), read_tensors(model / "model.safetensors")
    with folder.tensors() as tensors:
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            scales = abs(tensors[name]).max(1, keepdims=True) / np.float32(127.5)
            codes = np.clip(np.rint(tensors[name] / scales), -128, 127).astype("i1")
            tensors |= {name: codes, f"{name}_scale": scales}
            rounded[name] = codes * scales
    write_tensors(model / "model.safetensors", rounded)
    numbers = {"type": "int", "num_bits": 8, "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": numbers | {"strategy": "channel"},
        "input_activations": numbers | {"strategy": "token", "dynamic": True},
    }
    with folder.json() as config:
        scheme = {"quant_method": "compressed-tensors", "format": "int-quantized", "ignore": ["lm_head"]}
        config["quantization_config"] = scheme | {"config_groups": {"group_0": group}}
    expected = logits(model)
    assert error(logits(folder.path, "--precision", "fp32"), expected) < 1e-5
    assert 1e-3 < error(logits(folder.path), expected) < 0.05
    assert np.array_equal(logits(folder.path), logits(folder.path, "--precision", "int8"))
