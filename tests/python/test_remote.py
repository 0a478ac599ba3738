"""`tachy.connect`, against `tachy serve` and against a server that misbehaves."""

import contextlib
import re
import socket
import subprocess
import threading
from concurrent import futures
from pathlib import Path

import numpy as np
import pytest
from openpi_client import msgpack_numpy as openpi
from websockets.sync import server as websockets

import tachy

PATIENT = 600  # Only turns a hang into a failure.


@contextlib.contextmanager
def serving(model, *flags, port=0):
    command = [Path(tachy.__file__).parent / "bin/tachy", "serve", model, "--device=cpu", f"--port={port}", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"ws://\S+", line)))
        finally:
            process.kill()


@contextlib.contextmanager
def scripted(converse):
    with websockets.serve(converse, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def test_a_server_answers_as_a_local_policy_does(small, policy, given, usual):
    with serving(small, "--api-key=secret") as url:
        with pytest.raises(tachy.Error, match="api_key"):
            tachy.connect(url, timeout=PATIENT)
        with tachy.connect(url, api_key="secret", timeout=PATIENT) as remote:
            assert remote.metadata["tachy"].items() >= policy.metadata["tachy"].items()
            for bad in (
                {"state": [1, 2]},
                {"state": object()},
                {"prompt": None},
                {"state": [1000] * 8},
                {"prompt": ""},
            ):
                with pytest.raises(tachy.Error) as locally:
                    policy.act(**given | bad)
                with pytest.raises(tachy.Error, match="^" + re.escape(str(locally.value).partition("Its keys")[0])):
                    remote.act(**given | bad)
            assert np.array_equal(remote.act(**given), usual)
            with pytest.warns(tachy.PolicyWarning, match="'side' is ignored"):
                remote.act(**given | {"images": given["images"] | {"side": np.zeros((8, 8, 3), np.uint8)}})
    with pytest.raises(tachy.Error, match="closed"):
        remote.act(**given)


def test_a_control_loop_outlives_its_server(small, policy, observation, given, usual):
    with serving(small) as url:
        loop = tachy.ControlLoop(
            tachy.connect(url, timeout=PATIENT), hz=0.001, max_lag=1e9, replan_after=1, timeout=PATIENT
        )
        actions = [loop.step(observation)]

    def step_and_wait():
        actions.append(loop.step(observation))
        futures.wait([loop._request.answer])

    step_and_wait()
    with serving(small, port=url.rpartition(":")[2]), loop:
        with pytest.warns(tachy.PolicyWarning, match="lost the connection"):
            step_and_wait()
        step_and_wait()
    assert np.array_equal(actions[:3], usual[:3])
    assert np.array_equal(actions[3], policy.act(**given, previous_actions=usual[2:], inference_delay=2)[1])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_late_reply_is_never_taken_for_the_next():
    given_up = threading.Event()

    def converse(connection):  # Like openpi's server, it echoes no id.
        connection.send(openpi.packb({}))
        for message in connection:
            number = openpi.unpackb(message)["number"]
            given_up.wait()
            connection.send(openpi.packb({"actions": np.full((1, 1), number)}))

    with scripted(converse) as url, tachy.connect(url, timeout=PATIENT) as remote:
        remote._timeout = 0.01
        with pytest.raises(TimeoutError):
            remote.infer({"number": 1})
        given_up.set()
        remote._timeout = PATIENT
        assert remote.infer({"number": 2})["actions"] == 2


def test_a_server_that_stops_reading_times_out():
    done = threading.Event()

    def converse(connection):
        connection.send(openpi.packb({}))
        with connection.recv_flow_control:
            done.wait()

    with scripted(converse) as url, tachy.connect(url, timeout=PATIENT) as remote:
        remote._timeout = 0.1
        with pytest.raises(TimeoutError):
            remote.infer({"frame": np.zeros(2**25, np.uint8)})
        done.set()


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (openpi.packb({"actions": np.ones((1, 1)), "request_id": 99}), ConnectionError, "another request"),
        (openpi.packb({}), tachy.Error, "without actions"),
        (openpi.packb([]), tachy.Error, "expected a map"),
        (b"\xc1", tachy.Error, "not msgpack"),
        (
            openpi.packb({"actions": {b"__ndarray__": True, b"data": b"12345678", b"dtype": "|O", b"shape": [1]}}),
            tachy.Error,
            "not msgpack",
        ),
    ],
)
def test_bad_replies(reply, error, message):
    def converse(connection):
        connection.send(openpi.packb({}))
        for _ in connection:
            connection.send(reply)

    with scripted(converse) as url, tachy.connect(url, timeout=PATIENT) as remote, pytest.raises(error, match=message):
        remote.infer({})


def test_another_policy_at_the_same_address_is_refused():
    widths = iter([7, 6, 6])

    def converse(connection):
        connection.send(openpi.packb({"tachy": {"action_width": next(widths)}}))

    with scripted(converse) as url, tachy.connect(url, timeout=PATIENT) as remote:
        with pytest.raises(ConnectionError):
            remote.infer({})
        for _ in range(2):
            with pytest.raises(tachy.Error, match="another policy"):
                remote.infer({})


def test_a_server_may_come_back_only_with_the_same_actions(small, folder, given, usual):
    with serving(small) as url:
        remote = tachy.connect(url, timeout=PATIENT)
    port = url.rpartition(":")[2]
    with serving(folder.path, "--max-batch=1", port=port):
        with pytest.raises(ConnectionError):
            remote.act(**given)
        assert np.array_equal(remote.act(**given), usual)
    with serving(small, "--precision=bf16", port=port), remote:
        with pytest.raises(ConnectionError):
            remote.act(**given)
        with pytest.raises(tachy.Error, match="another policy"):
            remote.act(**given)


def test_requests_travel_as_openpis_own_client_sends_them():
    seen = []

    def converse(connection):
        connection.send(openpi.packb({}))
        seen.append(openpi.unpackb(connection.recv()))
        connection.send("request_id 0: the server is shutting down")

    with scripted(converse) as url, tachy.connect(url, timeout=PATIENT) as remote:  # noqa: SIM117
        with pytest.raises(ConnectionError, match="shutting down"):
            remote.infer({"images": {"top": np.ones((1, 1, 3), np.uint8)}, "prompt": "wave"})
    assert seen[0]["prompt"] == "wave"
    assert seen[0]["images"]["top"].tolist() == [[[1, 1, 1]]]


def test_bad_addresses():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=address):
            tachy.connect(f"ws://{address}")
        with pytest.raises(tachy.Error, match="expected an address such as ws://"):
            tachy.connect(address)
