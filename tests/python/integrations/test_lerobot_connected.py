"""LeRobot's own commands run the plug-in with a `tachy serve` as its model, where there is no engine."""

import http.client
import json
import re
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from lerobot.inference import rtc
from lerobot.policies import RTCConfig
from lerobot.scripts import lerobot_eval

import tachy
from rig import BASE, DISCOVER, PATIENT, SWAP, TASK, assert_close, observation
from tachy import _locate, _native, _wire
from tachy.lerobot import TachyConfig, TachyPolicy

KEY = "secret"
PROGRAM = _locate.PROGRAM


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Gives a server's address. Meanwhile this process has the client alone."""
    monkeypatch.setenv("TACHY_API_KEY", KEY)

    @contextmanager
    def start(model, *flags):
        command = [PROGRAM, "serve", model, "--device=cpu", "--port=0", "--max-batch=2", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, monkeypatch.context() as patch:
            patch.setattr(_locate, "PROGRAM", tmp_path / "absent/tachy")
            _native.library.cache_clear()
            try:
                yield next(found[0] for line in server.stderr if (found := re.search(r"ws://\S+", line)))
            finally:
                server.kill()

    return start


def connected(url):
    return [DISCOVER, "--policy.type=tachy", f"--policy.model={url}", "--policy.timeout=600"]


def own(model):
    return [f"--policy.path={model}", "--policy.device=cpu"]


def batch_of(time):
    return {key: torch.from_numpy(value)[None] for key, value in observation(time).items()} | {"task": TASK}


def test_eval_sends_bytes(command, serve, trained, tmp_path, monkeypatch):
    sent, pack = [], _wire.pack
    monkeypatch.setattr(_wire, "pack", lambda message: sent.append(message) or pack(message))
    flags = ["--env.type=simulator", "--eval.n_episodes=3", "--eval.batch_size=3", "--eval.use_async_envs=false"]
    flags += [f"--output_dir={tmp_path}/eval", "--policy.n_action_steps=4"]
    with serve(trained.path) as url:
        actions = command(lerobot_eval, *connected(url), *flags)
    assert_close(actions, command(lerobot_eval, *own(trained.path), *flags))
    assert {request[BASE].dtype for request in sent} == {np.dtype(np.uint8)}


def test_rollout_with_swapped_cameras(rollout, serve, swapped):
    flags = ["--fps=1000", f"--rename_map={json.dumps(SWAP)}"]
    with serve(swapped) as url:
        actions = rollout(*connected(url), *flags, until=lambda sent: sent == 10)
        with pytest.raises(tachy.Error, match="--rename_map"):
            rollout(*connected(url), until=bool)
    assert_close(actions, rollout(*own(swapped), *flags, until=lambda sent: sent == 10))


@pytest.mark.parametrize("mode", ["guided", "trained"])
def test_rollout_with_real_time_chunking(rollout, run, serve, mode, monkeypatch):
    """The plug-in with a local policy, which test_lerobot_plugin.py holds to LeRobot's, answers the same afterwards."""
    folder = run("relative")
    with folder.json() as config:
        config["rtc_training_max_delay"] = 20
    requests, predict = [], rtc.predict_chunk

    def recorded(policy, *given, **arguments):
        torch.manual_seed(len(requests))
        chunk = predict(policy, *given, **arguments)
        requests.append((policy.config.rtc_config, given, arguments, chunk.canonical_actions))
        return chunk

    monkeypatch.setattr(rtc, "predict_chunk", recorded)
    flags = ["--inference.type=rtc", f"--inference.rtc.mode={mode}", "--inference.rtc.execution_horizon=24"]
    flags += ["--inference.queue_threshold=47", "--fps=4", *PATIENT]
    with serve(folder.path, f"--rtc-mode={mode}") as url:
        actions = rollout(*connected(url), *flags, until=lambda sent: len(requests) >= 3)
    rows = torch.cat([chunk for *_, chunk in requests]).tolist()
    assert all(action in rows for action in actions.tolist())
    assert any(arguments["inference_delay"] > 0 for *_, arguments, _ in requests)
    local = TachyPolicy(TachyConfig(model=str(folder.path), runs_on="cpu", rtc_config=requests[0][0]))
    for seed, (_, given, arguments, chunk) in enumerate(requests):
        torch.manual_seed(seed)
        assert_close(chunk, predict(local, *given, **arguments).canonical_actions)


def test_a_reset_keeps_the_checkpoint(serve, trained, tmp_path):
    """LeRobot resets a policy whenever an operator resumes, in the middle of an episode too."""
    (tmp_path / "admin.key").write_text("operator")
    (tmp_path / "robot.json").write_text(json.dumps({"version": 1, "denoising_steps": 1}))
    with serve(trained.path, f"--admin-key-file={tmp_path}/admin.key") as url:
        policy, noise = TachyPolicy(TachyConfig(model=url, timeout=600)), torch.zeros(1, 50, 32)
        before = policy.predict_action_chunk(batch_of(0), noise)
        connection = http.client.HTTPConnection(url.removeprefix("ws://"))
        body = json.dumps({"robot": str(tmp_path / "robot.json")})
        connection.request("POST", "/v1/load", body, {"Authorization": "Api-Key operator"})
        assert connection.getresponse().status == 200
        policy.reset()
        assert torch.equal(policy.predict_action_chunk(batch_of(0), noise), before)
        newer = TachyPolicy(TachyConfig(model=url, timeout=600))
        assert not torch.allclose(newer.predict_action_chunk(batch_of(0), noise), before)


def test_what_the_server_decides_cannot_be_set(serve, trained, monkeypatch):
    with serve(trained.path, "--rtc-schedule=exp") as url:
        with pytest.raises(tachy.Error, match="--policy.precision has no effect"):
            TachyConfig(model=url, precision="fp8")
        with pytest.raises(tachy.Error, match="--rtc-schedule=linear"):
            TachyPolicy(TachyConfig(model=url, timeout=600, rtc_config=RTCConfig(enabled=True)))
        monkeypatch.delenv("TACHY_API_KEY")
        with pytest.raises(tachy.Error, match="refused the connection"):
            TachyConfig(model=url, timeout=600)
