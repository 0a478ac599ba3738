#!/usr/bin/env python3
"""Compare robot policies in tachy and in LeRobot, at their published sizes on one GPU: latency, and error from float32.

LeRobot builds each policy with SYNTHETIC weights and saves it, and tachy loads that folder. Both answer the same
requests, from two 640x480 frames on the host to actions on the host. π0-FAST's error is that of its logits, along one
reply of 50 tokens. It needs `lerobot[smolvla,groot,pi,diffusion,xvla]==0.7.1`, sentencepiece, tachy's Python package,
the programs that `make test` builds, and 15 GB of temporary files.

The exit status is 1 if a measurement fails, or if tachy's bf16 is further from float32 than 1.5 times LeRobot's own.
"""

import argparse
import contextlib
import gc
import json
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import tachy
from lerobot_policies import CAMERAS, PEERS, STATE, Peer, Pi0Fast, Request
from peers import output_of

LIMIT = 1.5
# tachy times so many more requests than it is compared on, since each is short.
REPEATS = 10


class Run(NamedTuple):
    answers: list[Any]
    p50_ms: float

    def error(self, truth: "Run") -> float:
        """Relative L2. A reply of tachy's may end early, where random logits happen to close it."""
        theirs = np.concatenate([whole[: len(own)] for own, whole in zip(self.answers, truth.answers, strict=True)])
        return float(np.linalg.norm(np.concatenate(self.answers) - theirs) / np.linalg.norm(theirs))


def timed(answer: Callable[[Request], Any], requests: list[Request], repeats: int = 1) -> Run:
    answer(requests[0])
    answers, times = [], []
    for request in requests * repeats:
        start = time.perf_counter()
        answers.append(answer(request))
        times.append(1000 * (time.perf_counter() - start))
    return Run(answers[: len(requests)], statistics.median(times))


def run_tachy(peer: Peer, requests: list[Request], precision: Any, args: argparse.Namespace) -> Run:
    Path("robot.json").write_text(json.dumps({"version": 1, "allow": ["smaller_tokenizer"]}), encoding="utf-8")
    if not isinstance(peer, Pi0Fast):
        with tachy.load(Path.cwd(), device=args.device, precision=precision, robot="robot.json") as policy:
            return timed(lambda request: policy.infer(request)["actions"], requests, 1 if args.tiny else REPEATS)

    from pi0_fast_cases import run_logits

    flags = f"--device={args.device}", f"--precision={precision}"
    cases = [
        {"images": {key: each[key] for key in CAMERAS}, "state": each[STATE], "task": each["task"], "reply": peer.reply}
        for each in requests
    ]
    logits = run_logits(args.tachy.with_name("run_fast"), Path.cwd(), cases, *flags)
    sizes = "--frame={1}x{0}".format(*peer.frame_size), "--min-tokens=64", "--tokens=64", f"--requests={len(requests)}"
    figures = json.loads(output_of(str(args.tachy), "bench", ".", *flags, *sizes, "--json", timeout_s=600))
    return Run(logits, figures["p50_ms"])


def measure(family: str, args: argparse.Namespace) -> dict[str, Run]:
    """By engine and precision. The first is the truth."""
    peer = PEERS[family](args.device, args.tiny)
    peer.save()
    requests = [peer.request(seed) for seed in range(args.requests)]
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    runs = {"LeRobot fp32": timed(peer.answer, requests)}
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True  # As LeRobot's commands set them.
    peer.use_bfloat16()
    runs["LeRobot bf16"] = timed(peer.answer, requests)
    return runs | {f"tachy {each}": run_tachy(peer, requests, each, args) for each in ["bf16", *args.also]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--also", nargs="+", default=[], metavar="PRECISION", help="tachy's precisions besides bf16")
    parser.add_argument("--requests", type=int, default=5)
    parser.add_argument("--tachy", type=Path, default=Path("build/tachy"), help="the program (default: %(default)s)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="small models and frames, to try the script on a CPU")
    args = parser.parse_args()
    args.tachy = args.tachy.absolute()

    engines = ["LeRobot fp32", "LeRobot bf16", *(f"tachy {each}" for each in ["bf16", *args.also])]
    header = ["Policy", *(f"{each}, ms" for each in engines), *(f"{each}, error" for each in engines[1:]), "Ratio"]
    lines, passed = [f"| {' | '.join(header)} |", f"|---|{'--:|' * (len(header) - 1)}"], True
    for family in args.families:
        try:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                truth, *others = runs = [*measure(family, args).values()]
            errors = [run.error(truth) for run in others]
            ratio = errors[1] / errors[0]
            cells = [*(f"{run.p50_ms:.2f}" for run in runs), *(f"{error:.2g}" for error in errors), f"{ratio:.2f}"]
            passed &= ratio <= LIMIT
        except Exception:
            traceback.print_exc()
            cells, passed = ["failed"] * (len(header) - 1), False
        lines.append(f"| `{family}` | {' | '.join(cells)} |")
        print(lines[-1], file=sys.stderr)  # An interrupted run shows what it has.
        gc.collect()
        torch.cuda.empty_cache()
    print(*lines, sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
