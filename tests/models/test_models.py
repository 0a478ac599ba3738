"""π0, real-time chunking and the trainers' settings against LeRobot's answers, on SYNTHETIC small checkpoints."""

import json

import numpy as np
import pytest

from pi05 import score
from pi05_cases import CASES, write_case

LIMITS = {"fp32": 1e-4, "bf16": 0.02, "fp8": 0.10}


@pytest.fixture(scope="session")
def checkpoints(small, small_pi0):
    return {"pi05": small, "pi0": small_pi0}


@pytest.fixture
def actions_of(device):
    def actions(request, precision):
        request.flags |= {"--device": device, "--precision": precision}
        if precision == "fp8" and device == "cuda" and "has no FP8" in request.run().stderr:
            pytest.skip("this GPU has no FP8")
        return request.actions()

    return actions


@pytest.fixture
def request_for(make_request, checkpoints, tmp_path):
    def make(case):
        folder = tmp_path / "case"
        write_case(case, checkpoints[case.model], folder)
        request = make_request(folder, folder)
        request.use_robot(**case.robot)
        if case.rows:
            request.flags |= {"--previous": folder / "previous.npy", "--delay": case.delay, "--horizon": case.horizon}
        return request

    return make


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("name", ["two_cameras", "three_cameras", "non_square"])
def test_pi0(make_request, actions_of, checkpoints, fixtures, name, precision):
    case = fixtures / "pi05" / name
    actions = actions_of(make_request(checkpoints["pi0"], case), precision)
    assert score(actions, np.load(case / "expected_pi0_small.npy"), "pi0")[1] <= LIMITS[precision]


@pytest.mark.parametrize(("group", "name"), [(group, name) for group in CASES for name in CASES[group]])
def test_case(request_for, actions_of, fixtures, group, name):
    actions = actions_of(request_for(CASES[group][name]), "fp32")
    expected = np.load(fixtures / f"models/{group}.npz")[name]
    assert actions.shape == expected.shape
    # Joint by joint and about each one's mean, so that no joint's units or offset can hide another's error.
    errors = np.linalg.norm(actions - expected, axis=0)
    assert np.all(errors <= LIMITS["fp32"] * np.linalg.norm(expected - expected.mean(axis=0), axis=0))


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
@pytest.mark.parametrize(("group", "name"), [("guided", "linear"), ("guided", "pi0"), ("trained", "usual")])
def test_narrow_chunking(request_for, actions_of, fixtures, group, name, precision):
    case = CASES[group][name]
    actions = actions_of(request_for(case), precision)
    assert score(actions, np.load(fixtures / f"models/{group}.npz")[name], case.model)[1] <= LIMITS[precision]


def test_the_answers_tell_the_cases_apart(fixtures):
    """Each setting moves LeRobot's actions by more than the limit, so ignoring it fails."""
    for group, cases in CASES.items():
        answers = np.load(fixtures / f"models/{group}.npz")
        for name, case in cases.items():
            file = "expected_pi0_small.npy" if case.model == "pi0" else "expected_small.npy"
            plain = np.load(fixtures / "pi05/non_square" / file)
            if answers[name].shape == plain.shape:
                steered = group != "trained" or case.delay > 0
                assert (score(answers[name], plain, case.model)[1] > 10 * LIMITS["fp32"]) == steered, name


def test_chunking_adds_no_step_to_the_full_size_plan(tachy, no_gpu):
    def steps(model):
        result = tachy("plan", model, "--device", "cuda", "--precision", "fp8", "--continued")
        assert result.returncode == 0, result.stderr
        return next(int(line.split()[1]) for line in result.stdout.splitlines() if line.startswith("total"))

    assert steps("pi05") == steps("pi05_trained") <= 1243
    assert steps("pi0") <= steps("pi05") + 100  # The state's one pass through the expert, and an MLP a step.


@pytest.mark.parametrize("model", ["pi05", "pi0"])
def test_bench_of_continued_batches(tachy, checkpoints, device, model):
    flags = ["--device", device, "--views", 1, "--batch", 3, "--requests", 4, "--continued", "--json"]
    result = tachy("bench", checkpoints[model], *flags)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["batch"], report["requests"], report["continued"]) == (3, 6, True)
    assert report["requests_per_s"] == pytest.approx(6000 / (report["min_ms"] + report["max_ms"]), rel=0.01)
    assert (report["compilations"], report["captures"], report["allocations"]) == (0, 0, 0)


def test_verify_compares_a_batch_with_each_request_alone(tachy, small, device):
    lengths = ["--all-lengths", "--views", 1, "--min-tokens", 64, "--tokens", 65]
    result = tachy("verify", small, "--device", device, "--batch", 2, "--continued", *lengths)
    assert "all 4 requests agree" in result.stdout, result.stderr


def test_bench_refuses_frames_that_would_run_alone(tachy, small):
    result = tachy("bench", small, "--batch", 8, "--frame", "3840x2160")
    assert result.returncode == 1
    assert "run alone" in result.stderr
