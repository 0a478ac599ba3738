"""Checkpoints that hold codes and scales: tachy's own, ModelOpt's and compressed-tensors'."""

import functools
import json
import re

import numpy as np
import pytest

from pi05_checkpoint import decode
from pi05_edit import Folder, read_tensors
from quantized import COMPRESSED, LAYER, MODELOPT, overlay

FORMATS = ["fp8", "int8", "mxfp8", "nvfp4", "mxfp4"]
DOWN = f"{LAYER}.mlp.down_proj"


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected - expected.mean(0))


@pytest.fixture
def matmuls(tachy):
    """The plan's lines for matmuls of the expert's first layer."""

    def run(model):
        result = tachy("plan", model, "--device", "cuda")
        assert result.returncode == 0, result.stderr
        return [line for line in result.stdout.splitlines() if re.search(r"expert/\w.* matmul", line)][:4]

    return run


@pytest.mark.parametrize("precision", [*FORMATS, "nvfp4-simulated"])
def test_a_saved_checkpoint_gives_the_bits_of_quantising_at_load(act, save, small_pi0, precision, device):
    act.model = small_pi0
    act.flags |= {"--precision": precision, "--device": device}
    expected = act.actions()
    act.model, act.flags["--precision"] = save(small_pi0, "--precision", precision), None
    assert np.array_equal(act.actions(), expected)


