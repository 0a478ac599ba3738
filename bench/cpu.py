#!/usr/bin/env python3
"""Measure π0.5 on the CPU: tachy's error and memory on the oracle's cases, then a request's time beside LeRobot's.

CHECKPOINT is the oracle's, of seed 1. It needs `lerobot[pi]==0.7.1`, `protobuf`, and 15 GB of memory at full size.
Both engines take every core that the process may use; `taskset` narrows that.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from pi05 import score  # noqa: E402

CASES = ROOT / "tests/fixtures/pi05"
TIMED_CASE = CASES / "two_cameras"
REQUESTS = 3  # After one more as a warm-up.


def peak_private_bytes(command: list[str]) -> int:
    """Runs the command and samples its RssAnon, of which the kernel keeps no peak. Mapped weights are not in it."""
    peak_kib = 0
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak_kib = max(peak_kib, int(found[1]))
            time.sleep(0.02)
        if process.returncode != 0:
            raise SystemExit(process.communicate()[1])
    return 1024 * peak_kib


def act(program: Path, checkpoint: Path, case: Path, precision: str, expected: str) -> str:
    """One run of `tachy act`, as a row of the table."""
    fields = json.loads((case / "case.json").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "actions.npy"
        command = [str(program), "act", str(checkpoint), "--device=cpu", f"--precision={precision}", f"--out={out}"]
        command += [f"--image={key}={case / file}" for key, file in fields["images"].items()]
        command += [f"--state={fields['state']}", f"--prompt={fields['prompt']}", f"--noise={case / 'noise.npy'}"]
        command += [f"--robot={ROOT / 'tools/oracle/optional_wrists.json'}"]
        start = time.perf_counter()
        peak = peak_private_bytes(command)
        seconds = time.perf_counter() - start
        _, error = score(np.load(out), np.load(case / expected))
    return f"| {case.name} | {precision} | {error:.2e} | {seconds:.1f} | {peak / 1e9:.2f} |"


def lerobot_seconds(checkpoint: Path) -> tuple[float, int, int]:
    """The median time of the case in float32, and the case's cameras and tokens."""
    import torch

    from pi05_reference import Reference

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    reference = Reference(checkpoint)
    times = []
    for _ in range(1 + REQUESTS):
        start = time.perf_counter()
        reference.actions(TIMED_CASE)
        times.append(time.perf_counter() - start)
    batch = reference.batch(TIMED_CASE)
    cameras = batch.keys() & reference.policy.config.image_features.keys()
    return statistics.median(times[1:]), len(cameras), int(batch["observation.language.attention_mask"].sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--tachy", type=Path, default=Path("build/tachy"), help="the program (default: %(default)s)")
    parser.add_argument("--expected", default="expected.npy", help="file name inside each case")
    args = parser.parse_args()

    print("| Case | Precision | Relative L2 | Start to actions, s | Peak private memory, GB |\n|---|---|--:|--:|--:|")
    runs = [(case, "fp32") for case in sorted(CASES.iterdir())] + [(TIMED_CASE, "bf16"), (TIMED_CASE, "fp8")]
    for case, precision in runs:
        print(act(args.tachy, args.checkpoint, case, precision, args.expected), flush=True)

    seconds, views, tokens = lerobot_seconds(args.checkpoint)
    sizes = [f"--views={views}", f"--tokens={tokens}", f"--min-tokens={tokens}", f"--requests={REQUESTS}"]
    result = json.loads(
        subprocess.check_output([args.tachy, "bench", args.checkpoint, "--device=cpu", *sizes, "--json"])
    )
    print(
        f"\n{views} cameras and {tokens} tokens in fp32, on {len(os.sched_getaffinity(0))} cores of {result['device']}:"
    )
    print(f"tachy {result['p50_ms'] / 1e3:.1f} s, LeRobot {seconds:.1f} s (medians of {REQUESTS} requests)")


if __name__ == "__main__":
    main()
