#!/usr/bin/env python3
"""Measure the slowest requests of `tachy serve` on loopback, and what loading another checkpoint adds to them.

One client sends requests of 301 kB over a bare socket, each as soon as the last is answered. "Added" is a request's
time less what it spent in the policy. The same bytes then go to a process that only reads them, stays busy for as long
as the policy did, and answers, which shows how much of the tail is the host's. Last, the client pauses between requests
as a robot does, while the server loads its checkpoint again and again. Other flags, such as --device, go to the server.
Needs packages/python-serve.txt.
"""

import argparse
import http.client
import multiprocessing
import secrets
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path

import numpy as np

from serve import HOST, bare_socket, serving, with_settings

ROOT = Path(__file__).parents[1]
REQUEST_BYTES, REPLY_BYTES = 2 * 224 * 224 * 3, 300
WARM_UP_REQUESTS = 100
PAUSE_S = 0.01


def answer_blindly(listener: socket.socket, busy_s: float) -> None:
    """Each reply starts with the seconds for which it has kept its core busy."""
    connection, _ = listener.accept()
    request = bytearray(REQUEST_BYTES)
    while connection.recv_into(request, REQUEST_BYTES, socket.MSG_WAITALL):
        start = time.monotonic()
        while (elapsed := time.monotonic() - start) < busy_s:
            pass
        connection.sendall(struct.pack("d", elapsed).ljust(REPLY_BYTES))


def added_by_the_host(requests: int, busy_s: float) -> list[float]:
    request, times = bytes(REQUEST_BYTES), []
    with socket.create_server((HOST, 0)) as listener:
        multiprocessing.Process(target=answer_blindly, args=[listener, busy_s], daemon=True).start()
        with socket.create_connection(listener.getsockname()) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for _ in range(requests):
                sent = time.monotonic()
                connection.sendall(request)
                (busy,) = struct.unpack_from("d", connection.recv(REPLY_BYTES, socket.MSG_WAITALL))
                times.append(1000 * (time.monotonic() - sent - busy))
    return times


def keep_loading(port: int, key: str, seconds: float) -> list[float]:
    """The seconds of each load."""
    durations: list[float] = []
    while sum(durations) < seconds:
        start = time.monotonic()
        connection = http.client.HTTPConnection(HOST, port)
        connection.request("POST", "/v1/load", "{}", {"Authorization": f"Api-Key {key}"})
        with connection.getresponse() as response:
            if response.status != 200:
                raise SystemExit(response.read().decode())
        durations.append(time.monotonic() - start)
    return durations


def as_a_robot(port: int, is_over: Callable[[], bool]) -> list[float]:
    """Whole requests, since a load may slow the policy too."""
    times = []
    with bare_socket(port) as request:
        while not is_over():
            times.append(request()[0])
            time.sleep(PAUSE_S)
    return times


def print_row(label: str, times: list[float]) -> None:
    cells = " | ".join(f"{value:.2f}" for value in np.percentile(times, [50, 99, 99.9, 100]))
    print(f"| {label} | {len(times):,} | {cells} |", flush=True)


def report(port: int, key: str, requests: int, seconds: float) -> None:
    print("\n| ms | Requests | p50 | p99 | p99.9 | Maximum |\n|---|---:|---:|---:|---:|---:|")
    with bare_socket(port) as request:
        total, in_policy = np.transpose([request() for _ in range(WARM_UP_REQUESTS + requests)][WARM_UP_REQUESTS:])
    print_row("Added by the server", list(total - in_policy))
    print_row("Added by the host alone", added_by_the_host(requests, np.median(in_policy) / 1000))
    end = time.monotonic() + seconds
    print_row("A whole request, with pauses", as_a_robot(port, lambda: time.monotonic() > end))
    with futures.ThreadPoolExecutor(1) as pool:
        loads = pool.submit(keep_loading, port, key, seconds)
        print_row("The same during loads", as_a_robot(port, loads.done))
    print(f"\n{len(loads.result())} loads, with a median of {np.median(loads.result()):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoint", type=Path, help="by default the demo policy, with one denoising step")
    parser.add_argument("--tachy", type=Path, default=ROOT / "build/tachy")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=20, help="with pauses, and again during loads")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile("w") as key_file:
        model = arguments.checkpoint or with_settings(ROOT / "share/tachy/demo", Path(folder), num_inference_steps=1)
        print(key := secrets.token_hex(), file=key_file, flush=True)
        with serving([str(arguments.tachy), "serve", str(model), f"--admin-key-file={key_file.name}", *flags]) as port:
            report(port, key, arguments.requests, arguments.seconds)


if __name__ == "__main__":
    main()
