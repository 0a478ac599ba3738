"""LeRobot's server runs the plug-in, and LeRobot's own policy gives the truth. The weights are synthetic."""

import json
import logging
import shlex
import socket
import subprocess
import sys
from concurrent import futures
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import draccus
import numpy as np
import pytest
import torch
from lerobot.inference import ExecutionMode, ObservationSnapshot, PolicyRunner
from lerobot.remote_inference import PolicyServer, ServerConfig, load_deployment
from lerobot.scripts import lerobot_policy_server

import resnet_policies
import tachy
from rig import BASE, BENCH, FRAME, LEFT, PATIENT, RIGHT, SENSORS, SWAP, TASK, assert_close, deploy, observation
from tachy.lerobot import __main__ as settings_writer

PATIENT_SERVER = [f"--execution.{limit}_s=600" for limit in ("action_deadline", "idle_timeout")]
PATIENT_CLIENT = [*PATIENT, "--inference.action_starvation_grace_s=600", "--inference.handshake_timeout_s=600"]
FPS = 5  # The trained mode drops a chunk that takes more than 20 ticks.


class Commands(NamedTuple):
    """The flags that `python -m tachy.lerobot` printed."""

    server: list[str]
    client: list[str]

    def on_a_free_port(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            endpoint = f"tcp/127.0.0.1:{probe.getsockname()[1]}"
        server = [*self.server, *PATIENT_SERVER, f"--zenoh.listen_endpoints=[{endpoint}]"]
        return Commands(server, [*self.client, *PATIENT_CLIENT, f"--inference.endpoint={endpoint}"])

    def settings(self, *flags):
        return draccus.parse(ServerConfig, self.server[1].removeprefix("--config_path="), flags)

    def runner(self, *flags):
        return load_deployment(self.settings("--execution.warmup_calls=1", *flags))[0]


@pytest.fixture
def write_settings(command, capsys, tmp_path, monkeypatch):
    """Keywords go into the robot file."""
    monkeypatch.chdir(tmp_path)

    def write(model, *flags, **robot):
        Path("robot.json").write_text(json.dumps({"version": 1, "state_names": SENSORS} | robot))
        command(settings_writer, str(model), "--device=cpu", "--robot=robot.json", f"--fps={FPS}", *flags)
        printed = [shlex.split(line) for line in capsys.readouterr().out.splitlines() if line.startswith("  lerobot-")]
        assert [words[0] for words in printed] == ["lerobot-policy-server", "lerobot-rollout"]
        return Commands(*(words[1:] for words in printed))

    return write


@contextmanager
def server_in_a_thread(flags):
    """The command's own `main`, without the seconds that a process takes to import LeRobot."""
    servers, ready = [], futures.Future()

    def watch(record):
        if record.getMessage().startswith("Policy server ready"):
            ready.set_result(None)
        return True

    def create(*arguments):
        servers.append(PolicyServer(*arguments))
        return servers[0]

    with pytest.MonkeyPatch.context() as patch, futures.ThreadPoolExecutor(1) as pool:
        patch.setattr(sys, "argv", ["lerobot-policy-server", *flags])
        patch.setattr(lerobot_policy_server, "PolicyServer", create)
        patch.setattr(logging.getLogger(PolicyServer.__module__), "filters", [watch])
        serving = pool.submit(lerobot_policy_server.main)
        try:
            next(futures.as_completed([ready, serving])).result()
            yield
        finally:
            for server in servers:
                server.stop()


@contextmanager
def server_in_a_process(flags):
    """With seeded noise, in another folder than its settings were written from."""
    main = "import torch, lerobot.scripts.lerobot_policy_server as command; torch.manual_seed(0); command.main()"
    arguments = [sys.executable, "-c", main, *flags]
    with subprocess.Popen(arguments, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            log = ""
            while "Policy server ready" not in log:
                line = server.stdout.readline()
                assert line, log
                log += line
            yield
        finally:
            server.terminate()
            print(server.communicate(timeout=600)[0])


def origin(action, chunks):
    """Which chunk has this action, and in which row. The trained mode repeats rows, so it is the latest."""
    return max((number, rows.index(action)) for number, rows in enumerate(chunks) if action in rows)


@pytest.mark.parametrize("mode", ["chunk", "rtc_guided", "rtc_trained"])
def test_the_real_client_gets_the_actions_of_lerobots_policy(rollout, write_settings, model, mode, monkeypatch):
    """The clock decides what each request holds, so LeRobot's policy answers the same requests afterwards."""
    requests, chunks, predict = [], [], PolicyRunner.predict

    def recorded(runner, snapshot, **arguments):
        torch.manual_seed(len(requests))
        chunk = predict(runner, snapshot, **arguments)
        requests.append((snapshot, arguments))
        chunks.append(chunk.canonical_actions.tolist())
        return chunk

    commands = write_settings(model, *["--rtc-mode=trained"] * (mode == "rtc_trained")).on_a_free_port()
    flags = [
        *commands.client,
        *["--inference.mode=chunk"] * (mode == "chunk"),
        f"--inference.refill_seconds={48 / FPS}",
    ]
    with server_in_a_thread(commands.server), monkeypatch.context() as patch:
        patch.setattr(PolicyRunner, "predict", recorded)
        sent = rollout(*flags, until=lambda _: origin(BENCH.sent[-1], chunks)[0] >= 2)

    runner, expected = commands.runner(f"--model.repo_or_path={model}"), []
    for number, (snapshot, arguments) in enumerate(requests):
        assert arguments["mode"] == mode
        if mode != "chunk" and number > 0:  # It continues its own chunk, in its own normalised terms.
            assert arguments["inference_delay"] > 0
            left = arguments["canonical_continuation"].tolist()
            source, row = origin(left[0], chunks[:number])
            arguments["model_continuation"] = expected[source].model_actions[row:][: len(left)]
            arguments["canonical_continuation"] = expected[source].canonical_actions[row:][: len(left)]
        torch.manual_seed(number)
        expected.append(runner.predict(snapshot, **arguments))
        assert_close(chunks[number], expected[-1].canonical_actions)
    places = [origin(action, chunks) for action in sent.tolist()]
    assert places[-1][0] >= 2
    assert_close(sent, [expected[number].canonical_actions[row] for number, row in places])


def test_the_printed_commands_serve_a_policy_with_swapped_cameras(rollout, write_settings, swapped, tmp_path):
    commands = write_settings(swapped.relative_to(tmp_path), "--frame=16x12", f"--out={tmp_path}/Bob's arm")
    commands = commands.on_a_free_port()
    with server_in_a_process(commands.server):
        actions = rollout(*commands.client, until=lambda sent: sent == 5)

    runner = commands.runner(f"--model.repo_or_path={swapped}")
    torch.manual_seed(0)
    renamed = {SWAP.get(key, key): value for key, value in observation(0).items()}
    assert_close(actions, runner.predict(ObservationSnapshot(renamed, 0.0, TASK)).canonical_actions[:5])


def test_the_settings_follow_the_robot_file(write_settings, trained):
    cameras = [
        {"key": BASE, "names": ["top"], "width": 640, "height": 480},
        {"key": LEFT, "names": ["observation/wrist"]},
    ]
    rtc = {"prefix_attention_schedule": "EXP", "max_guidance_weight": 5, "execution_horizon": 24}
    capabilities = (runner := write_settings(trained.path, cameras=cameras, rtc_config=rtc).runner()).capabilities
    frames = {feature.name: feature.shape for feature in capabilities.features if feature.kind == "rgb"}
    assert frames == {"observation.images.top": (480, 640, 3), "observation.wrist": FRAME, RIGHT: FRAME}
    assert draccus.encode(runner.policy.config.rtc_config).items() >= rtc.items()
    features = {key: np.zeros(shape, np.uint8) for key, shape in frames.items()}
    features["observation.state"] = observation(0)["observation.state"]
    assert runner.predict(ObservationSnapshot(features, 0.0, TASK)).canonical_actions.shape == (50, 7)


def test_the_server_can_execute_part_of_a_chunk(write_settings, trained):
    flags = ["--execution.supported_modes=[chunk]", "--execution.n_action_steps=7"]
    assert len(write_settings(trained.path).runner(*flags).predict(snapshot(0)).canonical_actions) == 7


def test_a_misspelt_camera_stops_the_server_at_its_start(write_settings, swapped):
    commands, settings = write_settings(swapped, "--frame=16x12"), Path("served/server.yaml")
    settings.write_text(settings.read_text().replace(LEFT, "observation.images.left"))
    with pytest.raises(tachy.Error, match=f"lack the camera {LEFT}"):
        commands.runner()


def test_settings_are_not_guessed_or_overwritten(write_settings, command, trained, swapped):
    with pytest.raises(SystemExit, match='"state_names" in a robot file'):
        command(settings_writer, str(trained.path), "--fps=30")
    with pytest.raises(SystemExit, match="--frame"):
        write_settings(swapped)
    with pytest.raises(SystemExit, match="rtc_training_max_delay > 0"):
        write_settings(trained.path, "--rtc-mode=trained")
    with pytest.raises(SystemExit, match="positive"):
        write_settings(trained.path, "--fps=0")
    write_settings(trained.path)
    with pytest.raises(SystemExit, match="served exists"):
        write_settings(trained.path)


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


def test_a_policy_without_real_time_chunking_is_served_in_whole_chunks(write_settings, tmp_path):
    model = resnet_policies.write_policy(tmp_path / "act", "act/usual")
    names = {"state_names": ["a", "b", "c"], "action_names": ["d", "e", "f", "g", "h"]}
    commands = write_settings(model, **names)
    assert "--inference.mode=chunk" in commands.client
    assert commands.settings().execution.supported_modes == ["chunk"]
    assert commands.runner().policy.config.chunk_size == 10  # It has been warmed up.
    with pytest.raises(SystemExit, match="no real-time chunking"):
        write_settings(model, "--rtc-mode=guided", **names)
    with pytest.raises(SystemExit, match="every tick"):
        write_settings(resnet_policies.write_policy(tmp_path / "diffusion", "diffusion/ddim"), **names)
