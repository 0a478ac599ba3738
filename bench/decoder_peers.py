#!/usr/bin/env python3
"""Tokens a second of tachy and of transformers on one GPU, for Gemma 4 at full size with SYNTHETIC weights.

Both decode after 1,024 tokens and prefill 4,096. transformers runs `generate` in bf16 with its defaults.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from gemma4 import SIZES, random_model  # noqa: E402

CACHED, PREFILL, DECODED = 1024, 4096, 16


def time_transformers(name: str) -> dict[str, float]:
    model = random_model(name)

    def seconds(prompt: int, drawn: int) -> float:
        ids = torch.randint(262_144, (1, prompt), device="cuda")
        begin = time.perf_counter()
        model.generate(ids, max_new_tokens=drawn, min_new_tokens=drawn, do_sample=False).cpu()
        return time.perf_counter() - begin

    def median(prompt: int, drawn: int) -> float:
        return statistics.median(seconds(prompt, drawn) for _ in range(3))

    decode = DECODED / (median(CACHED, DECODED + 1) - median(CACHED, 1))
    return {"decode_tokens_per_s": round(decode, 1), "prefill_tokens_per_s": round(PREFILL / median(PREFILL, 1))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--precisions", nargs="+", default=["bf16", "fp8"])
    parser.add_argument("--tachy", type=Path, default=ROOT / "build/tachy")
    args = parser.parse_args()
    for name in args.models:
        for precision in args.precisions:
            flags = [
                f"--precision={precision}",
                f"--cached={CACHED}",
                f"--prefill={PREFILL}",
                "--device=cuda",
                "--json",
            ]
            figures = subprocess.check_output([args.tachy, "bench", name, *flags], text=True)
            print(name, "tachy", figures.strip(), flush=True)
        print(name, "transformers", json.dumps(time_transformers(name)), flush=True)
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
