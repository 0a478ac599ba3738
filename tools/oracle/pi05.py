#!/usr/bin/env python3
"""Correctness oracle for π0.5 and π0: make a synthetic checkpoint, run the reference, score an engine."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pi05_checkpoint import SIZES, TEMPLATE, TEMPLATES, write_checkpoint

ACTION_STATS = TEMPLATE / "policy_postprocessor_step_0_unnormalizer_processor.safetensors"


def action_statistic(name: str) -> NDArray[np.float64]:
    """Read one statistic from the template; every model, seed and size shares them."""
    data = ACTION_STATS.read_bytes()
    body = 8 + int.from_bytes(data[:8], "little")
    begin, end = json.loads(data[8:body])[f"action.{name}"]["data_offsets"]
    return np.frombuffer(data[body + begin : body + end], "<f4").astype(np.float64)


def score(actual: NDArray[np.floating], expected: NDArray[np.floating], model: str = "pi05") -> tuple[float, float]:
    """Cosine and relative L2 error of un-normalised actions, measured after normalising them as `model` does."""
    if actual.shape != expected.shape:
        raise ValueError(f"actions have shape {actual.shape}, expected {expected.shape}")
    low, high = action_statistic("q01"), action_statistic("q99")
    if model == "pi0":
        mean, deviation = action_statistic("mean"), action_statistic("std")
        low, high = mean - deviation, mean + deviation
    got, want = (2 * (actions - low) / (high - low) - 1 for actions in (actual, expected))
    cosine = np.vdot(got, want) / (np.linalg.norm(got) * np.linalg.norm(want))
    return float(cosine), float(np.linalg.norm(got - want) / np.linalg.norm(want))


def checkpoint(args: argparse.Namespace) -> int:
    fingerprint = write_checkpoint(
        args.folder, args.seed, SIZES[args.size], args.model, saved_by_0_7=args.layout == "0.7"
    )
    print(f"{args.folder}: {args.model}, seed {args.seed}, size {args.size}, fingerprint {fingerprint}")
    return 0


def expect(args: argparse.Namespace) -> int:
    from pi05_reference import Reference  # The only part that needs torch and lerobot.

    reference = Reference(args.checkpoint, args.dtype)
    for case in args.cases:
        start = time.perf_counter()
        np.save(case / args.output, reference.actions(case))
        print(f"{case / args.output}: {time.perf_counter() - start:.1f} s", flush=True)
    return 0


def compare(args: argparse.Namespace) -> int:
    cosine, error = score(np.load(args.actions), np.load(args.case / args.expected), args.model)
    passed = error <= args.max_error  # False for NaN.
    print(f"{'PASS' if passed else 'FAIL'} cosine {cosine:.7f} relative_l2 {error:.3e} limit {args.max_error:g}")
    return 0 if passed else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("checkpoint", help="write a LeRobot-format folder (numpy only)")
    command.add_argument("folder", type=Path)
    command.add_argument("--seed", type=int, required=True)
    command.add_argument("--size", choices=SIZES, default="full")
    command.add_argument("--model", choices=TEMPLATES, default="pi05")
    command.add_argument("--layout", choices=("0.6", "0.7"), default="0.6", help="as this LeRobot saves a folder")
    command.set_defaults(run=checkpoint)

    command = commands.add_parser("expect", help="write each case's expected actions (needs lerobot)")
    command.add_argument("checkpoint", type=Path)
    command.add_argument("cases", type=Path, nargs="+")
    command.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    command.add_argument("--output", default="expected.npy", help="file name inside each case")
    command.set_defaults(run=expect)

    command = commands.add_parser("compare", help="score actions; exit 0 pass, 1 fail, 2 bad input")
    command.add_argument("case", type=Path)
    command.add_argument("actions", type=Path)
    command.add_argument("--max-error", type=float, default=1e-4, help="relative L2; the default suits float32")
    command.add_argument("--expected", default="expected.npy", help="file name inside the case")
    command.add_argument("--model", choices=TEMPLATES, default="pi05", help="whose normalisation to measure in")
    command.set_defaults(run=compare)

    args = parser.parse_args()
    try:
        return int(args.run(args))
    except (OSError, ValueError, EOFError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
