#!/usr/bin/env python3
"""Gemma 4 at its real widths, with four layers of SYNTHETIC weights, against transformers in float32 on a GPU.

It needs torch and transformers, and 9 GB of temporary files. `make test` builds the program that it runs. It fails if
tachy's bf16 is further from float32 than 1.5 times transformers' own bf16, or its fp32 further than 1e-4.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from decoder import load_transformers, logits_of, run_tachy  # noqa: E402
from gemma4 import SIZES, random_model  # noqa: E402

# Past every window. The last 128 positions are compared.
TOKENS = np.random.default_rng(1).integers(262_144, size=1300).tolist()
FIRST = len(TOKENS) - 128
MODES = {
    "fp32": ["--precision=fp32", "--chunk=512"],
    "bf16 prefill": ["--precision=bf16", "--chunk=512"],
    "bf16 decode": ["--precision=bf16", "--chunk=1"],
    "fp8 prefill": ["--precision=fp8", "--chunk=512"],
    "fp8 decode": ["--precision=fp8", "--chunk=1"],
}


def measure(name: str, program: Path, folder: Path) -> dict[str, float]:
    random_model(name, shallow=True).save_pretrained(folder)
    flags = [f"--first={FIRST}", "--context=2048", "--device=cuda"]
    with ThreadPoolExecutor(3) as pool:
        jobs = {mode: pool.submit(run_tachy, program, folder, [TOKENS], *flags, *own) for mode, own in MODES.items()}
        truth, peer = (
            logits_of(load_transformers(folder, dtype=dtype, device_map="cuda"), TOKENS, FIRST)
            for dtype in (torch.float32, torch.bfloat16)
        )
    torch.cuda.empty_cache()
    results = {"transformers' bf16": peer} | {mode: job.result() for mode, job in jobs.items()}
    return {mode: float(np.linalg.norm(logits - truth) / np.linalg.norm(truth)) for mode, logits in results.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--program", type=Path, default=ROOT / "build/run_decoder")
    args = parser.parse_args()
    passed = True
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            errors = measure(name, args.program.absolute(), Path(folder))
        limit = 1.5 * errors["transformers' bf16"]
        holds = errors["fp32"] <= 1e-4 and errors["bf16 prefill"] <= limit and errors["bf16 decode"] <= limit
        passed &= holds
        print(
            "ok  " if holds else "FAIL", name, *(f"{mode} {error:.2g};" for mode, error in errors.items()), flush=True
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
