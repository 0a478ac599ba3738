"""Overrides, and calibration in the low-bit formats."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import tachy as package
from tachy import _recording as records

sys.path.insert(0, str(Path(__file__).parents[1] / "serve"))

import harness  # noqa: E402

FRAGILE = "*gemma_expert*.2.mlp.down_proj.weight"


def answer(recording, model="demo", device="cpu", **options):
    (record,) = records.read(recording, 1)
    with package.load(model, device=device, **options) as policy:
        return policy.infer({**record["images"], **{key: record[key] for key in ("state", "prompt", "noise")}})


def test_an_override_spares_a_fragile_matmul(recording, fragile, device):
    options = {"samples": 4, "probes": 0, "max_error": 0.2, "device": device}
    assert not package.check(fragile, recording, **options)["passed"]
    report = package.check(fragile, recording, overrides={FRAGILE: "bf16"}, **options)
    assert (report["passed"], report["precision"]) == (True, f"int8 {FRAGILE}=bf16")


def test_the_last_override_wins(recording):
    overridden = answer(recording, precision="nvfp4", overrides={"*mlp*": "int8", "*": "bf16"})
    assert np.array_equal(overridden["actions"], answer(recording, precision="bf16")["actions"])


@pytest.mark.parametrize(
    ("text", "message"),
    [("down_proj=bf16", "'down_proj' matches the weight of no"), ("*", "PATTERN=PRECISION"), ("*=fp4", "one of fp32")],
)
def test_a_bad_override_is_refused(tachy, text, message):
    result = tachy("plan", "demo", "--override", text)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_a_recording_and_the_identity_keep_overrides(tachy, as_json):
    flags = ["--device", "cpu", "--precision", "int8", "--override", "*mlp*=mxfp4-simulated"]
    run = as_json("demo", "--episodes", 1, "--record", "run", *flags)
    assert run["precision"] == "int8 *mlp*=mxfp4-simulated"
    assert f"identical  {run['requests']}" in tachy("replay", "demo", "run", *flags[:2]).stdout
    assert "the bits may differ" in tachy("replay", "demo", "run", *flags[:4]).stderr
    with harness.Server("demo") as plain, harness.Server("demo", *flags[4:]) as other:
        identities = {server.client().get_server_metadata()["tachy"]["identity"] for server in (plain, other)}
    assert len(identities) == 2


@pytest.mark.parametrize("precision", ["int8", "mxfp4", "nvfp4-simulated"])
def test_rules_save_a_fragile_matmul(tachy, as_json, recording, fragile, precision, device):
    data = ["--data", recording, "--samples", 4, "--max-error", 1e9, "--device", device]

    def calibrate(*flags):
        result = tachy("calibrate", fragile, *data, "--precision", precision, "--probes", 2, "--out", "c.json", *flags)
        assert result.returncode == 0, result.stderr
        return json.loads(Path("c.json").read_bytes())

    plain, ruled = calibrate("--no-rules"), calibrate()
    assert (ruled["version"], ruled["precision"]) == (3, precision)
    assert not any({"smoothing", "outliers", "rule"} & site.keys() for site in plain["matmuls"])
    assert ruled["matmuls"][-1]["precision"] == precision
    assert {"smoothing", "outliers"} & ruled["matmuls"][-1].keys()
    assert ruled["measured"]["error"] < plain["measured"]["error"]
    report = as_json("check", fragile, *data, "--calibration", "c.json", "--probes", 0)
    assert report["error"] == pytest.approx(ruled["measured"]["error"], rel=1e-3)


def test_a_saved_checkpoint_keeps_every_rule(tachy, act, small_pi0, fixtures):
    record = {
        "images": {harness.BASE: np.random.default_rng(1).integers(0, 256, (24, 32, 3), np.uint8)},
        "state": np.float32(harness.STATE),
        "prompt": "pick up the block",
        "noise": np.load(fixtures / "pi05/two_cameras/noise.npy"),
        "actions": np.zeros((50, 7), np.float32),
    }
    records.write(Path("one.tachy"), "", [record])
    flags = ["--precision", "int8", "--override", "*vision*=bf16", "--max-error", 9, "--no-rules"]
    assert tachy("calibrate", small_pi0, "--data", "one.tachy", "--out", "c.json", *flags).returncode == 0
    calibration = json.loads(Path("c.json").read_bytes())
    sites = [site for site in calibration["matmuls"] if site["precision"] == "int8"]
    assert not any("vision" in site["weights"][0] for site in sites)
    sites[-1] |= {"outliers": [79, 101]}
    sites[-2] |= {"rule": "search", "range": 50, "before_norm": True, "smoothing": [0.7, 1.3] * 64}
    Path("c.json").write_text(json.dumps(calibration), encoding="utf-8")

    act.model, act.flags["--calibration"] = small_pi0, "c.json"
    expected = act.actions()
    assert tachy("quantize", small_pi0, "--calibration", "c.json", "--out", "saved").returncode == 0
    act.model, act.flags["--calibration"] = "saved", None
    assert np.array_equal(act.actions(), expected)


def test_a_saved_checkpoint_is_calibrated_afresh(tachy, as_json, recording):
    """It has a smoothed matrix, ranges of its own, matrices that are whole, and some in another format."""
    data = ["--data", recording, "--samples", 3, "--max-error", 1e9, "--device", "cpu"]

    def calibrate(model, *flags):
        result = tachy("calibrate", model, *data, "--no-rules", "--out", "c.json", *flags)
        assert "saturated  in 0" in result.stdout, result.stderr
        return json.loads(Path("c.json").read_bytes())

    first = calibrate("demo", "--precision=fp8", "--override", "*vision*=bf16", "--override", "*language*mlp*=nvfp4")
    assert (first["version"], first["precision"]) == (3, "fp8")
    last = first["matmuls"][max(i for i, site in enumerate(first["matmuls"]) if site["precision"] == "fp8")]
    last |= {"smoothing": [64] * 256}
    Path("c.json").write_text(json.dumps(first), encoding="utf-8")
    assert tachy("quantize", "demo", "--calibration", "c.json", "--out", "saved").returncode == 0

    again = {site["weights"][0]: site for site in calibrate("saved", "--margin", 5)["matmuls"]}
    assert again[last["weights"][0]]["range"] == pytest.approx(2 * 64 * last["range"], rel=0.3)
    assert {site["precision"] for name, site in again.items() if "vision" in name} == {"bf16"}
    assert {site["precision"] for name, site in again.items() if "language" in name and "mlp" in name} == {"nvfp4"}


def test_a_simulations_input_rules_are_chosen_saved_and_read(tachy, as_json, recording):
    data = ["--data", recording, "--samples", 2, "--max-error", 1e9, "--device", "cpu"]
    assert tachy("calibrate", "demo", *data, "--precision", "mxfp4-simulated", "--out", "c.json").returncode == 0
    calibration = json.loads(Path("c.json").read_bytes())
    assert "search" in {site.get("input_rule") for site in calibration["matmuls"]}
    calibration["matmuls"][-1] |= {"input_rule": "static", "block_ranges": [1e-3] * 8, "before_norm": False}
    Path("c.json").write_text(json.dumps(calibration), encoding="utf-8")
    assert tachy("quantize", "demo", "--calibration", "c.json", "--out", "saved").returncode == 0
    assert as_json("demo", "--model", "saved", "--episodes", 1, "--device", "cpu")["saturated"] > 0


def test_a_file_of_version_2_opens(act, fixtures, usual_actions, device):
    act.flags |= {"--precision": "int8", "--device": device}
    plain = act.actions()
    act.flags |= {"--precision": None, "--calibration": fixtures / "calibration/small_version_2.json"}
    ruled = act.actions()
    assert not np.array_equal(ruled, plain)
    assert np.linalg.norm(ruled - usual_actions) < 0.1 * np.linalg.norm(usual_actions)


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ({"rule": "best"}, "one of max"),
        ({"rule": "floor"}, "for mxfp8 and mxfp4"),
        ({"input_rule": "floor"}, "one of max, second"),
        ({"block_ranges": [1]}, "without the input_rule"),
        ({"smoothing": [1, 2]}, "smooths 2 columns"),
        ({"smoothing": [0]}, "smoothing[0] is 0"),
        ({"outliers": [1, 1]}, "different columns"),
        ({"outliers": [1 << 20]}, "outlier column 1048576"),
    ],
)
def test_a_bad_rule_is_refused(act, fixtures, site, message):
    calibration = json.loads((fixtures / "calibration/small_version_2.json").read_bytes())
    calibration["matmuls"][-1] |= site
    Path("c.json").write_text(json.dumps(calibration), encoding="utf-8")
    act.flags["--calibration"] = "c.json"
    act.assert_refused(message)
