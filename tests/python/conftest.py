"""Fixtures for the Python package's tests. Its warnings are errors here, unless a test expects them."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tachy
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


@pytest.fixture(scope="module")
def local_ray(tmp_path_factory):
    """With two cores. Its workers search the folder that this gives for programs, before the PATH."""
    home = tmp_path_factory.getbasetemp() / "home"  # One for the process: only its first Ray saves a token there.
    home.mkdir(exist_ok=True)
    # Even with its statistics off, Ray asks the clouds' metadata services where it runs, unless this file says.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("PATH", str(home), prepend=":")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps it on loopback, on Linux too.
        patch.setenv("PYTHONPATH", str(Path(tachy.__file__).parents[1]))
        import ray

        ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=2**28)
        yield home
        ray.shutdown()
