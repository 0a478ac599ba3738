import json
import sys
from pathlib import Path

import numpy as np
import pytest

import tachy as package
from tachy import _recording as records

sys.path.insert(0, str(Path(__file__).parents[1] / "serve"))

import harness

SATURATED = "past its calibrated range"
FP8 = "--precision=fp8"  # It takes a static range wherever it can.


@pytest.fixture
def calibrate(tachy, recording):
    def run(*flags, model="demo", data=recording, device="cpu"):
        result = tachy("calibrate", model, "--data", data, "--out", "c.json", "--device", device, FP8, *flags)
        assert result.returncode == 0, result.stderr
        return json.loads(Path("c.json").read_bytes())

    return run


def save(calibration):
    Path("c.json").write_text(json.dumps(calibration), encoding="utf-8")


def request_of(record):
    return {**record["images"], **{key: record[key] for key in ("state", "prompt", "noise")}}


def test_a_fragile_matmul_stays_wide_and_the_limit_holds(calibrate, as_json, recording, fragile, device):
    check = ["check", fragile, "--data", recording, "--probes", 0, "--max-error", 0.2, "--device", device]
    as_json(*check, FP8, status=1)
    calibration = calibrate("--max-error", 0.2, "--probes", 2, model=fragile, device=device)
    wide = [site["weights"][0] for site in calibration["matmuls"] if site["precision"] == "bf16"]
    assert any(name.endswith("gemma_expert.model.layers.2.mlp.down_proj.weight") for name in wide)
    assert len(wide) < len(calibration["matmuls"]) / 2
    report = as_json(*check, "--calibration", "c.json")
    assert report["error"] == pytest.approx(calibration["measured"]["error"], rel=1e-3)


def test_a_limit_that_bf16_misses_writes_nothing(tachy, recording):
    result = tachy("calibrate", "demo", "--data", recording, "--samples", 2, "--out", "c.json", "--max-error", 1e-6)
    assert result.returncode == 1
    assert "even in bf16" in result.stderr
    assert not Path("c.json").exists()


def test_ranges_are_a_percentile_of_the_records_times_the_margin(calibrate, recording):
    def ranges(*flags, **given):
        return np.array([site.get("range", 0) for site in calibrate("--max-error", 9, *flags, **given)["matmuls"]])

    alone = []
    for record in records.read(recording, 4):
        records.write(Path("one.tachy"), "demo", [record])
        alone.append(ranges("--margin", 1, data="one.tachy"))
    assert np.count_nonzero(alone[0]) == len(alone[0]) - 1  # FP8 cannot take the patches' 588 values.
    assert ranges("--samples", 4, "--margin", 2) == pytest.approx(2 * np.max(alone, 0))
    assert ranges("--samples", 4, "--margin", 1, "--percentile", 75) == pytest.approx(np.sort(alone, 0)[2])


def test_the_default_margin_has_room_for_other_episodes(calibrate, as_json):
    def saturated(*flags):
        calibrate("--max-error", 9, "--samples", 4, *flags)
        return as_json("demo", "--calibration", "c.json", "--seed", 7, "--episodes", 10, "--device", "cpu")["saturated"]

    assert saturated("--margin", 1.25) > 0
    assert saturated() == 0


def test_a_server_counts_saturations_and_replays(calibrate, tachy, recording, device):
    calibration = calibrate("--max-error", 9, "--margin", 4, device=device)
    requests = list(map(request_of, records.read(recording, 3)))
    with harness.Server("demo", "--calibration", "c.json", "--record", "served", device=device) as server:
        assert not any("warnings" in server.client().infer(request) for request in requests)
        assert server.metrics()["tachy_saturated_requests_total"] == 0
    assert "identical  3" in tachy("replay", "demo", "served", "--calibration", "c.json", "--device", device).stdout
    assert "with calibration" in tachy("replay", "demo", "served", "--device", device).stderr

    calibration["matmuls"][-1]["range"] /= 100
    save(calibration)
    with harness.Server("demo", "--calibration", "c.json", device=device) as server:
        for request in requests:
            with pytest.raises(RuntimeError, match=rf'layers.2.mlp.down_proj.*{SATURATED}.*"allow": \["clipping"\]'):
                server.client().infer(request)
        counts = {name: count for name, count in server.metrics().items() if "satur" in name}
    assert counts == {
        "tachy_saturated_requests_total": 3,
        'tachy_saturations_total{matmul="gemma_expert.layers.2.mlp.down_proj"}': 3,
    }


