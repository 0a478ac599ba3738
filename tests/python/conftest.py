"""Fixtures for the Python package's tests. Its warnings are errors here, unless a test expects them."""

import json
import warnings

import numpy as np
import pytest
from PIL import Image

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
