"""A tiny synthetic policy, a server to run it in, and clients. For the tests and for soak.py."""

import http.client
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from openpi_client import msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.sync.client import connect

from pi05_checkpoint import Size, Stack, write_checkpoint
from pi05_edit import Folder

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("TACHY", ROOT / "build/tachy")).absolute()
OPTIONAL_WRISTS = ROOT / "tools/oracle/optional_wrists.json"
HOST = "127.0.0.1"
BASE, WRIST, OTHER_WRIST = (f"observation.images.{name}_0_rgb" for name in ("base", "left_wrist", "right_wrist"))
STATE = [-0.21, 0.05, 0.93, 3.05, -0.31, 0.12, 0.031, -0.029]
CHUNK, SIDE = 4, 28
PATIENCE = 600  # Seconds. It only turns a hang into a failure.

# websockets would send even a connection to this machine through a configured proxy.
os.environ["no_proxy"] = HOST

pack, unpack = msgpack_numpy.packb, msgpack_numpy.unpackb


def write_tiny(path, chunk=CHUNK, steps=2):
    """Synthetic weights that see 28x28 pixels, and answer in milliseconds."""
    with tempfile.TemporaryDirectory() as usual:
        write_checkpoint(Path(usual), 1, Size(Stack(144, 128, 1), Stack(128, 128, 2), Stack(128, 128, 2), 1024))
        folder = Folder(Path(usual), path)
    with folder.json() as config:
        config.update(image_resolution=[SIDE, SIDE], chunk_size=chunk, n_action_steps=chunk, num_inference_steps=steps)
    with folder.tensors() as tensors:
        positions = next(name for name in tensors if "position_embedding" in name)
        tensors[positions] = tensors[positions][: (SIDE // 14) ** 2]
    return folder.path


def observation(seed=0, **changes):
    """A good request whose answer depends on `seed`."""
    random = np.random.default_rng(seed)
    frames = {camera: random.integers(0, 256, (24, 32, 3), np.uint8) for camera in (BASE, WRIST, OTHER_WRIST)}
    return {**frames, "observation.state": np.float32(STATE), "prompt": "pick up the block", "seed": seed, **changes}


class Server:
    """`tachy serve` on a free port. On leaving, it must end cleanly on SIGTERM."""

    def __init__(self, model, *flags, device="cpu", ready=True, **popen):
        self.start([PROGRAM, "serve", model, "--port", 0, "--device", device, *flags], ready, **popen)

    def start(self, command, ready, **popen):
        self.process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, encoding="utf-8", **popen)
        self.log = ""
        self._ended = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        self.port = int(self.wait_for(r"listening: \w+://[\d.]+:(\d+)")[1])
        if ready:
            self.wait_for("ready: ")

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                with self._changed:
                    self.log += line
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def wait_for(self, pattern):
        with self._changed:
            self._changed.wait_for(lambda: self._ended or re.search(pattern, self.log), PATIENCE)
            found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()

    def wait(self):
        status = self.process.wait(PATIENCE)
        self._reader.join()
        return status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            assert self.stop() == 0, self.log

    def client(self, api_key=None):
        """openpi's own."""
        return WebsocketClientPolicy(HOST, self.port, api_key)

    def socket(self, greeted=True):
        """For what openpi's client cannot do. It never pings by itself: that could split a frame that a test writes."""
        url = f"ws://{HOST}:{self.port}"
        websocket = connect(url, compression=None, max_size=None, open_timeout=PATIENCE, ping_interval=None)
        if greeted:
            websocket.recv(PATIENCE)
        return websocket

    def get(self, path, method="GET"):
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
        connection.request(method, path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def metrics(self):
        samples = (line.split() for line in self.get("/metrics")[1].splitlines() if not line.startswith("#"))
        return {name: float(value) for name, value in samples}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def ask(websocket, request):
    """The reply to a request, or to bytes; an error is a string."""
    websocket.send(pack(request) if isinstance(request, dict) else request)
    return receive(websocket)


def vanish(websocket):
    """Without a closing handshake. The connection may have ended already."""
    with suppress(OSError):
        websocket.socket.shutdown(socket.SHUT_RDWR)
    websocket.close()


def receive(websocket):
    reply = websocket.recv(PATIENCE)
    return reply if isinstance(reply, str) else unpack(reply)
