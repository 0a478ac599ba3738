"""Orbax checkpoints with synthetic weights, against the answers of openpi's own JAX model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorstore

import pi0_fast_cases as fast
import tachy
from openpi_cases import MODELS, PROMPT, frame, request, uniform
from tachy.orbax import convert, is_orbax

NORM = "PaliGemma/llm/final_norm/scale"


def save_like_orbax(params, arrays, suffix=("value",), zarr3=False):
    tree, context, transaction = {}, tensorstore.Context(), tensorstore.Transaction(atomic=True)
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{params}/"}}
    kvstore = tensorstore.KvStore.open(store, context=context).result()
    for path, array in arrays.items():
        keys = ("params", *path.split("/"), *suffix)
        tree[str(keys)] = {"key_metadata": [{"key": key, "key_type": 2} for key in keys]}
        spec = {"driver": "zarr3"} if zarr3 else {"driver": "zarr", "metadata": {"compressor": None}}
        settings = {"dtype": array.dtype, "shape": array.shape, "transaction": transaction, "create": True}
        tensorstore.open(spec, kvstore=kvstore / f"{'.'.join(keys)}/", **settings).result().write(array).result()
    transaction.commit_sync()
    metadata = {"tree_metadata": tree, "use_zarr3": zarr3, "store_array_data_equal_to_fill_value": True}
    (params / "_METADATA").write_text(json.dumps(metadata))


def largest_file(step):
    return max((step / "params/d").iterdir(), key=lambda file: file.stat().st_size)


@pytest.fixture(autouse=True)
def conversions(tmp_path, monkeypatch):
    monkeypatch.setenv("TACHY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("name", MODELS)
def test_policy(step, arrays_of, assert_as_in_openpi, device, name):
    save_like_orbax(step / "params", arrays_of(name))
    alpha = MODELS[name].alpha
    assert_as_in_openpi(name, convert(step, lora_scales=(alpha, alpha) if alpha > 1 else None), device)


def test_the_package_and_its_command_convert_by_themselves(step, arrays_of, fixtures):
    save_like_orbax(step / "params", arrays_of("pi05_lora"))
    expected, preset = np.load(fixtures / "openpi/actions.npz")["pi05_lora"], MODELS["pi05_lora"].preset
    command = [sys.executable, "-m", "tachy", "inspect", "--robot", preset, step]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(Path(tachy.__file__).parents[1])}, check=True)

    given = request(preset, MODELS["pi05_lora"].absent_camera)
    observation = {key: frame(*size) for key, size in given["images"].items()} | given["state"]
    with pytest.warns(tachy.PolicyWarning, match="statistics"), tachy.load(step, robot=preset, device="cpu") as policy:
        reply = policy.infer(observation | {"prompt": PROMPT, "noise": uniform("noise", len(expected), 32)})
    assert np.linalg.norm(reply["actions"] - expected) <= 1e-4 * np.linalg.norm(expected - expected.mean(axis=0))

    (step / "params/_METADATA").write_text("{")
    with pytest.raises(tachy.Error, match="_METADATA is not Orbax's"):
        tachy.load(step, robot=preset)


def test_bfloat16_in_zarr3_without_the_value_level(step, arrays_of, assert_as_in_openpi):
    arrays = {path: array.astype(tensorstore.bfloat16.numpy_dtype) for path, array in arrays_of("pi0_lora").items()}
    save_like_orbax(step / "params", arrays, suffix=(), zarr3=True)
    assert_as_in_openpi("pi0_lora", convert(step / "params"))


def test_linked_parameters_keep_the_folders_own_assets(step, arrays_of, tmp_path):
    save_like_orbax(tmp_path / "other/params", arrays_of("pi05"))
    (step / "params").symlink_to(tmp_path / "other/params")
    assert (convert(step) / "assets").samefile(step / "assets")


def test_what_is_recognised(step, small):
    (step / "params").mkdir()
    assert not is_orbax(step) and not is_orbax(small)
    (step / "params/_METADATA").write_text("{")
    assert is_orbax(step) and is_orbax(step / "params")
    with pytest.raises(ValueError, match="_METADATA is not Orbax's"):
        convert(step)


def test_cache_follows_the_checkpoint(step, arrays_of):
    arrays = arrays_of("pi05")
    save_like_orbax(step / "params", arrays)
    first = convert(step) / "model.safetensors"
    weights, written = first.read_bytes(), first.stat().st_mtime_ns
    assert (convert(step) / "model.safetensors").stat().st_mtime_ns == written

    # A row changes in place, and the file keeps its size and its time.
    file, row = largest_file(step), arrays["PaliGemma/llm/embedder/input_embedding"][0]
    status = file.stat()
    file.write_bytes(file.read_bytes().replace(row.tobytes(), (row + 1).tobytes()))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (convert(step) / "model.safetensors").read_bytes() != weights
    assert not first.exists()

    (step / "assets/droid/norm_stats.json").write_text("new")
    assert (convert(step) / "assets/droid/norm_stats.json").read_text() == "new"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({NORM: None}, f"{NORM} is missing"),
        ({"PaliGemma/llm/layers/mlp/linear_lora_b": None}, "linear_lora_b is missing"),
        ({"PaliGemma/llm/layers/mlp/linear_lora_b": np.ones((2, 16, 3), "f4")}, "LoRA factors"),
        ({"PaliGemma/llm/layers/attn/q_einsum/lora_a": np.ones((2, 8, 128, 4), "f4")}, "lora_scales"),
        ({"value_head/kernel": np.ones(3, "f4")}, "value_head/kernel is not part of"),
        ({NORM: np.ones(128, "f2")}, "float16"),
        ({"action_in_proj/kernel": np.ones(3, "f4")}, r"action_in_proj/kernel \[3\]"),
        ({"PaliGemma/img/embedding/kernel": np.ones(3, "f4")}, r"embedding/kernel \[3\]"),
    ],
)
def test_bad_parameters(step, arrays_of, conversions, changes, words):
    arrays = arrays_of("pi05_lora") | changes
    save_like_orbax(step / "params", {path: array for path, array in arrays.items() if array is not None})
    with pytest.raises(ValueError, match=words):
        convert(step)
    assert not list(conversions.rglob("*.safetensors"))


def test_truncated_data(step, arrays_of):
    save_like_orbax(step / "params", arrays_of("pi05"))
    os.truncate(largest_file(step), largest_file(step).stat().st_size // 2)
    with pytest.raises(ValueError, match=r"cannot read .* copy it again"):
        convert(step)


@pytest.fixture
def fast_step(tmp_path):
    """Gives a π0-FAST's folder and a robot file."""

    def write(preset):
        stored, step = fast.FIXTURES / "openpi", tmp_path / "fast"
        shapes = json.loads((stored / "shapes.json").read_bytes())[preset]
        save_like_orbax(step / "params", fast.openpi_parameters(shapes))
        (step / "assets").symlink_to(stored / preset / "assets")
        (step / "tokenizer.model").write_bytes(fast.tokenizer_model())
        robot = {"version": 1, "preset": preset, "action_tokenizer": str(stored / preset / "fast")}
        (tmp_path / "robot.json").write_text(json.dumps(robot), encoding="utf-8")
        return step, tmp_path / "robot.json"

    return write