def test_a_request_that_saturates_fails_unless_clipping_is_allowed(calibrate, recording):
    (record,) = records.read(recording, 1)
    calibrate("--max-error", 9, "--samples", 1, "--margin", 1.1)
    loud = request_of(record) | {"noise": np.full_like(record["noise"], 9)}
    with package.load("demo", calibration="c.json", device="cpu") as policy:
        with pytest.raises(package.Error, match=SATURATED):
            policy.infer(loud)
        assert "warnings" not in policy.infer(request_of(record))
    Path("robot.json").write_text('{"version": 1, "allow": ["clipping"]}', encoding="utf-8")
    policy = package.load("demo", calibration="c.json", device="cpu", robot="robot.json")
    with policy, pytest.warns(package.PolicyWarning, match=SATURATED):
        policy.infer(loud)


@pytest.mark.parametrize("model", ["small", "small_pi0"])
def test_full_width_heads_and_pi0(calibrate, as_json, request, fixtures, model):
    """Siblings keep one scale, and so one step."""
    folder, random = request.getfixturevalue(model), np.random.default_rng(1)
    record = {
        "images": {harness.BASE: random.integers(0, 256, (24, 32, 3), np.uint8)},
        "state": np.float32(harness.STATE),
        "prompt": "pick up the block",
        "noise": np.load(fixtures / "pi05/two_cameras/noise.npy"),
        "actions": np.zeros((50, 7), np.float32),
    }
    records.write(Path("one.tachy"), "", [record])
    calibration = calibrate("--max-error", 0.2, model=folder, data="one.tachy")
    assert all(len(site["weights"]) == 3 for site in calibration["matmuls"] if "q_proj" in site["weights"][0])
    assert calibration["measured"]["error"] < 0.12
    assert as_json(
        "check", folder, "--data", "one.tachy", "--calibration", "c.json", "--probes", 0, "--max-error", 0.12
    )


def test_a_file_of_version_1_opens(act, fixtures, usual_actions):
    act.flags["--precision"] = "fp8"
    dynamic = act.actions()
    act.flags["--calibration"] = fixtures / "calibration/small.json"
    assert not np.array_equal(act.actions(), dynamic)
    assert np.linalg.norm(act.actions() - usual_actions) < 0.1 * np.linalg.norm(usual_actions)
    assert SATURATED not in act.run().stderr


def test_it_is_tied_to_the_weights_and_the_sampler(act, folder, fixtures):
    act.flags["--calibration"] = fixtures / "calibration/small.json"
    with folder.json() as config:
        config["num_inference_steps"] = 5
    act.assert_refused("the calibration is for checkpoint", "tachy calibrate")
    with folder.json() as config:
        config["num_inference_steps"] = 10
    act.actions()
    with folder.tensors() as tensors:
        tensors["model.action_out_proj.bias"] = tensors["model.action_out_proj.bias"] + np.float32(1e-6)
    act.assert_refused("the calibration is for checkpoint")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.update(version=4), "later one"),
        (lambda c: c.pop("format"), "is not a calibration"),
        (lambda c: c["matmuls"][1].update(range=0), "matmuls[1].range"),
        (lambda c: c["matmuls"][1].update(range=1e300), "matmuls[1].range"),
        (lambda c: c["matmuls"][1].update(precision="fp4"), "fp32, bf16, fp8"),
        (lambda c: c["matmuls"][1].update(rnage=1), "rnage"),
        (lambda c: c["matmuls"][1].update(weights=["nothing"]), "'nothing'"),
        (lambda c: c["matmuls"].append(c["matmuls"][0]), "twice"),
    ],
)
def test_a_badly_edited_file_is_refused(act, fixtures, edit, message):
    calibration = json.loads((fixtures / "calibration/small.json").read_bytes())
    edit(calibration)
    save(calibration)
    act.flags["--calibration"] = "c.json"
    act.assert_refused(message)


def test_a_plan_refuses_another_checkpoints_file(tachy, fixtures):
    assert "is for checkpoint" in tachy("plan", "pi05", "--calibration", fixtures / "calibration/small.json").stderr


def test_it_is_for_fp8_alone(act, fixtures):
    act.flags |= {"--calibration": fixtures / "calibration/small.json", "--precision": "bf16"}
    act.assert_refused("a calibration is for fp8")
