"""Files that a release wrote open whole, and give the actions that it gave. See tests/fixtures/released/README.md."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pi05_edit import Folder

AS_RELEASED = "--robot=as_released.json"


@pytest.fixture(autouse=True)
def released(fixtures, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fixtures / "released", tmp_path / "released"))
    # The changelog's upgrade step: that release did not round the rotary frequencies of a bfloat16 checkpoint.
    Path("as_released.json").write_text('{"version": 1, "bf16_frequencies": false}', encoding="utf-8")


@pytest.fixture
def error_of(tachy):
    """The relative error against a recording's actions."""

    def check(model, recording, *flags, robot=(AS_RELEASED,)):
        usual = "--against=recorded", "--probes=0", "--max-error=1e9", "--device=cpu", "--json"
        result = tachy("check", model, "--data", recording, *robot, *usual, *flags)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["error"]

    return check


def assert_replays(tachy, count, *arguments):
    result = tachy("replay", *arguments, "--device=cpu")
    assert result.returncode == 0, result.stdout + result.stderr
    counts = dict(line.split() for line in result.stdout.splitlines()[:3])
    assert int(counts["identical"]) + int(counts["close"]) == count
    return result


def test_a_recording_that_differs_by_the_rotary_frequencies_says_so(tachy):
    result = tachy("replay", "policy", "policy.tachy", "--device=cpu")
    assert result.returncode == 1
    assert '"bf16_frequencies": false' in result.stderr


def test_a_recording(tachy):
    assert_replays(tachy, 3, "policy", "policy.tachy", AS_RELEASED)


def test_a_recording_from_another_processor_with_absent_cameras(tachy, tiny, fixtures):
    assert_replays(tachy, 3, tiny, fixtures / "recording")


@pytest.mark.parametrize(("version", "precision"), [(1, "fp8"), (2, "nvfp4-simulated")])
def test_a_calibration(tachy, error_of, version, precision):
    file, recording = Path(f"calibration_{version}.json"), Path(f"calibration_{version}.tachy")
    assert json.loads(file.read_bytes())["version"] == version
    # Another processor rounds a few values the other way, which is little beside what the calibration changes.
    uncalibrated = error_of("policy", recording, "--precision", precision)
    assert error_of("policy", recording, "--calibration", file) < uncalibrated / 3
    # Both runs are named with a digest of every value that was read from the file.
    log = assert_replays(tachy, 1, "policy", recording, "--calibration", file, AS_RELEASED).stderr
    recorded, replayed = re.findall(r"with calibration (\w+)", log)
    assert recorded == replayed


def test_a_calibration_keeps_its_digest_when_converted_to_version_2(tachy):
    converted = json.loads(Path("calibration_1.json").read_bytes()) | {"version": 2, "precision": "fp8"}
    Path("converted.json").write_text(json.dumps(converted), encoding="utf-8")
    log = assert_replays(tachy, 1, "policy", "calibration_1.tachy", "--calibration=converted.json", AS_RELEASED).stderr
    recorded, replayed = re.findall(r"with calibration (\w+)", log)
    assert recorded == replayed


def test_a_quantized_checkpoint(tachy, error_of):
    assert_replays(tachy, 1, "quantized", "quantized.tachy", AS_RELEASED)
    assert error_of("quantized", "quantized.tachy") < error_of("policy", "quantized.tachy", "--precision=fp32") / 3


def test_an_int8_calibration_is_not_rotated(tachy, error_of):
    file, recording = Path("calibration_int8.json"), "calibration_int8.tachy"
    log = assert_replays(tachy, 1, "policy", recording, "--calibration", file).stderr
    assert len(set(re.findall(r"with calibration (\w+)", log))) <= 1
    Path("rotated.json").write_text(json.dumps(json.loads(file.read_bytes()) | {"version": 3}), encoding="utf-8")
    own, rotated = (error_of("policy", recording, "--calibration", each, robot=()) for each in (file, "rotated.json"))
    assert own < rotated / 3


def in_compressed_tensors_layout(path):
    folder = Folder(path, Path("compressed").absolute())
    (folder.path / "tachy_quantization.json").unlink()
    with folder.tensors() as tensors:
        for name in [name for name in tensors if name.endswith("_packed")]:
            tensors[name.removesuffix("_packed")] = tensors.pop(name)
    numbers = {"type": "int", "num_bits": 8, "symmetric": True}
    group = {"weights": numbers | {"strategy": "channel"}, "input_activations": numbers | {"strategy": "token"}}
    with folder.json() as config:
        scheme = {"quant_method": "compressed-tensors", "format": "int-quantized"}
        config["quantization_config"] = scheme | {"config_groups": {"group_0": group}}
    return folder.path


def test_an_int8_checkpoint_is_not_rotated(error_of):
    stored, recording = Path("quantized_int8").absolute(), "quantized_int8.tachy"
    rotated = error_of("policy", recording, "--precision=int8", robot=())
    for model in (stored, in_compressed_tensors_layout(stored)):
        assert error_of(model, recording, robot=()) < rotated / 3


def test_an_old_calibration_saves_an_old_checkpoint(tachy):
    assert tachy("quantize", "policy", "--calibration=calibration_int8.json", "--out=saved").returncode == 0
    assert json.loads(Path("saved/tachy_quantization.json").read_bytes())["version"] == 1
    assert b"weight_rotated" not in Path("saved/model.safetensors").read_bytes()


def test_a_robot_file(tachy):
    Path("openpi").mkdir()
    for name in ("model.safetensors", "tokenizer.model"):
        shutil.copy(f"policy/{name}", "openpi")
    assert_replays(tachy, 2, "openpi", "robot.tachy", "--robot=robot.json")
    shown = tachy("inspect", "openpi", "--robot=robot.json").stdout
    read = {
        key: json.loads(value) for key, value in re.findall(r"^  (\w+): (.*) \(robot\.json\)$", shown, re.MULTILINE)
    }
    assert read | {"version": 1, "preset": "pi05_aloha"} == json.loads(Path("robot.json").read_bytes())
    for line in (
        "execute the first 3",
        "floor, ignored",
        "given as hand or right, optional, BGR",
        "joints then gripper",
    ):
        assert line in shown
