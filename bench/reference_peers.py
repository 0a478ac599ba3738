#!/usr/bin/env python3
"""Compare image, sound and video models in tachy and in their reference libraries, on one GPU: time, and error.

The weights are SYNTHETIC. Times are of the published sizes in bf16. Errors are relative L2 from the reference's
float32, at the published widths with fewer layers. It needs tachy's Python package, and what each module of
`references` names.

The exit status is 1 if tachy's bf16 is further from float32 than 1.5 times the reference's own.
"""

import argparse
import gc
import importlib
import json
import pkgutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import references
import tachy
from peers import output_of
from references import Reference, Size

LIMIT = 1.5
MODULES = {module.name.replace("_", "-"): module.name for module in pkgutil.iter_modules(references.__path__)}


def build(name: str, size: Size, dtype: torch.dtype, args: argparse.Namespace) -> Reference:
    free_memory()
    kind: type[Reference] = importlib.import_module(f"references.{MODULES[name]}").Peer
    return kind("tiny" if args.tiny else size, args.device, dtype, args.checkouts.get(name))


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def errors(name: str, folder: Path, args: argparse.Namespace) -> tuple[float, float]:
    """The reference's in bf16, and tachy's."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    peer = build(name, "shallow", torch.float32, args)
    peer.save(folder)
    truth, options, request, key = peer.answer().astype(np.float64), peer.options, peer.request, peer.result
    del peer
    theirs = build(name, "shallow", torch.bfloat16, args).answer()
    free_memory()
    with tachy.load_model(folder, device=args.device, precision="bf16", **options) as model:
        ours = model.run(request)[key]
    scale = np.linalg.norm(truth)
    return float(np.linalg.norm(theirs - truth) / scale), float(np.linalg.norm(ours - truth) / scale)


def times(name: str, folder: Path, args: argparse.Namespace) -> tuple[str, float, float]:
    """The figure's name, the reference's, and tachy's."""
    peer = build(name, "full", torch.bfloat16, args)
    theirs = statistics.median([peer.time() for _ in range(1 + args.requests)][1:])
    figure, flags = peer.figure, [*peer.bench_flags, f"--device={args.device}", f"--requests={args.requests}"]
    del peer
    free_memory()
    command = str(args.tachy), "bench", str(folder) if args.tiny else name, *flags, "--precision=bf16", "--json"
    return figure, theirs, json.loads(output_of(*command, timeout_s=1800))[figure]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODULES)
    parser.add_argument("--checkout", action="append", default=[], metavar="MODEL=PATH", help="of a reference's code")
    parser.add_argument("--requests", type=int, default=3)
    parser.add_argument("--tachy", type=Path, default=Path("build/tachy"), help="the program (default: %(default)s)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="small models, to try the script on a CPU")
    args = parser.parse_args()
    args.checkouts = {name: Path(path) for name, path in (text.split("=", 1) for text in args.checkout)}

    print("| Model | Figure | Reference | tachy | Speed-up | Reference's error | tachy's error |")
    print("|---|---|--:|--:|--:|--:|--:|")
    passed = True
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            their_error, our_error = errors(name, Path(folder), args)
            figure, theirs, ours = times(name, Path(folder), args)
        speeds = f"{theirs:.4g} | {ours:.4g} | {theirs / ours:.1f}"
        print(f"| `{name}` | `{figure}` | {speeds} | {their_error:.2g} | {our_error:.2g} |", flush=True)
        passed &= our_error <= LIMIT * their_error
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