@pytest.mark.parametrize("preset", fast.OPENPI)
def test_pi0_fast(fast_step, program, device, preset):
    (step, robot), given = fast_step(preset), request(preset)
    expected = np.load(fast.FIXTURES / "openpi/answers.npz")
    images = {key: frame(*size) for key, size in given["images"].items()}
    with tachy.load(step, robot=robot, device=device, precision="fp32") as policy:
        actions = policy.infer(images | given["state"] | {"prompt": PROMPT.title()})["actions"]
    np.testing.assert_allclose(actions, expected[f"{preset} actions"], atol=1e-5)

    requests = [{"images": images, "state": sum(given["state"].values(), []), "task": PROMPT.title()}]
    flags = "--robot", robot, "--device", device, "--precision=fp32"
    (logits,) = fast.run_logits(program.with_name("run_fast"), convert(step), requests, *flags)
    assert fast.logit_error(logits, expected[f"{preset} logits"]) < 1e-4


def test_the_presets_of_pi0_fast_are_openpis(fast_step, program):
    step, robot = fast_step("pi0_fast_droid")
    own = json.loads(robot.read_bytes())
    shutil.copytree(step / "assets/droid", step / "all/droid")
    shutil.copytree(step / "assets/droid", step / "all/physical-intelligence/libero")
    (step / "assets").unlink()
    (step / "all").rename(step / "assets")
    for preset, expected in json.loads((fast.FIXTURES / "openpi/presets.json").read_bytes()).items():
        robot.write_text(json.dumps(own | {"preset": preset}), encoding="utf-8")
        command = [program, "inspect", convert(step), "--robot", robot]
        printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
        for key in expected:
            assert f"{key}: {json.dumps(expected[key], separators=(',', ':'))} (" in printed


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"black_cameras": [3]}, "black_cameras"),
        ({"black_cameras": [1, 1]}, "black_cameras"),
        ({"state_in_prompt": False}, "state_in_prompt"),
        ({"action_tokenizer": "physical-intelligence/fast"}, "hf download"),
        ({"preset": "pi05_droid"}, '"pi0_fast", which the weights are'),
        ({"cameras": [{"key": "top"}, {"key": "wrist", "presence": "optional"}]}, "needs every camera"),
    ],
)
def test_refused_settings_of_pi0_fast(fast_step, settings, words):
    step, robot = fast_step("pi0_fast_droid")
    robot.write_text(json.dumps(json.loads(robot.read_bytes()) | settings), encoding="utf-8")
    with pytest.raises(tachy.Error, match=words):
        tachy.load(step, robot=robot, device="cpu")


def test_black_cameras_are_black_images_in_their_slots(fast_step, program):
    step, robot = fast_step("pi0_fast_droid")
    settings, black = json.loads(robot.read_bytes()), np.zeros((8, 8, 3), np.uint8)

    def logits(images, black_cameras):
        cameras = {"cameras": [{"key": key} for key in images], "black_cameras": black_cameras}
        robot.write_text(json.dumps(settings | cameras), encoding="utf-8")
        requests = [{"images": images, "state": [0] * 8, "task": PROMPT}]
        return fast.run_logits(
            program.with_name("run_fast"), convert(step), requests, "--robot", robot, "--device=cpu"
        )[0]

    first, second = frame(30, 40, 1), frame(30, 40, 2)
    given = logits({"a": black, "b": first, "c": black, "d": second}, [])
    assert fast.logit_error(logits({"b": first, "d": second}, [0, 2]), given) < 1e-5
    assert fast.logit_error(logits({"b": first, "d": second}, [0, 1]), given) > 1e-3
