#!/usr/bin/env python3
"""Measure `tachy serve` on loopback with openpi's client: what it adds to a request, and requests a second.

A request has two 224x224 frames and a short prompt. "Added" is a request's time less what it spent in the policy: once
for the client's whole `infer` call, and once on a bare socket. Each client is a process that asks again as soon as it
is answered. Other flags, such as --precision, go to the server. Needs packages/python-serve.txt.
"""

import argparse
import json
import multiprocessing
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from openpi_client.msgpack_numpy import packb, unpackb
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.client import ClientProtocol
from websockets.frames import Frame
from websockets.uri import parse_uri

HOST = "127.0.0.1"
WARM_UP_S = 1.0


class Sample(NamedTuple):
    total_ms: float
    server_ms: float
    policy_ms: float
    batch: int


def with_settings(checkpoint: Path, folder: Path, **settings: int) -> Path:
    """A LeRobot checkpoint with other settings, for timing only."""
    config = json.loads((checkpoint / "config.json").read_text(encoding="utf-8"))
    for file in checkpoint.absolute().iterdir():
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    (folder / "config.json").write_text(json.dumps(config | settings), encoding="utf-8")
    return folder


@contextmanager
def serving(command: list[str]) -> Iterator[int]:
    """Gives the port once the server is ready."""
    with subprocess.Popen([*command, "--port=0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            log = []
            for line in server.stderr or ():
                log.append(line)
                if line.startswith("ready: "):
                    print(line, end="")
                    threading.Thread(target=list, args=[server.stderr], daemon=True).start()  # A full pipe blocks.
                    yield next(int(entry.rsplit(":", 1)[1]) for entry in log if entry.startswith("listening: "))
                    return
            raise SystemExit("".join(log))
        finally:
            server.terminate()


def make_request(metadata: dict[str, Any]) -> dict[str, Any]:
    expects = metadata["tachy"]
    random = np.random.default_rng(0)
    request: dict[str, Any] = {"state": np.zeros(expects["state_width"], np.float32), "prompt": "pick up the block"}
    width = 224 if len(expects["cameras"]) > 1 else 448  # The same number of bytes.
    for place, camera in enumerate(expects["cameras"]):
        if place < 2 or camera["presence"] == "required":  # Shape A has two.
            request[camera["names"][0]] = random.integers(0, 256, (224, width, 3), np.uint8)
    return request


@contextmanager
def bare_socket(port: int) -> Iterator[Callable[[], tuple[float, float]]]:
    """Gives a function that makes a request, and returns its ms at the client and in the policy.

    Packing a message and masking its frame are the client's own work, whatever the server, so they are done once.
    """
    protocol = ClientProtocol(parse_uri(f"ws://{HOST}:{port}"))
    with socket.create_connection((HOST, port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def exchange(data: bytes) -> tuple[float, Any]:
            sent = time.monotonic()
            connection.sendall(data)
            while received := connection.recv(1 << 16):
                ms = 1000 * (time.monotonic() - sent)
                protocol.receive_data(received)
                if frames := [event for event in protocol.events_received() if isinstance(event, Frame)]:
                    return ms, unpackb(frames[0].data)
            raise SystemExit("the server has closed the connection")

        protocol.send_request(protocol.connect())
        _, metadata = exchange(b"".join(protocol.data_to_send()))
        protocol.send_binary(packb(make_request(metadata)))
        frame = b"".join(protocol.data_to_send())

        def request() -> tuple[float, float]:
            ms, reply = exchange(frame)
            return ms, reply["policy_timing"]["infer_ms"]

        yield request


def added_by_the_server(port: int, requests: int) -> list[float]:
    with bare_socket(port) as request:
        return [total - in_policy for total, in_policy in (request() for _ in range(requests))]


def run_client(port: int, start: float, end: float) -> list[Sample]:
    """Of the requests that were answered between `start` and `end`."""
    client = WebsocketClientPolicy(HOST, port)
    request = make_request(client.get_server_metadata())
    samples = []
    while (sent := time.monotonic()) < end:
        reply = client.infer(request)
        if start <= (answered := time.monotonic()) < end:
            server, policy = reply["server_timing"], reply["policy_timing"]
            samples.append(Sample(1000 * (answered - sent), server["infer_ms"], policy["infer_ms"], server["batch"]))
    return samples


def measure(port: int, clients: int, seconds: float) -> list[Sample]:
    with multiprocessing.Pool(clients) as pool:
        start = time.monotonic() + WARM_UP_S
        parts = pool.starmap(run_client, [(port, start, start + seconds)] * clients, chunksize=1)
    return [sample for part in parts for sample in part]


def percentiles(values: list[float]) -> str:
    return " | ".join(f"{value:.3f}" for value in np.percentile(values, [50, 99, 100]))


def report(port: int, seconds: float) -> None:
    runs = {clients: measure(port, clients, seconds) for clients in (1, 2, 4, 8)}
    alone = runs[1]
    print(f"\n| ms, one client, {len(alone)} requests | p50 | p99 | max |\n|---|---:|---:|---:|")
    print(f"| At the client | {percentiles([s.total_ms for s in alone])} |")
    print(f"| In the policy | {percentiles([s.policy_ms for s in alone])} |")
    print(f"| Added, with openpi's client | {percentiles([s.total_ms - s.policy_ms for s in alone])} |")
    print(f"| Added, on a bare socket | {percentiles(added_by_the_server(port, len(alone)))} |")
    print(f"| Of which after the request has arrived | {percentiles([s.server_ms - s.policy_ms for s in alone])} |")
    print("\n| Clients | Requests a second | Mean batch | p50 ms | p99 ms | max ms |\n|---:|---:|---:|---:|---:|---:|")
    for clients, samples in runs.items():
        rate, batch = len(samples) / seconds, np.mean([s.batch for s in samples])
        print(f"| {clients} | {rate:.1f} | {batch:.2f} | {percentiles([s.total_ms for s in samples])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--tachy", type=Path, default=Path(__file__).parents[1] / "build/tachy")
    parser.add_argument("--chunk", type=int, help="in place of the checkpoint's; shape A has 10")
    parser.add_argument("--seconds", type=float, default=5, help="for each number of clients")
    arguments, flags = parser.parse_known_args()
    os.environ["no_proxy"] = HOST
    with tempfile.TemporaryDirectory() as folder:
        model = arguments.checkpoint
        if arguments.chunk:
            model = with_settings(model, Path(folder), chunk_size=arguments.chunk, n_action_steps=arguments.chunk)
        with serving([str(arguments.tachy), "serve", str(model), *flags]) as port:
            report(port, arguments.seconds)


if __name__ == "__main__":
    main()
