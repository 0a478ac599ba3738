"""The Ray Serve application on a local Ray with two CPU replicas, through the unmodified openpi client."""

import asyncio
import os
import signal
import socket
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from ray import serve
from ray.serve.context import _get_global_client

import tachy
from tachy import _wire
from tachy.ray import Engine, application

CLIENTS, REQUESTS = 4, 6


@pytest.fixture(scope="module")
def port(small, local_ray):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(application({"model": small, "replicas": "2", "device": "cpu", "api_key": "secret"}))
        yield port
    finally:
        serve.shutdown()


def connect(port, api_key="secret"):
    return WebsocketClientPolicy("127.0.0.1", port, api_key)


def engines():
    """The process ids of the replicas that are running."""
    deployments = _get_global_client().get_serve_details()["applications"]["default"]["deployments"]
    return {replica["pid"] for replica in deployments["Engine"]["replicas"] if replica["state"] == "RUNNING"}


def wait_until_busy(pid):
    """Ray itself retries a request that has not begun, so the kill must fall in the middle of one."""
    process = psutil.Process(pid)
    for _ in range(1200):
        before = process.cpu_times().user
        time.sleep(0.05)
        if process.cpu_times().user - before >= 0.02:
            return


def test_protocol(port, policy, observation, usual):
    client = connect(port)
    assert client.get_server_metadata() == policy.metadata
    with pytest.raises(RuntimeError, match="request_id a: the state has 2 values"):
        client.infer(observation | {"observation.state": [1, 2], "request_id": "a"})
    for junk, message in [(b"\xc1", "not msgpack"), (b"\x91" * 5000, "not msgpack"), ("text", "is text")]:
        client._ws.send(junk)
        assert message in client._ws.recv()
    reply = client.infer(observation | {"request_id": 5})
    assert np.array_equal(reply["actions"], usual)
    assert reply["request_id"] == 5
    assert list(reply["policy_timing"]) == ["infer_ms"]
    assert list(reply["server_timing"]) == ["infer_ms", "prev_total_ms"]
    with pytest.raises(RuntimeError, match="far_state"):
        client.infer(observation | {"observation.state": [1000] * 8})

    opener, health = urllib.request.build_opener(urllib.request.ProxyHandler({})), f"http://127.0.0.1:{port}/healthz"
    with opener.open(health) as page:
        assert page.read() == b"OK\n"
    with pytest.raises(OSError, match="403"):
        opener.open(urllib.request.Request(health, headers={"Origin": "https://page.example"}))
    with pytest.raises(Exception, match="403"):
        connect(port, "wrong")


def test_a_replica_with_another_policy_does_not_answer(small, policy, observation):
    engine = Engine(small, {"device": "cpu", "precision": "bf16"})
    reply = asyncio.run(engine.answer(_wire.pack(observation), policy.metadata["tachy"]["identity"]))
    assert "another policy" in reply


def test_no_client_notices_a_replica_being_killed_under_load(port, policy, observation):
    unseeded = {key: value for key, value in observation.items() if key != "noise"}
    victim, survivor = engines()
    under_load = threading.Barrier(CLIENTS + 1, timeout=600)

    def converse(first_seed):
        client, answers = connect(port), []
        for seed in range(first_seed, first_seed + REQUESTS):
            answers.append(client.infer(unseeded | {"seed": seed})["actions"])
            if seed == first_seed:
                under_load.wait()
        return answers

    with ThreadPoolExecutor(CLIENTS) as pool:
        conversations = pool.map(converse, range(0, CLIENTS * REQUESTS, REQUESTS))
        under_load.wait()
        wait_until_busy(victim)
        os.kill(victim, signal.SIGKILL)
        answers = np.concatenate(list(conversations))
    assert np.array_equal(answers, [policy.infer(unseeded | {"seed": seed})["actions"] for seed in range(len(answers))])

    for _ in range(600):
        if engines() - {victim, survivor}:
            return
        time.sleep(1)
    pytest.fail("Ray did not replace the replica")


@pytest.mark.parametrize("arguments", [{}, {"model": "m", "replicas": "0"}, {"model": "m", "presicion": "fp8"}])
def test_bad_arguments(port, arguments):
    with pytest.raises(tachy.Error, match="expected model"):
        application(arguments)
