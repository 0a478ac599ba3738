"""Clients that come, go and share a server, and the server's own start and end."""

import fcntl
import os
import signal
import socket
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from harness import HOST, PATIENCE, Server, ask, observation, pack, receive, unpack, vanish, wait_until
from websockets.exceptions import ConnectionClosed, InvalidStatus

ANSWERED = 'tachy_requests_total{status="answered"}'


@contextmanager
def held_before_ready(model, folder):
    """A server takes its turn at a recording's folder last of all, so holding that lock holds its start."""
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    with Server(model, "--record", folder, ready=False) as server:
        yield server, lambda: fcntl.flock(lock, fcntl.LOCK_UN)
    os.close(lock)


def test_a_client_that_connects_during_start_up_waits(tiny, tmp_path, usual):
    with held_before_ready(tiny, tmp_path) as (server, release), server.socket(greeted=False) as websocket:
        assert server.get("/healthz") == (503, "the policy is loading\n")
        websocket.send(pack(observation()))
        assert websocket.ping().wait(PATIENCE)
        with pytest.raises(TimeoutError):
            websocket.recv(0)
        release()
        assert "tachy" in receive(websocket)
        np.testing.assert_array_equal(receive(websocket)["actions"], usual)
        assert server.get("/healthz") == (200, "OK\n")


def test_sigterm_during_start_up_ends_it(tiny, tmp_path):
    with held_before_ready(tiny, tmp_path) as (server, _):
        assert server.stop() == 0


def test_pings_and_health_are_answered_during_inference(slow):
    with Server(slow, "--max-batch", 1) as server, server.socket() as websocket:
        for _ in range(7):
            websocket.send(pack(observation()))
        assert websocket.ping().wait(PATIENCE)
        assert server.get("/healthz")[0] == 200
        assert server.metrics()[ANSWERED] < 7


def test_pipelined_requests_are_answered_in_order(server, client):
    with server.socket() as websocket:
        for number in range(20):
            websocket.send(pack(observation(number, request_id=number)) if number != 5 else b"\xc1")
        replies = [receive(websocket) for _ in range(20)]
    assert isinstance(replies.pop(5), str)
    assert [reply["request_id"] for reply in replies] == [number for number in range(20) if number != 5]
    np.testing.assert_array_equal(replies[-1]["actions"], client.infer(observation(19))["actions"])


def test_requests_that_wait_together_run_together(slow, device):
    with Server(slow, "--precision", "fp32", device=device) as server, ExitStack() as stack:
        bad, *websockets = [stack.enter_context(server.socket()) for _ in range(5)]
        alone = [ask(websockets[0], observation(seed))["actions"] for seed in range(4)]
        for _ in range(50):
            for seed, websocket in enumerate(websockets):
                websocket.send(pack(observation(seed)))
            assert "limit is 200" in ask(bad, observation(prompt="the block " * 300))
            replies = [receive(websocket) for websocket in websockets]
            for reply, expected in zip(replies, alone, strict=True):
                assert np.linalg.norm(reply["actions"] - expected) < 1e-4 * np.linalg.norm(expected)
            if any(reply["server_timing"]["batch"] > 1 for reply in replies):
                return
    pytest.fail("no two requests ever shared a batch")


def test_clients_that_vanish_or_misbehave_affect_nobody(server, client, usual):
    before = server.metrics()["tachy_connections"]
    half_a_frame, reserved_opcode, unmasked = b"\x82\xfe\x10\x00abcdxy", b"\x83\x80abcd", b"\x82\x01a"
    for last_words in (b"", half_a_frame, reserved_opcode, unmasked, b"\x82\xff" + b"\x7f" * 8 + b"abcd"):
        with server.socket() as websocket:
            websocket.send(pack(observation(1)))
            websocket.socket.sendall(last_words)
            np.testing.assert_allclose(client.infer(observation())["actions"], usual, rtol=1e-4, atol=1e-4)
            vanish(websocket)
    wait_until(lambda: server.metrics()["tachy_connections"] <= before)
    np.testing.assert_allclose(server.client().infer(observation())["actions"], usual, rtol=1e-4, atol=1e-4)


def test_the_number_of_websockets_is_bounded(tiny):
    with Server(tiny) as server, ExitStack() as stack:
        websockets = [stack.enter_context(server.socket()) for _ in range(64)]
        with pytest.raises(InvalidStatus, match="503"):
            server.socket()
        assert server.get("/healthz")[0] == 200
        websockets[0].close()
        wait_until(lambda: server.metrics()["tachy_connections"] == 63)
        assert "actions" in server.client().infer(observation())


@pytest.mark.parametrize("through_environment", [False, True])
def test_api_key(tiny, through_environment):
    flags, variables = ([], {"TACHY_API_KEY": "s3cret"}) if through_environment else (["--api-key", "s3cret"], {})
    with Server(tiny, *flags, env=os.environ | variables) as server:
        for wrong in (None, "s3cre", "s3cretApi-Key s3cret", "S3CRET"):
            with pytest.raises(InvalidStatus, match="401"):
                server.client(wrong)
        assert "actions" in server.client("s3cret").infer(observation())
        assert server.get("/healthz")[0] == 200
    assert "s3cret" not in server.log


def test_a_server_that_cannot_start_says_why(tachy, server, tiny):
    for flags, words in (
        (["--port", server.port], "Address already in use"),
        (["--port", 0, "--api-key", ""], "the API key is empty"),
        (["--port", 0, "--record", tiny / "config.json"], "cannot record in"),
        (["--port", 70000], "--port"),
    ):
        result = tachy("serve", tiny, "--device", "cpu", *flags)
        assert result.returncode in (1, 2)
        assert words in result.stderr


def test_other_http_requests(server):
    assert server.get("/healthz?probe=1") == (200, "OK\n")
    assert server.get("/healthz", "HEAD") == (200, "")
    assert server.get("/healthz", "DELETE")[0] == 405
    assert server.get("/")[0] == 404
    with socket.create_connection((HOST, server.port), PATIENCE) as raw:
        raw.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert raw.recv(12) == b"HTTP/1.1 400"


def test_metrics_count_requests(tiny):
    with Server(tiny) as server, server.socket() as websocket:
        replies = [ask(websocket, request) for request in (observation(), {}, observation())]
        metrics = server.metrics()
    assert metrics[ANSWERED] == metrics['tachy_batch_size_bucket{le="1"}'] == 2
    assert metrics['tachy_request_seconds_bucket{le="+Inf"}'] == metrics["tachy_request_seconds_count"] == 2
    assert metrics['tachy_requests_total{status="refused"}'] == 1
    assert metrics["tachy_healthy"] == metrics["tachy_connections"] == 1
    inference_ms = sum(reply["policy_timing"]["infer_ms"] for reply in replies[::2])
    assert metrics["tachy_inference_seconds_sum"] == pytest.approx(inference_ms / 1000)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_running_request_and_closes_cleanly(slow, how):
    with Server(slow, "--max-batch", 1) as server, server.socket() as busy, server.socket() as idle:
        busy.send(pack(observation()))
        assert busy.ping().wait(PATIENCE)  # So the request has been read.
        with socket.create_connection((HOST, server.port)):
            assert server.stop(how) == 0
        assert "actions" in unpack(busy.recv(PATIENCE))
        for websocket in (busy, idle):
            with pytest.raises(ConnectionClosed) as closed:
                websocket.recv(PATIENCE)
            assert closed.value.rcvd.code == 1001
