"""What every command does to the user's files, and to their names. The weights are synthetic."""

import json
import shutil
from pathlib import Path

import pytest

import tachy as library
from tachy._files import copy_privately

ODD = "a\x1b[2J\nerror: b"
SHOWN = r"a\x1b[2J\x0aerror: b"


@pytest.fixture(autouse=True)
def files(fixtures, tmp_path, monkeypatch, hub_cache):
    """Stand-ins will do for most inputs, because the refusal comes before anything is read."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(fixtures / "recording", "runs")
    shutil.copy(fixtures / "calibration/small.json", "c.json")
    repository = hub_cache / "models--me--arm"
    blob = repository / "blobs/0123"
    for name in ("in.png", "in.npy", "clip.mp4", "frames/1.png", "m/config.json", "m/assets/me/arm/stats.json", blob):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("{}", encoding="utf-8")
    (repository / "snapshots/main").mkdir(parents=True)
    (repository / "snapshots/main/config.json").symlink_to(blob)
    Path("soft.png").symlink_to("in.png")
    Path("hard.png").hardlink_to("in.png")
    Path("linked").symlink_to("m")
    Path("tachy-check.html").symlink_to("runs/000001.tachy")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"act m --state 0 --image top=in.png --out {out}"
            for out in ("in.png", "m/../in.png", "soft.png", "hard.png")
        ),
        *(
            f"act m --state 0 {flag} in.npy --out in.npy"
            for flag in ("--noise", "--previous", "--robot", "--tokenizer")
        ),
        "act m --state 0 --calibration c.json --out c.json",
        "act m --state 0 --out linked/config.json",
        "act linked --state 0 --out m/assets/me/arm/stats.json",
        "act me/arm --state 0 --out hub/models--me--arm/blobs/0123",
        "check m --data runs --out runs/000001.tachy",
        "check m --data runs",
        "calibrate m --data runs/000001.tachy --out runs/000001.tachy",
        "demo --record runs --out runs/000001.tachy",
        "demo --model m --out m/config.json",
        "bench m --trace m/config.json",
        "draw m --prompt fox --lora in.png=0.5 --out in.png",
        "embed m in.png in.npy --out in.npy",
        "upscale m in.png --out hard.png",
        "infer-actions m --video clip.mp4 --out a.npy --plot clip.mp4",
        "infer-actions m --video frames --out frames/1.png",
    ],
)
def test_an_output_is_never_an_input(tachy, command):
    before = contents()
    result = tachy(*command.split())
    assert result.returncode == 1
    assert "would overwrite" in result.stderr
    assert contents() == before


def test_two_outputs_are_two_files(tachy):
    assert "expected two files" in tachy("infer-actions", "m", "--video=frames", "--out=a", "--plot=./a").stderr


def test_a_file_that_another_names_is_an_input_too(act):
    """No argument names the statistics."""
    steps = json.loads((act.model / "policy_preprocessor.json").read_bytes())["steps"]
    (step,) = [step for step in steps if "state_file" in step]
    statistics = act.model / step["state_file"]
    kept = statistics.rename("statistics.npy").absolute()
    statistics.symlink_to(kept)
    before, act.flags["--out"] = kept.read_bytes(), kept
    assert "would overwrite the input" in act.run().stderr
    assert kept.read_bytes() == before


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_result_beside_a_checkpoint_is_written_again_and_keeps_its_mode(act, usual_actions, mode):
    out = act.flags["--out"] = act.model / "actions.npy"
    out.write_bytes(b"old")
    out.chmod(mode)
    assert (act.actions() == usual_actions).all()
    assert out.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize(("flag", "value"), [("--precision", "fp32"), ("--seed", "1")])
def test_a_folder_named_after_a_setting_is_no_input(act, flag, value):
    out = Path(value, "actions")
    out.parent.mkdir()
    out.write_bytes(b"old")
    act.flags |= {"--noise": None, flag: value, "--out": out}
    assert act.actions().shape == (50, 7)


def test_a_folder_that_is_filled_keeps_its_mode(save, tmp_path):
    (tmp_path / "saved").mkdir(0o700)
    assert save("demo", "--precision", "fp8").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "outputs",
    [
        {"out": "runs/000001.tachy"},
        {"save_recording": "runs/000001.tachy"},
        {"save_recording": "linked/config.json"},
        {"save_recording": "soft.png", "robot": "in.png"},
        {"save_recording": "new", "out": "./new"},
    ],
)
def test_the_librarys_outputs_are_no_inputs(outputs):
    before = contents()
    with pytest.raises(library.Error, match=r"would overwrite|the same file"):
        library.check("m", "runs", lerobot=True, **outputs)
    assert contents() == before


def test_a_saved_recording_is_private_or_keeps_its_mode():
    Path("in.npy").chmod(0o640)
    for name, mode in (("new.tachy", 0o600), ("in.npy", 0o640)):
        copy_privately(Path("c.json"), Path(name))
        assert Path(name).read_bytes() == Path("c.json").read_bytes()
        assert Path(name).stat().st_mode & 0o777 == mode


def test_odd_names_stay_text(tachy, small):
    Path(ODD).symlink_to(small)
    for command in (
        ["inspect", ODD],
        ["inspect", f"{ODD}/absent"],
        ["inspect", small, ODD],
        ["bench", small, "--device", ODD],
        ["replay", small, f"{ODD}.tachy"],
        ["demo", "--episodes=1", "--device=cpu", "--out", f"{ODD}.svg"],
    ):
        result = tachy(*command)
        assert SHOWN in result.stdout + result.stderr
        assert "\x1b" not in result.stdout + result.stderr


def test_odd_names_stay_text_in_the_library():
    for fail in (
        lambda: library.load(f"{ODD}/absent"),
        lambda: library.check("demo", f"{ODD}.tachy"),
        lambda: library.quantize([1.0], ODD),
    ):
        with pytest.raises(library.Error) as caught:
            fail()
        assert SHOWN in str(caught.value)
