#!/usr/bin/env python3
"""A SYNTHETIC π0.5, laid out as LeRobot 0.7.1 saves it, through `tachy serve` and openpi's client in bf16.

It is check_gpu.py's `served`. Run alone, it tries the small model on the CPU. It needs openpi-client and Pillow.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from PIL import Image

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from pi05 import score  # noqa: E402
from pi05_checkpoint import SIZES, write_checkpoint  # noqa: E402

CASES = ROOT / "tests/fixtures/pi05"
HOST, TIMEOUT_S = "127.0.0.1", 300
TIMED = ["--views=2", "--tokens=64", "--precision=bf16"]  # The bucket of the two-camera case.

Figure = tuple[str, float, float]  # What, its value, the most that it may be.


def request_of(case: Path) -> dict[str, Any]:
    fields = json.loads((case / "case.json").read_text(encoding="utf-8"))
    frames = {key: np.asarray(Image.open(case / file).convert("RGB")) for key, file in fields["images"].items()}
    state, noise = np.array(fields["state"], np.float32), np.load(case / "noise.npy")
    return frames | {"observation.state": state, "prompt": fields["prompt"], "noise": noise}


@contextmanager
def serving(tachy: Path, model: Path, device: str) -> Iterator[Any]:
    """Gives a client. Some cases lack a camera, which only a robot file allows."""
    keys = request_of(CASES / "three_cameras")
    cameras = [{"key": key, "presence": "optional"} for key in keys if ".images." in key]
    (robot := model.with_name("optional.json")).write_text(json.dumps({"version": 1, "cameras": cameras}))
    os.environ["no_proxy"] = HOST
    command = [
        str(tachy),
        "serve",
        str(model),
        f"--robot={robot}",
        f"--device={device}",
        "--precision=bf16",
        "--port=0",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            for line in server.stderr or ():
                log += line
                if "ready: " in line:
                    break
            else:
                raise RuntimeError(f"the server ended:\n{log}")
            print(log, end="", file=sys.stderr)
            Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
            yield WebsocketClientPolicy(HOST, int(re.findall(rf"{HOST}:(\d+)", log)[0]))
        finally:
            server.terminate()


def profile(tachy: Path, *arguments: str) -> tuple[float, set[tuple[str, str]]]:
    """The median request in ms, and the kernel of each matmul and attention."""
    command = [str(tachy), "bench", *arguments, *TIMED, "--device=cuda", "--requests=300", "--json", "--profile"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    kernels = set(re.findall(r"(\S+) +((?:matmul|attention)_\w+(?: \d+)*)", done.stderr))
    if done.returncode != 0 or not kernels:
        raise RuntimeError(f"{' '.join(command)}\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)["p50_ms"], kernels


def check(tachy: Path, folder: Path, device: str, size: str, requests: int) -> Iterator[Figure]:
    model = folder / f"pi05-{size}-0.7"
    if not (model / "model.safetensors").exists():
        write_checkpoint(model, 1, SIZES[size], saved_by_0_7=True)
    with serving(tachy, model, device) as client:
        for case in sorted(CASES.iterdir()):
            expected = np.load(case / ("expected.npy" if size == "full" else "expected_small.npy"))
            actions = client.infer(request_of(case))["actions"]
            yield f"served in bf16, {case.name}, against LeRobot's float32", score(actions, expected)[1], 0.02
        request, times = request_of(CASES / "two_cameras"), []
        for _ in range(requests):
            begin = time.perf_counter()
            in_policy = client.infer(request)["policy_timing"]["infer_ms"]
            times.append((in_policy, 1e3 * (time.perf_counter() - begin)))
    policy_ms, round_trip_ms = np.median(times, axis=0)
    print(f"     two cameras, p50 of {requests}: {policy_ms:.2f} ms in the policy, {round_trip_ms:.2f} ms round trip")
    if device != "cuda":
        return

    bare_ms, tuned = profile(tachy, "pi05", "--chunk=50")
    _, kernels = profile(tachy, str(model))
    yield f"of its {len(kernels)} kinds of step, on other kernels than the benchmark's", len(kernels - tuned), 0
    yield "of those, on portable kernels", sum("_mma" in kernel for _, kernel in kernels), 0
    yield f"what a served request adds in the policy to the benchmark's {bare_ms} ms", policy_ms - bare_ms, 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tachy", type=Path, default=Path("build/tachy"))
    with tempfile.TemporaryDirectory() as folder:
        figures = list(check(parser.parse_args().tachy.absolute(), Path(folder), "cpu", "small", 3))
    for what, value, limit in figures:
        print(f"{value:<10.4g} at most {limit:<7g} {what}")
    return 0 if all(value <= limit for _, value, limit in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
