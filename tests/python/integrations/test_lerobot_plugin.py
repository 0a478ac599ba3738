"""LeRobot's own commands run the plug-in, and LeRobot's own policy gives the truth. The weights are synthetic."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import draccus
import numpy as np
import pytest
import torch
from lerobot.inference import ExecutionMode, ObservationSnapshot, rtc
from lerobot.processor import NormalizerProcessorStep, RelativeActionsProcessorStep, TransitionKey, create_transition
from lerobot.remote_inference import ServerConfig, load_deployment
from lerobot.rollout import context
from lerobot.scripts import lerobot_eval, lerobot_rollout

import tachy
from lerobot_runs import write_run
from rig import BENCH, CAMERAS, FRAME, JOINTS, SENSORS, TASK, assert_close, observation
from tachy.lerobot import TachyConfig

BASE, LEFT, RIGHT = (f"observation.images.{name}" for name in CAMERAS)
SWAP = {BASE: LEFT, LEFT: BASE}
DISCOVER = "--policy.discover_packages_path=tachy.lerobot"
PATIENT = [f"--inference.{limit}_s=600" for limit in ("max_observation_age", "action_timeout", "startup_timeout")]


def plug_in(model):
    return [DISCOVER, "--policy.type=tachy", f"--policy.model={model}", "--policy.runs_on=cpu"]


def own(model):
    return [f"--policy.path={model}", "--policy.device=cpu"]


@pytest.fixture
def run(tmp_path):
    """Gives a run of `lerobot-train`, with joints that are named as `lerobot-rollout` needs."""

    def write(name):
        folder = write_run(name, tmp_path / "runs")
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

    def execute(script, *flags):
        monkeypatch.setattr(sys, "argv", ["lerobot", *flags])
        BENCH.sent.clear()
        script.main()
        return np.array(BENCH.sent)

    return execute


@pytest.fixture
def rollout(command, tmp_path, monkeypatch):
    """The operator interrupts it once `until` holds."""
    monkeypatch.setattr("signal.signal", lambda *_: None)  # The command would keep pytest's Ctrl-C.

    def execute(*flags, until):
        def interrupt():
            if until(len(BENCH.sent)):
                raise KeyboardInterrupt

        monkeypatch.setattr(BENCH, "after_action", interrupt)
        robot = ["--robot.type=arm", f"--robot.calibration_dir={tmp_path}", "--return_to_initial_position=false"]
        return command(lerobot_rollout, *robot, f"--task={TASK}", "--play_sounds=false", "--duration=600", *flags)

    return execute


def test_eval(command, model, tmp_path):
    flags = ["--env.type=simulator", "--eval.n_episodes=2", "--eval.batch_size=2", "--eval.use_async_envs=false"]
    flags += [f"--output_dir={tmp_path}/eval", "--policy.n_action_steps=4"]
    actions, expected = (command(lerobot_eval, *policy(model), *flags) for policy in (plug_in, own))
    assert len(actions) == 12
    assert_close(actions, expected)


def test_rollout_of_pi0(rollout, run):
    folder = run("pi0_relative")
    with folder.json() as config:
        config["dtype"] = "float32"
    flags = ["--fps=1000", "--policy.n_action_steps=4"]
    assert_close(*(rollout(*policy(folder.path), *flags, until=lambda sent: sent == 8) for policy in (plug_in, own)))


def test_rollout_follows_a_new_task_at_once(rollout, model, monkeypatch):
    engines, create = [], context.create_inference_engine
    monkeypatch.setattr(
        context, "create_inference_engine", lambda *a, **k: engines.append(create(*a, **k)) or engines[-1]
    )

    def until(sent):
        if sent == 5:
            engines[-1].set_task("put the blue block in the green zone")
        return sent == 60  # Past the end of the second chunk.

    actions, expected = (rollout(*policy(model), "--fps=1000", until=until) for policy in (plug_in, own))
    assert_close(actions, expected)
    unchanged = rollout(*plug_in(model), "--fps=1000", until=lambda sent: sent == 6)
    assert (actions[:6] == unchanged).all(axis=1).tolist() == [True] * 5 + [False]


@pytest.mark.parametrize("rename_map", [SWAP, {BASE: BASE}])
def test_the_commands_rename_map_replaces_the_checkpoints(rollout, swapped, rename_map):
    flags = ["--fps=1000", f"--rename_map={json.dumps(rename_map)}"]
    assert_close(*(rollout(*policy(swapped), *flags, until=lambda sent: sent == 10) for policy in (plug_in, own)))


def test_swapped_cameras_need_a_rename_map(rollout, swapped):
    with pytest.raises(tachy.Error, match=f"gave the name {BASE} to another camera.*--rename_map"):
        rollout(*plug_in(swapped), until=bool)


def test_a_robot_file_can_swap_cameras(rollout, trained, tmp_path):
    cameras = [{"key": key, "names": [name]} for key, name in SWAP.items()]
    (tmp_path / "robot.json").write_text(json.dumps({"version": 1, "cameras": cameras}))
    flags = [*plug_in(trained.path), f"--policy.robot={tmp_path}/robot.json"]
    expected = [*own(trained.path), f"--rename_map={json.dumps(SWAP)}"]
    assert_close(*(rollout(*policy, "--fps=1000", until=lambda sent: sent == 10) for policy in (flags, expected)))


def deployment(path, mode):
    """The settings of `lerobot-policy-server`."""
    state, action = (
        {"shape": [len(names)], "dtype": "float32", "names": names, "semantics": "metres"}
        for names in (SENSORS, JOINTS)
    )
    frame = {"shape": list(FRAME), "dtype": "uint8", "kind": "rgb", "semantics": "rgb"}
    guidance = {"prefix_attention_schedule": "EXP", "max_guidance_weight": 5, "execution_horizon": 24}
    return {
        "deployment": "blocks",
        "semantics": "arm",
        "model": {"repo_or_path": str(path), "device": "cpu"},
        "execution": {
            "supported_modes": ["chunk", f"rtc_{mode}"],
            "rtc": {"mode": mode, **guidance},
            "action_fps": 10,
            "action_deadline_s": 600,
            "idle_timeout_s": 600,
            "warmup_calls": 1,
        },
        "features": [{"name": "observation.state", **state}, *({"name": key, **frame} for key in (BASE, LEFT, RIGHT))],
        "action_feature": {"name": "action", **action},
        "zenoh": {"listen_endpoints": ["tcp/127.0.0.1:0"]},
    }


def deploy(path, mode="guided"):
    return load_deployment(draccus.decode(ServerConfig, deployment(path, mode)))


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
def test_rollout_with_real_time_chunking(rollout, model, mode, monkeypatch):
    """The clock decides what each request holds, so LeRobot's policy answers the same requests afterwards."""
    requests, predict = [], rtc.predict_chunk

    def recorded(policy, postprocessor, batch, **arguments):
        torch.manual_seed(len(requests))
        chunk = predict(policy, postprocessor, batch, **arguments)
        requests.append((batch, arguments, chunk.canonical_actions))
        return chunk

    monkeypatch.setattr(rtc, "predict_chunk", recorded)
    settings = deployment(model, mode)["execution"]["rtc"]
    flags = [f"--inference.rtc.{name}={value}" for name, value in settings.items()]
    flags += ["--inference.type=rtc", "--inference.queue_threshold=47", "--fps=4", *PATIENT]
    actions = rollout(*plug_in(model), *flags, until=lambda sent: len(requests) >= 3)
    rows = torch.cat([chunk for *_, chunk in requests]).tolist()
    assert all(action in rows for action in actions.tolist())
    assert any(arguments["inference_delay"] > 0 for _, arguments, _ in requests)

    runner, _ = deploy(model, mode)
    steps = {type(step): step for step in runner.preprocessor.steps}
    relative, normalizer = steps[RelativeActionsProcessorStep], steps[NormalizerProcessorStep]
    for seed, (batch, arguments, chunk) in enumerate(requests):
        previous = arguments["canonical_continuation"]
        if previous is not None:
            arguments["model_continuation"] = normalizer(create_transition(action=previous))[TransitionKey.ACTION]
        arguments |= {"relative_step": relative if relative.enabled else None, "normalizer_step": normalizer}
        torch.manual_seed(seed)
        expected = predict(runner.policy, runner.postprocessor, runner.preprocessor(batch), **arguments)
        assert_close(chunk, expected.canonical_actions)


def test_trained_chunking_needs_a_policy_that_was_trained_for_it(rollout, trained):
    with pytest.raises(ValueError, match="rtc_training_max_delay > 0"):
        rollout(*plug_in(trained.path), "--inference.type=rtc", "--inference.rtc.mode=trained", until=bool)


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


def test_the_checkpoint_must_be_named_as_model(trained, small):
    for given in ({"pretrained_path": small}, {"pretrained_path": small, "model": str(trained.path)}):
        with pytest.raises(tachy.Error, match="--policy.model"):
            TachyConfig(**given)
