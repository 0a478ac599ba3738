"""LeRobot's server runs the plug-in, and LeRobot's own policy gives the truth. The weights are synthetic."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from lerobot.inference import ExecutionMode, ObservationSnapshot

import tachy
from rig import (
    DISCOVER,
    PATIENT,
    SWAP,
    TASK,
    assert_close,
    deploy,
    deployment,
    observation,
)


@pytest.fixture
def served(tmp_path):
    """Gives the folder through which LeRobot's server finds a checkpoint."""

    def write(model):
        (tmp_path / "served").mkdir(exist_ok=True)
        (tmp_path / "served/config.json").write_text(
            json.dumps({"type": "tachy", "model": str(model), "runs_on": "cpu"})
        )
        return tmp_path / "served"

    return write


def snapshot(time):
    return ObservationSnapshot(observation(time), 0.0, TASK)


@pytest.mark.parametrize("mode", ["guided", "trained"])
def test_the_server_continues_a_chunk_that_is_shorter_than_the_horizon(model, served, mode):
    def converse(path):
        runner, _ = deploy(path, mode)
        torch.manual_seed(0)
        chunked = ExecutionMode(f"rtc_{mode}")
        first = runner.predict(snapshot(0), mode=chunked)
        left = {"model_continuation": first.model_actions[42:], "canonical_continuation": first.canonical_actions[42:]}
        return runner.predict(snapshot(1), mode=chunked, inference_delay=3, **left).canonical_actions

    assert_close(converse(served(model)), converse(model))


def test_the_servers_identity_follows_the_weights(trained, served):
    before = deploy(served(trained.path))[1]
    assert deploy(served(trained.path))[1] == before
    with trained.tensors() as tensors:
        tensors["model.action_out_proj.bias"] += 1
    assert deploy(served(trained.path))[1] != before


def test_only_the_servers_warm_up_may_have_a_state_far_from_training(trained, served):
    with trained.statistics("normalizer_processor") as statistics:
        for name in ("q01", "q99", "min", "max", "mean"):
            statistics[f"observation.state.{name}"] += 10_000
    runner, _ = deploy(served(trained.path))
    zeros = {key: np.zeros_like(value) for key, value in observation(0).items()}
    with pytest.raises(tachy.Error, match="far_state"):
        runner.predict(ObservationSnapshot(zeros, 0.0, "warmup"))


@contextmanager
def policy_server(settings, folder):
    """The command in a process of its own, with seeded noise. Gives its endpoint."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        endpoint = f"tcp/127.0.0.1:{probe.getsockname()[1]}"
    (folder / "server.json").write_text(json.dumps(settings | {"zenoh": {"listen_endpoints": [endpoint]}}))
    main = "import torch, lerobot.scripts.lerobot_policy_server as command; torch.manual_seed(0); command.main()"
    arguments = [sys.executable, "-c", main, DISCOVER, f"--config_path={folder}/server.json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            log = ""
            while "Policy server ready" not in log:
                line = server.stdout.readline()
                assert line, log
                log += line
            yield endpoint
        finally:
            server.terminate()
            print(server.communicate(timeout=600)[0])


def test_policy_server(rollout, swapped, served, tmp_path):
    flags = ["--inference.type=remote", "--inference.deployment=blocks", "--inference.semantics=arm", *PATIENT]
    flags += ["--fps=10", f"--rename_map={json.dumps(SWAP)}"]
    with policy_server(deployment(served(swapped), "guided"), tmp_path) as endpoint:
        actions = rollout(*flags, f"--inference.endpoint={endpoint}", until=lambda sent: sent == 10)

    runner, _ = deploy(swapped)
    torch.manual_seed(0)
    renamed = {SWAP.get(key, key): value for key, value in observation(0).items()}
    assert_close(actions, runner.predict(ObservationSnapshot(renamed, 0.0, TASK)).canonical_actions[:10])
