"""POST /v1/load: another checkpoint without a restart. The weights are synthetic."""

import fcntl
import http.client
import json
import os
import socket
import subprocess
import threading
from concurrent import futures
from pathlib import Path

import numpy as np
import pytest
from harness import HOST, PATIENCE, PROGRAM, Server, observation, pack, unpack

import tachy
from pi05_edit import Folder

ADMIN = {"Authorization": "Api-Key operator"}


@pytest.fixture(scope="module")
def key_flag(tmp_path_factory):
    file = tmp_path_factory.mktemp("key") / "admin.key"
    file.write_text("operator\n", encoding="utf-8")
    return f"--admin-key-file={file}"


@pytest.fixture(scope="module")
def other(tiny, tmp_path_factory):
    """The same robot's policy, trained further."""
    folder = Folder(tiny, tmp_path_factory.mktemp("other") / "model")
    with folder.tensors() as tensors:
        name = next(name for name in tensors if name.endswith("action_out_proj.weight"))
        tensors[name] = np.roll(tensors[name], 1)
    return folder.path


@pytest.fixture(scope="module")
def others(other):
    """Its answer to `observation()`, from a server that has never held anything else."""
    with Server(other, "--max-batch=1") as server:
        return server.client().infer(observation())["actions"]


@pytest.fixture
def live(tiny, key_flag):
    with Server(tiny, key_flag, "--max-batch=1") as server:
        yield server


def post(server, path, body, headers):
    connection = http.client.HTTPConnection(HOST, server.port, timeout=PATIENCE)
    connection.request("POST", path, body, headers)
    with connection.getresponse() as response:
        read = unpack if "msgpack" in response.headers["Content-Type"] else json.loads
        return response.status, read(response.read())


def load(server, headers=ADMIN, **fields):
    return post(server, "/v1/load", json.dumps(fields, default=str), headers)


def connect(server):
    return tachy.connect(f"ws://{HOST}:{server.port}", timeout=PATIENCE)


def test_a_connection_keeps_its_policy_and_is_told_of_the_newer_one(live, other, usual, others):
    assert not np.allclose(usual, others)
    robot, replies, loaded = live.client(), [], threading.Event()

    def drive():
        while not loaded.wait(0.01):
            replies.append(robot.infer(observation()))
        replies.append(robot.infer(observation()))

    first = robot.infer(observation())
    with futures.ThreadPoolExecutor(1) as pool:
        driving = pool.submit(drive)
        status, result = load(live, model=other)
        loaded.set()
    driving.result()
    assert (status, result["previous"]) == (200, robot.get_server_metadata()["tachy"]["identity"])
    assert all(np.array_equal(reply["actions"], usual) and reply["policy"] == result["previous"] for reply in replies)
    assert "newer_policy" not in first
    assert replies[-1]["newer_policy"] == result["policy"]

    later = live.client()
    assert later.get_server_metadata()["tachy"]["identity"] == result["policy"]
    assert np.array_equal((reply := later.infer(observation()))["actions"], others)
    assert "newer_policy" not in reply
    metrics = live.metrics()
    assert metrics[f'tachy_policy_clients{{identity="{result["previous"]}",newest="false"}}'] == 1
    assert metrics[f'tachy_policy_clients{{identity="{result["policy"]}",newest="true"}}'] == 1
    assert metrics["tachy_loads_total"] == 1


def test_tachys_client_moves_at_a_reset_and_not_when_it_reconnects(live, other, usual, others, caplog):
    with connect(live) as policy:
        newer = load(live, model=other)[1]["policy"]
        policy._connection.socket.shutdown(socket.SHUT_RDWR)
        with pytest.raises(ConnectionError):
            policy.infer(observation())
        assert np.array_equal(policy.infer(observation())["actions"], usual)
        assert "has a newer policy" in caplog.text

        policy.reset()
        assert policy.metadata["tachy"]["identity"] == newer
        assert np.array_equal(policy.infer(observation())["actions"], others)


def test_a_control_loop_never_joins_two_policies_chunks(live, other, usual, others):
    with connect(live) as policy, tachy.ControlLoop(policy, hz=0.001, max_lag=1e9, timeout=PATIENCE) as loop:
        load(live, model=other)
        assert np.array_equal(loop.step(observation()), usual[0])
        loop.reset()  # As after a pause.
        assert np.array_equal(loop.step(observation()), usual[0])
        policy.reset()
        with pytest.raises(tachy.Error, match="another checkpoint"):
            loop.step(observation())
        assert np.array_equal(loop.step(observation()), others[0])


def test_a_plain_http_client_names_its_episodes_policy(live, other, usual, others):
    def run(policy):
        headers = {"Content-Type": "application/msgpack"} | ({"Tachy-Policy": policy} if policy else {})
        return post(live, "/v1/run", pack(observation()), headers)

    assert run(None)[0] == 428
    assert run("0123456789abcdef")[0] == 410
    older = run("newest")[1]["policy"]
    with live.socket():  # However slow this machine is, the older policy stays.
        load(live, model=other)
        assert np.array_equal(run(older)[1]["actions"], usual)
        assert np.array_equal(run("newest")[1]["actions"], others)


