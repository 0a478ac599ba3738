#!/usr/bin/env python3
"""Measure π0.5's latency in tachy and in LeRobot, in one run on one GPU, and write peers.json, .md and .svg.

Weights are random and of full size. The LeRobot rows need `pip install 'lerobot[pi]==0.7.1'`. A measurement that fails
is reported as such and the others go on; the exit status is then 1.
"""

import argparse
import json
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

from results import LEROBOT, SHAPES, TACHY, VENDOR, Results, Row, Shape, table

Measure = Callable[[Shape], float]


def output_of(*command: str, timeout_s: float = 60) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout_s)
    if done.returncode != 0:
        raise RuntimeError(f"{Path(command[0]).name} ended with status {done.returncode}: {done.stderr[-500:].strip()}")
    return done.stdout.strip()


def tachy_p50_ms(shape: Shape, program: Path, options: list[str]) -> float:
    sizes = [f"--{name}={size}" for name, size in shape._asdict().items()]
    return float(json.loads(output_of(str(program), "bench", "pi05", *sizes, *options, "--json"))["p50_ms"])


def lerobot_p50_ms(shape: Shape, as_graph: bool) -> float:
    import lerobot_peer  # Only these rows need torch.

    return lerobot_peer.p50_ms(shape, as_graph)


def contenders(program: Path) -> list[tuple[Row, Measure]]:
    """LeRobot comes last, since it keeps its GPU memory; last of all its graph, since a failed capture spoils torch."""
    return [
        *(
            (Row(engine, mode), partial(tachy_p50_ms, program=program, options=["--precision", mode.lower(), *kernels]))
            for engine, kernels in ((TACHY, []), (VENDOR, ["--kernels", "vendor"]))
            for mode in ("FP8", "bf16")
        ),
        (Row(LEROBOT, "bf16, eager"), partial(lerobot_p50_ms, as_graph=False)),
        (Row(LEROBOT, "bf16, one CUDA graph"), partial(lerobot_p50_ms, as_graph=True)),
    ]


def describe_machine() -> Results:
    card = output_of("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader").splitlines()[0]
    device, driver = card.rsplit(", ", 1)
    packages = (found for name in ("lerobot", "torch", "transformers") for found in metadata.distributions(name=name))
    versions = {"driver": driver}
    for package in packages:
        versions.setdefault(package.name, package.version)  # The first on the path is the one that is imported.
    return Results(device, versions, rows=[])


def measure_all(program: Path, folder: Path) -> Results:
    results = describe_machine()
    for row, measure in contenders(program):
        results.rows.append(row)
        for name, shape in SHAPES.items():
            start = time.perf_counter()
            try:
                row.p50_ms[name] = round(measure(shape), 3)
            except Exception as error:
                traceback.print_exc()
                row.errors[name] = f"{type(error).__name__}: {error}"
            outcome = f"{row.p50_ms[name]} ms" if name in row.p50_ms else "failed"
            print(f"{row.label}, shape {name}: {outcome} (in {time.perf_counter() - start:.0f} s)", file=sys.stderr)
            results.save(folder)  # An interrupted run keeps what it has.
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tachy", type=Path, default=Path("build/tachy"), help="the program (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("build/peers"), help="where to write (default: %(default)s)")
    parser.add_argument("--redraw", type=Path, metavar="JSON", help="measure nothing: draw a saved run; needs no GPU")
    args = parser.parse_args()

    try:
        results = Results.load(args.redraw) if args.redraw else measure_all(args.tachy, args.out)
        results.save(args.out)
    except (OSError, RuntimeError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(table(results))
    return int(any(row.errors for row in results.rows))


if __name__ == "__main__":
    sys.exit(main())
