"""Tests with the real LeRobot, Ray, PyTorch and Orbax. `make test-integrations` gives them an environment."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest

import tachy
from lerobot_runs import write_run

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


@pytest.fixture
def run(tmp_path):
    """Gives a run of `lerobot-train`, with joints that are named as `lerobot-rollout` needs."""
    from rig import JOINTS

    def write(name):
        folder = write_run(name, Path(tempfile.mkdtemp(dir=tmp_path)))
        with folder.json() as config:
            config["action_feature_names"] = JOINTS
        with folder.step("relative_actions_processor") as step:
            step["config"]["action_names"] = JOINTS
        return folder

    return write


@pytest.fixture
def trained(run):
    return run("pi05")


@pytest.fixture(params=["pi05", "relative"])
def model(request, run):
    """With either kind of actions, and as if trained for real-time chunking."""
    folder = run(request.param)
    with folder.json() as config:
        config["rtc_training_max_delay"] = 20
    return folder.path


@pytest.fixture
def swapped(run):
    return run("swapped").path


@pytest.fixture
def command(monkeypatch):
    """Runs one of LeRobot's commands, and returns the actions that it sent."""
    from rig import BENCH

    def execute(script, *flags):
        monkeypatch.setattr(sys, "argv", ["lerobot", *flags])
        BENCH.sent.clear()
        script.main()
        return np.array(BENCH.sent)

    return execute


@pytest.fixture
def rollout(command, tmp_path, monkeypatch):
    """The operator interrupts it once `until` holds."""
    from lerobot.scripts import lerobot_rollout

    from rig import BENCH, TASK

    monkeypatch.setattr("signal.signal", lambda *_: None)  # The command would keep pytest's Ctrl-C.

    def execute(*flags, until):
        def interrupt():
            if until(len(BENCH.sent)):
                raise KeyboardInterrupt

        monkeypatch.setattr(BENCH, "after_action", interrupt)
        robot = ["--robot.type=arm", f"--robot.calibration_dir={tmp_path}", "--return_to_initial_position=false"]
        return command(lerobot_rollout, *robot, f"--task={TASK}", "--play_sounds=false", "--duration=600", *flags)

    return execute