def test_a_failed_load_changes_nothing(live, tiny, usual, tmp_path):
    cut, poisoned = Folder(tiny, tmp_path / "cut"), Folder(tiny, tmp_path / "poisoned")
    weights = cut.path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    with poisoned.tensors() as tensors:
        name = next(name for name in tensors if name.endswith("action_out_proj.weight"))
        tensors[name] = np.full(tensors[name].shape, np.nan, np.float32)
    identity = live.client().get_server_metadata()["tachy"]["identity"]
    for fields, cause in [
        ({"model": tmp_path / "absent"}, "is not a folder"),
        ({"model": cut.path}, "model.safetensors"),
        ({"model": poisoned.path}, "warm-up"),
        ({"model": "demo"}, "its state_width is 3; expected 8"),
        ({"calibration": tmp_path / "absent.json"}, "absent.json"),
        ({"modle": tiny}, "modle"),
        ({"model": 5}, "model"),
        ({"model": ""}, "empty"),
    ]:
        status, result = load(live, **fields)
        assert status == 400
        assert cause in result["error"]["message"]
    for body in ("{", "[]"):
        assert post(live, "/v1/load", body, ADMIN)[0] == 400
    reply = live.client().infer(observation())
    assert (reply["policy"], live.get("/healthz")[0]) == (identity, 200)
    assert np.array_equal(reply["actions"], usual)
    assert live.metrics()["tachy_failed_loads_total"] == 5


def test_only_the_admin_key_loads(server, tiny, key_flag):
    assert load(server)[0] == 404
    page = "http://localhost:3000"
    with Server(tiny, key_flag, "--api-key=robot", f"--allow-origin={page}", "--max-batch=1") as guarded:
        assert load(guarded, {})[0] == 401
        assert load(guarded, {"Authorization": "Api-Key robot"})[0] == 401
        for origin in (page, f"http://{HOST}:{guarded.port}", "null"):
            assert load(guarded, ADMIN | {"Origin": origin})[0] == 403
        assert post(guarded, "/v1/run", "{}", ADMIN)[0] == 401
        assert "loading" not in guarded.log
        status, result = load(guarded)
        assert (status, result["policy"]) == (200, result["previous"])
    command = [PROGRAM, "serve", tiny, "--port=0", key_flag, "--api-key=operator"]
    assert "expected a key of its own" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


def test_each_policy_has_its_own_recording_and_a_link_is_followed_anew(tiny, other, key_flag, tmp_path):
    last, folder = tmp_path / "last", tmp_path / "recordings"
    last.symlink_to(tiny)
    with Server(last, key_flag, "--max-batch=1", f"--record={folder}") as server:
        older = server.client()
        last.unlink()
        last.symlink_to(other)
        newer = load(server)[1]["policy"]
        for client in (older, server.client(), older):
            client.infer(observation())
    for model, file, count in zip((tiny, other), sorted(folder.iterdir()), (2, 1), strict=True):
        replay = subprocess.run([PROGRAM, "replay", model, file, "--device=cpu"], capture_output=True, text=True)
        assert replay.returncode == 0, replay.stderr
        assert ["identical", str(count)] in [line.split() for line in replay.stdout.splitlines()]
    mistaken = subprocess.run([PROGRAM, "replay", tiny, file, "--device=cpu"], capture_output=True, text=True)
    assert f"served by {last} (policy {newer})" in mistaken.stdout


def test_the_gpus_back_end_loads_while_it_serves(tiny, other, key_flag, tmp_path, monkeypatch):
    """On stand-ins for NVIDIA's libraries, which check each launch but compute nothing."""
    libraries = (Path(PROGRAM).parent / "stand_in" / name for name in ("driver", "cublaslt", "cudnn", "nvrtc"))
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(map(str, libraries)))
    monkeypatch.setenv("TACHY_CACHE", str(tmp_path))
    monkeypatch.setenv("TACHY_CHECK_KERNELS", "never")
    with Server(tiny, key_flag, "--max-batch=1", device="cuda") as server, futures.ThreadPoolExecutor(1) as pool:
        robot, loading = server.client(), pool.submit(load, server, model=other)
        while "newer_policy" not in (reply := robot.infer(observation())):
            assert not loading.done() or loading.result()[0] == 200
        assert reply["newer_policy"] == loading.result()[1]["policy"] == server.client().infer(observation())["policy"]


def test_the_server_stops_during_a_load(tiny, other, key_flag, tmp_path):
    """A load ends by taking its turn at the recording's folder, so holding that lock holds the load."""
    with Server(tiny, key_flag, "--max-batch=1", f"--record={tmp_path}") as server:
        fcntl.flock(lock := os.open(tmp_path, os.O_RDONLY), fcntl.LOCK_EX)
        with futures.ThreadPoolExecutor(1) as pool:
            loading = pool.submit(load, server, model=other)
            server.wait_for("loading: ")
            assert load(server)[0] == 409
            server.process.terminate()
            assert loading.result()[0] == 503
        os.close(lock)
        assert server.wait() == 0
