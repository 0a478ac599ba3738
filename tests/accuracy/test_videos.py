"""`check`, `calibrate`, `bench`, `plan` and `verify` on a tiny Cosmos3. The weights are synthetic."""

import json
import re

import numpy as np
import pytest

from cosmos3_cases import CASES, Case, answer, relative_error
from cosmos3_checkpoint import write_checkpoint

TWO_WINDOWS = Case(32, 48, length=9, chunk=4)
MADE_UP = ["--frame=48x32", "--chunk=4", "--resolution=256", "--tokens=9"]


@pytest.fixture(scope="module")
def cosmos3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cosmos3")
    write_checkpoint(folder)
    return folder


@pytest.fixture
def on_clip(tachy, cosmos3, tmp_path, monkeypatch):
    """Runs a command on a case's frames, with seed 0's noise."""
    monkeypatch.chdir(tmp_path)

    def run(command, *flags, case=TWO_WINDOWS, status=0):
        if not (tmp_path / "frames").exists():
            case.write(tmp_path)
        video = "--video" if command == "infer-actions" else "--data"
        task = [f"--chunk={case.chunk}", "--resolution=256", f"--prompt={case.prompt}"]
        result = tachy(command, cosmos3, video, "frames", *task, *flags)
        assert result.returncode == status, result.stderr
        return result

    return run


def actions(on_clip, *flags, **settings):
    on_clip("infer-actions", "--out=a.npy", *flags, **settings)
    return np.load("a.npy")


@pytest.mark.parametrize(("precision", "least", "most"), [("bf16", 1e-4, 0.02), ("fp8", 0.005, 0.1)])
def test_a_narrow_precision_stays_near_diffusers(on_clip, device, precision, least, most):
    flags = ["--noise=noise.npy", f"--precision={precision}", f"--device={device}"]
    assert least < relative_error(actions(on_clip, *flags, case=CASES["short"]), answer("short")[:5]) < most


@pytest.mark.parametrize("flags", [["--precision=fp8"], ["--precision=fp32", "--compute-steps=3"]])
def test_check_measures_what_infer_actions_gives(on_clip, device, flags):
    report = json.loads(on_clip("check", *flags, "--max-error=9", "--json", f"--device={device}").stdout)
    exact = actions(on_clip, "--precision=fp32", f"--device={device}")
    assert report["error"] == pytest.approx(relative_error(actions(on_clip, *flags, f"--device={device}"), exact), 1e-3)
    assert report["error"] > 1e-3
    assert (report["observations"], len(report["joints"]), report["matmuls"]) == (2, 9, [])


def test_check_ranks_the_matmuls_of_both_towers(on_clip):
    flags = ["--compute-steps=1", "--samples=1", "--probes=1", "--max-error=9", "--override=*=bf16"]
    overrides = ["--override=*.0.mlp.down_proj*=mxfp4", "--override=*.0.mlp_moe_gen.up_proj*=nvfp4"]
    report = json.loads(on_clip("check", *flags, *overrides, "--json", "--device=cpu").stdout)
    assert report["precision"].endswith("at steps 0")
    worst = {matmul["name"].split("layers.0.")[1] for matmul in report["matmuls"][:2]}
    assert worst == {"mlp.down_proj", "mlp_moe_gen.up_proj"}


def test_calibrated_scales_hold_and_say_when_they_do_not(on_clip, tmp_path):
    flags = ["--compute-steps=3", "--device=cpu"]
    result = on_clip("calibrate", *flags, "--precision=fp8", "--samples=1", "--max-error=9", "--out=c.json")
    assert "saturated  in 0 of" in result.stdout
    result = on_clip("infer-actions", *flags, "--calibration=c.json", "--out=a.npy")
    assert "calibrated range" not in result.stderr
    assert 1e-3 < relative_error(np.load("a.npy"), actions(on_clip, *flags)) < 0.1

    text = (tmp_path / "c.json").read_text(encoding="utf-8")
    for tower in (".mlp.up_proj", ".mlp_moe_gen.up_proj"):
        calibration = json.loads(text)
        next(site for site in calibration["matmuls"] if tower in site["weights"][0])["range"] = 0.01
        (tmp_path / "tight.json").write_text(json.dumps(calibration), encoding="utf-8")
        tight = ["infer-actions", *flags, "--calibration=tight.json", "--out=tight.npy"]
        assert "--allow-clipping" in on_clip(*tight, status=1).stderr
        assert not (tmp_path / "tight.npy").exists()
    assert "warning: a value was past its calibrated range" in on_clip(*tight, "--allow-clipping").stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--against=recorded"], "no recorded actions"),
        (["--precision=fp32"], "what a precision is compared with"),
        (["--robot=libero"], "--robot does not apply"),
        (["--samples=33"], "at most 32 windows"),
    ],
)
def test_check_refuses(on_clip, flags, words):
    assert words in on_clip("check", *flags, status=1).stderr


@pytest.mark.parametrize("command", [["check", "demo", "--data=."], ["bench", "pi05"], ["plan", "gemma4-e2b"]])
def test_other_models_do_not_ignore_step_caching(tachy, command):
    result = tachy(*command, "--compute-steps=3")
    assert result.returncode == 1
    assert "--compute-steps does not apply" in result.stderr


def test_bench_times_both_parts(tachy, cosmos3, device):
    result = tachy("bench", cosmos3, *MADE_UP, "--requests=1", "--json", "--profile", f"--device={device}")
    summary = json.loads(result.stdout)
    assert 0 < summary["denoise_s"] < summary["total_s"]
    assert (summary["clip"], summary["computed_steps"], summary["allocations"]) == ("5x192x320", 30, 0)
    assert "convolution" in result.stderr


def test_verify_goes_through_every_entry_point(tachy, cosmos3, device):
    result = tachy("verify", cosmos3, *MADE_UP, "--compute-steps=2", "--precision=fp8", f"--device={device}")
    assert result.stdout.count("steps agree") == 3, result.stderr


def test_the_last_layer_runs_on_the_actions_alone(tachy):
    plan = tachy("plan", "cosmos3-edge", "--compute-steps=1", "--precision=fp8", "--device=cuda").stdout
    assert re.findall(r"attention 1x(\d+) over \d", plan) == ["6300"] * 27 + ["60"]
    assert re.findall(r"matmul (6300|60)x9216", plan) == ["6300"] * 27 + ["60"]
    assert re.search(r"bf16 .* matmul 6240x192", plan)