def test_pi05_differs_only_by_its_norms_shifts(act, folder, save):
    """Those go through the exact weights at load, and a saved checkpoint has only the rounded ones."""
    act.flags["--precision"] = "int8"
    expected, original = act.actions(), folder.path
    act.model = save(original, "--precision", "int8")
    assert 0 < error(act.actions(), expected) < 0.1

    with folder.tensors() as tensors:
        for name, tensor in tensors.items():
            if "layernorm.dense" in name:
                tensor[len(tensor) // 3 : 2 * len(tensor) // 3] = 0
    act.model.rename(act.model.with_name("earlier"))
    act.model = original
    expected = act.actions()
    act.model = save(original, "--precision", "int8")
    assert np.array_equal(act.actions(), expected)


def test_overrides_are_saved_and_any_other_precision_runs(act, save, small_pi0, tachy):
    flags = ["--precision", "nvfp4", "--override", "*v_proj*=int8", "--override", "*gemma_expert*.1.mlp.*=fp32"]
    act.model, act.flags["--precision"], act.overrides = small_pi0, "nvfp4", flags[3::2]
    expected = act.actions()
    act.model, act.flags["--precision"], act.overrides = save(small_pi0, *flags), None, []
    assert np.array_equal(act.actions(), expected)
    assert "runs in nvfp4" in tachy("inspect", act.model).stdout
    for other in ("bf16", "fp8", "nvfp4-simulated"):
        act.flags["--precision"] = other
        assert 0 < error(act.actions(), expected) < 0.6


def rotation(columns):
    """x @ it is x's rotation, for whole blocks."""
    hadamard = functools.reduce(np.kron, [[[1, 1], [1, -1]]] * 6) / 8
    signs = np.array([(-1) ** (column & column >> 3 & 7).bit_count() for column in range(64)])
    return np.kron(np.eye(columns // 64), signs[:, None] * hadamard)


def test_saving_writes_version_2(folder, save):
    """As docs/reference/formats.md defines it."""
    values = decode(read_tensors(folder.path / "model.safetensors")[f"{DOWN}.weight"])
    saved = save(folder.path, "--precision", "int8")
    description = {"format": "tachy quantized checkpoint", "version": 2, "precision": "int8", "calibrated": False}
    assert json.loads((saved / "tachy_quantization.json").read_bytes()) == description
    prefix = f"{DOWN.removeprefix('model.')}."
    written = read_tensors(saved / "model.safetensors")
    parts = {name.removeprefix(prefix): part for name, part in written.items() if name.startswith(prefix)}
    assert parts.keys() == {"weight_rotated", "weight_scale"}
    rotated = values @ rotation(values.shape[1])
    np.testing.assert_allclose(parts["weight_scale"], abs(rotated).max(1, keepdims=True) / 127, rtol=1e-5)
    assert abs(parts["weight_rotated"] - rotated / parts["weight_scale"]).max() < 0.501


@pytest.mark.parametrize(("version", "part"), [(1, "weight_packed"), (2, "weight_rotated")])
def test_each_version_stays_readable(act, folder, version, part):
    """Written here as docs/reference/formats.md defines it."""
    with folder.tensors() as tensors:
        values = decode(tensors[f"{DOWN}.weight"])
        turn = rotation(values.shape[1]) if version == 2 else np.eye(values.shape[1])
        scales = (abs(values @ turn).max(1, keepdims=True) / 127).astype("f4")
        codes = np.rint(values @ turn / scales).astype("i1")
        tensors[f"{DOWN}.weight"] = ((codes * scales) @ turn.T).astype("f4")
    expected = act.actions()
    with folder.tensors() as tensors:
        del tensors[f"{DOWN}.weight"]
        tensors |= {f"{DOWN}.{part}": codes, f"{DOWN}.weight_scale": scales}
    act.flags["--precision"] = "fp32"
    act.assert_refused(f"{part} is i8", "tachy_quantization.json")
    description = {"format": "tachy quantized checkpoint", "version": version, "precision": "int8", "calibrated": False}
    (folder.path / "tachy_quantization.json").write_text(json.dumps(description), encoding="utf-8")
    assert error(act.actions(), expected) <= (1e-5 if version == 2 else 0)
    with folder.json("tachy_quantization.json") as later:
        later["version"] = 3
    act.assert_refused("version is 3", "a later one")


def test_rotated_codes_need_whole_blocks(act, folder, save):
    saved = Folder(save(folder.path, "--precision", "int8"), folder.path.with_name("copy"))
    with saved.tensors() as tensors:
        name = f"{DOWN.removeprefix('model.')}.weight_rotated"
        tensors[name] = tensors[name][:, :-1].copy()
    act.model = saved.path
    act.assert_refused("weight_rotated", "a multiple of 16 columns")


def test_saving_refuses_what_it_cannot_do_and_leaves_nothing(tachy, small, save, tmp_path):
    saved = save(small, "--precision", "mxfp4")
    for arguments, message in [
        ([small, "--precision", "fp8", "--out", saved], "a new or an empty folder"),
        ([small, "--precision", "fp8", "--out", tmp_path / "no/such"], "No such file"),
        ([small, "--out", tmp_path / "out"], "expected --precision"),
        ([small, "--precision", "fp8", "--override", "*=bf16", "--out", tmp_path / "out"], "no matrix would be"),
        ([saved, "--precision", "fp8", "--out", tmp_path / "out"], "quantised already"),
        ([small, "--precision", "fp8", "--override", "x=bf16", "--out", tmp_path / "out"], "matches the weight of no"),
    ]:
        result = tachy("quantize", *arguments)
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert list(tmp_path.iterdir()) == [saved]


def test_saving_copies_the_statistics_by_any_name_and_no_other_tensors(act, folder, save):
    (statistics,) = folder.path.glob("policy_postprocessor*.safetensors")
    statistics.rename(folder.path / "model_stats.safetensors")
    processor = folder.path / "policy_postprocessor.json"
    text = processor.read_text(encoding="utf-8")
    processor.unlink()
    processor.write_text(text.replace(statistics.name, "model_stats.safetensors"), encoding="utf-8")
    (folder.path / "optimizer_state.safetensors").write_bytes(b"large")
    act.model = save(folder.path, "--precision", "int8")
    assert np.isfinite(act.actions()).all()
    assert not (act.model / "optimizer_state.safetensors").exists()


def test_weights_that_are_not_finite_are_not_saved(tachy, folder, tmp_path):
    with folder.tensors() as tensors:
        tensors[f"{DOWN}.weight"][3, 5] = 0x7FC0
    assert "NaN" in tachy("quantize", folder.path, "--precision", "nvfp4", "--out", tmp_path / "out").stderr
    assert list(tmp_path.iterdir()) == [folder.path]


@pytest.mark.parametrize("scheme", MODELOPT + COMPRESSED)
def test_a_librarys_checkpoint_gives_lerobots_actions(act, folder, scheme, device):
    expected = overlay(folder, scheme)
    act.flags |= {"--precision": "fp32", "--device": device}
    assert error(act.actions(), expected) < 1e-4
    act.flags["--precision"] = None
    assert 1e-4 < error(act.actions(), expected) < (0.1 if scheme.startswith("FP8") else 0.05)


@pytest.mark.parametrize(
    ("scheme", "operands"), [("FP8_DEFAULT_CFG", "e4m3"), ("W8A8", "i8"), ("FP8_BLOCK", "bf16"), ("NVFP4", "bf16")]
)
def test_a_librarys_matrices_are_stacked_and_the_rest_stays_bf16(folder, matmuls, scheme, operands):
    overlay(folder, scheme)
    assert [line.split()[2] for line in matmuls(folder.path)] == [operands, "bf16", operands, operands]


def edit_group(**changes):
    return lambda config: config["config_groups"]["group_0"]["weights"].update(changes)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda config: config.update(quant_method="gptq"), '"gptq"'),
        (lambda config: config.update(format="pack-quantized"), '"pack-quantized"'),
        (lambda config: config.update(transform_config={"config_groups": {"u": {}}}), "transform_config"),
        (lambda config: config.update(quant_method="modelopt", quant_algo="W4A8_AWQ"), '"W4A8_AWQ"'),
        (edit_group(symmetric=False), "zero points"),
        (edit_group(num_bits=4), "expected the weights of FP8"),
        (edit_group(strategy="tensor"), "weight_scale is f32 [128, 1]"),
        (edit_group(type="int"), "gives to e4m3"),
    ],
)
def test_an_unknown_scheme_is_refused_by_name(act, folder, edit, message):
    overlay(folder, "FP8_DYNAMIC")
    with folder.json() as config:
        edit(config["quantization_config"])
    act.assert_refused(message)


