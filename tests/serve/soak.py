"""Many clients on one server, good and bad. Fails on a crash, on an answer to the wrong request, or if memory grows."""

import argparse
import itertools
import random
import re
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from harness import OPTIONAL_WRISTS, PATIENCE, WRIST, Server, ask, observation, pack, receive, vanish, write_tiny
from websockets.exceptions import ConnectionClosed

POOL = 64
MAX_GROWTH_MB = 16
# One masked frame of zeros, a byte over the server's limit.
OVERSIZE = b"\x82\xff" + (2**26 + 1).to_bytes(8, "big") + bytes(4 + 2**26 + 1)


def request(seed):
    """Cameras, sizes and prompts differ, so that batches are mixed."""
    fields = observation(seed, prompt="pick up the block " * (1 + seed % 5))
    if seed % 3 == 0:
        del fields[WRIST]
    elif seed % 3 == 1:
        fields[WRIST] = fields[WRIST].repeat(10, 0).repeat(10, 1)
    return fields


def distance(actions, expected):
    return np.linalg.norm(actions - expected) / np.linalg.norm(expected)


class Robot:
    """Each public method is one thing that a client does."""

    def __init__(self, server, answers, number):
        self._server, self._answers, self._random = server, answers, random.Random(number)
        self._ids = (f"{number}-{count}" for count in itertools.count())
        self._websocket = server.socket()

    def _send(self):
        seed, request_id = self._random.randrange(POOL), next(self._ids)
        self._websocket.send(pack(request(seed) | {"request_id": request_id}))
        return seed, request_id

    def _check(self, seed, request_id):
        reply = receive(self._websocket)
        assert reply["request_id"] == request_id
        assert distance(reply["actions"], self._answers[seed]) <= (1e-4 if reply["server_timing"]["batch"] > 1 else 0)

    def _start_anew(self):
        vanish(self._websocket)
        self._websocket = self._server.socket()

    def good_request(self):
        self._check(*self._send())

    def pipelined_requests(self):
        for sent in [self._send() for _ in range(3)]:
            self._check(*sent)

    def truncated_message(self):
        message = pack(request(0))
        assert "msgpack" in ask(self._websocket, message[: self._random.randrange(len(message))])

    def garbled_message(self):
        message = bytearray(pack(request(0)))
        for _ in range(8):
            message[self._random.randrange(-200, 100)] = self._random.randrange(256)
        reply = ask(self._websocket, bytes(message))
        assert isinstance(reply, str) or np.isfinite(reply["actions"]).all()

    def oversize_message(self):
        self._websocket.socket.sendall(OVERSIZE)
        assert "expected at most" in receive(self._websocket)

    def malformed_frame(self):
        self._websocket.socket.sendall(b"\xf3" + self._random.randbytes(40))
        with suppress(ConnectionClosed):
            raise AssertionError(self._websocket.recv(PATIENCE))
        self._start_anew()

    def vanish_in_a_request(self):
        self._send()
        self._start_anew()

    def vanish_in_a_frame(self):
        self._websocket.socket.sendall(OVERSIZE[:100_000])
        self._start_anew()

    def reconnect(self):
        self._websocket.close()
        self._start_anew()

    def scrape(self):
        assert self._server.metrics()["tachy_healthy"] == 1

    def _live(self, end, pause):
        weights = {name: 2.0 for name in vars(Robot) if not name.startswith("_")}
        weights |= {"good_request": 80, "oversize_message": 0.5}
        done = Counter()
        while time.monotonic() < end:
            [name] = self._random.choices(list(weights), list(weights.values()))
            getattr(self, name)()
            done[name] += 1
            time.sleep(self._random.expovariate(1 / pause))
        self._websocket.close()
        return done


def megabytes(server):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def soak(server, arguments):
    with server.socket() as websocket:
        answers = [ask(websocket, request(seed))["actions"] for seed in range(POOL)]
    assert min(itertools.starmap(distance, itertools.combinations(answers, 2))) > 0.01, "a mix-up would not show"

    end, memory = time.monotonic() + arguments.seconds, []
    with ThreadPoolExecutor(arguments.clients) as threads:
        robots = [Robot(server, answers, number) for number in range(arguments.clients)]
        lives = [threads.submit(robot._live, end, arguments.pause) for robot in robots]
        while time.monotonic() < end:
            memory.append(megabytes(server))
            time.sleep(0.2)
    for name, count in sum((life.result() for life in lives), Counter()).most_common():
        print(f"{name.replace('_', ' '):24}{count}")
    metrics = server.metrics()
    print(f"{'answered':24}{metrics['tachy_batch_size_count']:.0f}, each checked unless it was garbled or abandoned")
    print(f"{'mean batch':24}{metrics['tachy_batch_size_sum'] / metrics['tachy_batch_size_count']:.2f}")
    assert metrics['tachy_requests_total{status="failed"}'] == 0

    fifths = [statistics.median(part) for part in np.array_split(memory, 5)]
    print(f"{'MB, median of each fifth':24} {' '.join(f'{value:.1f}' for value in fifths)}; peak {max(memory):.1f}")
    # The first fifth fills the allocator's pools.
    assert arguments.sanitized or fifths[-1] - fifths[1] < MAX_GROWTH_MB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=0.5, help="a client's mean rest after each deed, in seconds")
    parser.add_argument("--sanitized", action="store_true", help="also record, and leave memory unjudged")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--record", Path(folder) / "recording"] if arguments.sanitized else []
        with Server(write_tiny(Path(folder) / "model"), "--robot", OPTIONAL_WRISTS, *flags) as server:
            soak(server, arguments)


if __name__ == "__main__":
    main()
