"""Tests with the real LeRobot, Ray, PyTorch and Orbax. `make test-integrations` gives them an environment."""

import os
from pathlib import Path

import psutil
import pytest

import tachy

# The libraries read these as they are imported. No test may leave this machine.
os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray on loopback, on Linux too.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # On a busy machine, nice workers miss Ray's own deadlines.
    "PYTHONPATH": str(Path(tachy.__file__).parents[1]),  # For Ray's workers and LeRobot's server.
}


@pytest.fixture(scope="session")
def local_ray(tmp_path_factory):
    """With two cores. Its workers search the folder that this gives for programs, before the PATH."""
    import ray

    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert interfaces == ["lo"], "Ray Serve's replicas listen on every interface; use `make test-integrations`"
    home = tmp_path_factory.mktemp("home")
    # Even with its statistics off, Ray asks the clouds' metadata services where it runs, unless this file says.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("PATH", str(home), prepend=":")
        ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=2**28)
        yield home
        ray.shutdown()