def drop_all(part):
    return lambda tensors: [tensors.pop(name) for name in list(tensors) if name.endswith(part)]


def spoil(part, byte):
    return lambda tensors: tensors[f"{DOWN}.{part}"].reshape(-1).view("u1")[-4:].fill(byte)


@pytest.mark.parametrize(
    ("scheme", "edit", "message"),
    [
        ("FP8", spoil("weight", 0xFF), "down_proj.weight holds NaN"),
        ("MXFP8", spoil("weight", 0x7F), "down_proj.weight holds NaN"),
        ("FP8", spoil("weight_scale", 0xFF), "weight_scale holds NaN"),
        ("MXFP4", spoil("weight_scale", 0xFF), "weight_scale holds NaN"),
        ("NVFP4", spoil("weight_scale", 0xFE), "a negative scale"),
        ("W8A8", spoil("weight_scale", 0xBB), "weight_scale holds a negative"),
        ("FP8", spoil("weight_scale", 0), "weight_scale is zero"),
        ("NVFP4_DEFAULT_CFG", spoil("weight_scale_2", 0xBB), "weight_scale_2 holds a negative"),
        ("NVFP4_DEFAULT_CFG", spoil("weight_scale_2", 0), "weight_scale_2 is zero"),
        ("NVFP4_DEFAULT_CFG,smoothed", drop_all("pre_quant_scale"), "holds no pre_quant_scale"),
        ("NVFP4", spoil("weight_global_scale", 0), "weight_global_scale is zero"),
        ("NVFP4", lambda tensors: tensors.pop(f"{DOWN}.weight_global_scale"), "weight_scale_2 is missing"),
        ("W8A8", lambda tensors: tensors.pop(f"{DOWN}.weight_scale"), "a weight_scale beside it"),
        ("W8A8", lambda tensors: tensors.update({f"{DOWN}.weight_zero_point": np.ones(1, "i1")}), "weight_zero_point"),
        ("FP8", lambda tensors: tensors.update({f"{DOWN}.pre_quant_scale": np.ones(3, "f4")}), "expected f32 [512]"),
    ],
)
def test_a_damaged_part_is_refused(act, folder, scheme, edit, message):
    overlay(folder, scheme)
    with folder.tensors() as tensors:
        edit(tensors)
    act.assert_refused(message)
