#!/usr/bin/env python3
"""The peak resident memory of everything that reads a recording, for a small one and for a large one.

The recordings are of the toy policy, with 1.8 MB of pixels in each record, as two 640x480 cameras give.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

RECORDS = {"20 MB": 11, "1 GB": 543}
READ = "import sys, pathlib, tachy._recording as r; assert sum(1 for _ in r.read(pathlib.Path(sys.argv[1]), 10**6))"


def write(path: Path, count: int) -> None:
    import numpy as np

    import tachy
    from tachy import _recording

    random = np.random.default_rng(0)
    scene = random.integers(256, size=(20, 30, 3), dtype=np.uint8).repeat(32, 0).repeat(32, 1)
    with tachy.load("demo", device="cpu") as policy:
        described = policy.metadata["tachy"]

        def record(index: int) -> _recording.Record:
            images = {described["cameras"][0]["names"][0]: np.roll(scene, index, axis=1)}
            request = {
                "state": np.full(described["state_width"], 0.5, np.float32),
                "prompt": "put the red block in the yellow zone",
                "noise": random.standard_normal(described["noise_shape"], np.float32),
            }
            actions = policy.infer(request | images)["actions"]
            return request | {"images": images, "actions": actions, "time_ns": index * 10**9}

        _recording.write(path, "demo", map(record, range(count)))


def peak_megabytes(*command: object) -> str:
    """A child starts with this process's peak, which is why NumPy is never imported here."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} ended with status {os.waitstatus_to_exitcode(status)}")
    return f"{usage.ru_maxrss * 1024 / 1e6:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tachy", type=Path, default=Path(__file__).parents[1] / "build/tachy")
    parser.add_argument("--no-export", action="store_true", help="leave out the export, which needs LeRobot")
    args = parser.parse_args()

    rows: dict[str, list[str]] = {}
    for count in RECORDS.values():
        with tempfile.TemporaryDirectory() as scratch:
            recording = Path(scratch, "000001.tachy")
            writer = multiprocessing.Process(target=write, args=(recording, count))
            writer.start()
            writer.join()
            data = "demo", "--device=cpu", f"--data={recording}"
            commands = {
                "`replay`": [args.tachy, "replay", "demo", "--device=cpu", recording],
                "`check`": [args.tachy, "check", *data, "--probes=0", "--max-error=1", f"--out={scratch}/check.html"],
                "`calibrate`": [
                    args.tachy,
                    "calibrate",
                    *data,
                    "--probes=1",
                    "--max-error=1",
                    f"--out={scratch}/scales.json",
                ],
                "Python's reader": [sys.executable, "-c", READ, recording],
            }
            if not args.no_export:
                commands["`export`"] = [sys.executable, "-m", "tachy", "export", recording, f"--out={scratch}/data"]
            for name, command in commands.items():
                rows.setdefault(name, []).append(peak_megabytes(*command))
    print(f"| Peak resident memory, MB | {' | '.join(f'A recording of {size}' for size in RECORDS)} |")
    print("|---|" + "--:|" * len(RECORDS))
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
