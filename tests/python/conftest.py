"""Fixtures for the Python package's tests. Its warnings are errors here, unless a test expects them."""

import json
import shutil
import warnings

import numpy as np
import pytest
from PIL import Image

from openpi_cases import MODELS, PROMPT, frame, parameter, request, uniform
from pi05_checkpoint import TEMPLATE
from tachy import PolicyWarning, load


@pytest.fixture(autouse=True)
def strict_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", PolicyWarning)
        yield


@pytest.fixture(scope="session")
def case(fixtures):
    return fixtures / "pi05/three_cameras"


@pytest.fixture(scope="session")
def given(case):
    """The arguments of `act` for the case."""
    fields = json.loads((case / "case.json").read_text(encoding="utf-8"))
    images = {key: np.asarray(Image.open(case / file)) for key, file in fields["images"].items()}
    return {
        "images": images,
        "state": fields["state"],
        "prompt": fields["prompt"],
        "noise": np.load(case / "noise.npy"),
    }


@pytest.fixture(scope="session")
def observation(given):
    """The same, for `infer`."""
    return {**given["images"], "observation.state": given["state"], "task": given["prompt"], "noise": given["noise"]}


@pytest.fixture(scope="session")
def policy(small):
    with load(small, device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="session")
def usual(policy, given):
    return policy.act(**given)


@pytest.fixture
def arrays_of(fixtures):
    """Under the names and in the shapes that openpi's model has."""
    shapes = dict(json.loads((fixtures / "openpi/shapes.json").read_text(encoding="utf-8")))
    return lambda name: {path: parameter(path, shape) for path, shape in shapes[name].items()}


@pytest.fixture
def step(tmp_path, fixtures):
    """A training step's folder, as yet without its parameters."""
    for asset in ("physical-intelligence/libero", "droid", "trossen"):
        (tmp_path / "step/assets" / asset).mkdir(parents=True)
        shutil.copy(fixtures / "openpi/norm_stats.json", tmp_path / "step/assets" / asset)
    shutil.copy(TEMPLATE / "tokenizer.model", tmp_path / "step")
    return tmp_path / "step"


@pytest.fixture
def assert_as_in_openpi(make_request, fixtures, tmp_path):
    def check(name, converted, device="cpu"):
        expected = np.load(fixtures / "openpi/actions.npz")[name]
        given = request(MODELS[name].preset, MODELS[name].absent_camera)
        files = {key: f"{size[2]}.png" for key, size in given["images"].items()}
        for key, size in given["images"].items():
            Image.fromarray(frame(*size)).save(tmp_path / files[key])
        state = [value for part in given["state"].values() for value in part]
        (tmp_path / "case.json").write_text(json.dumps({"images": files, "state": state, "prompt": PROMPT}))
        np.save(tmp_path / "noise.npy", uniform("noise", len(expected), 32))
        act = make_request(converted, tmp_path)
        act.flags |= {"--robot": MODELS[name].preset, "--device": device, "--precision": "fp32"}
        errors = np.linalg.norm(act.actions() - expected, axis=0)
        assert np.all(errors <= 1e-4 * np.linalg.norm(expected - expected.mean(axis=0), axis=0))

    return check
