"""`tachy act` against LeRobot's stored answers, on the small checkpoint."""

import numpy as np
import pytest

from pi05 import score
from pi05_variants import VARIANTS, write_variant

LIMITS = {"fp32": 1e-4, "bf16": 0.02, "fp8": 0.10, "int8": 0.03}


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("name", ["two_cameras", "three_cameras", "non_square"])
def test_oracle_case(make_request, small, fixtures, device, name, precision):
    case = fixtures / "pi05" / name
    request = make_request(small, case)
    request.flags |= {"--device": device, "--precision": precision}
    if precision == "fp8" and device == "cuda" and "has no FP8" in request.run().stderr:
        pytest.skip("this GPU has no FP8")
    actions = request.actions()
    assert actions.dtype == np.float32
    _, error = score(actions, np.load(case / "expected_small.npy"))
    assert error <= LIMITS[precision]
    if precision != "fp32":
        assert error > LIMITS["fp32"], "--precision was ignored"


@pytest.mark.parametrize("model", ["small", "small_pi0"])
def test_int8_has_half_of_fp8s_error(act, request, model):
    act.model, actions = request.getfixturevalue(model), {}
    for precision in ("fp32", "fp8", "int8"):
        act.flags |= {"--device": "cpu", "--precision": precision}
        actions[precision] = act.actions()
    fp8, int8 = (score(actions[precision], actions["fp32"])[1] for precision in ("fp8", "int8"))
    assert int8 < fp8 / 2


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(make_request, small, fixtures, tmp_path, device, name):
    folder = tmp_path / name
    write_variant(name, small, folder)
    request = make_request(folder, folder)
    request.flags |= {"--device": device, "--precision": "fp32"}
    if name in ("cameras_renamed", "one_camera"):  # The slot of the base camera, or of its name, stays empty.
        request.robot["cameras"].insert(0, {"key": "base_0_rgb", "presence": "optional"})
    actions, expected = request.actions(), np.load(fixtures / "lerobot/variants.npz")[name]
    assert actions.shape == expected.shape
    # Joint by joint and about each one's mean, so that no joint's units or offset can hide another's error.
    errors = np.linalg.norm(actions - expected, axis=0)
    assert np.all(errors <= LIMITS["fp32"] * np.linalg.norm(expected - expected.mean(axis=0), axis=0))
