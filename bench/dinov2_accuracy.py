#!/usr/bin/env python3
"""Measure `tachy embed` on pretrained weights and photographs, against transformers in float32 on the CPU.

It downloads facebook/dinov2-small, and needs torch, transformers and, for its photographs, scikit-image. It fails if
fp32 is off by more than 1e-4, or another precision by more than 1.5 times what transformers is in that precision.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
import transformers
from huggingface_hub import snapshot_download
from PIL import Image

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from arrays import Floats, score  # noqa: E402
from vision import run_transformers  # noqa: E402

MODEL = "facebook/dinov2-small"
PRECISIONS = ["fp32", "bf16", "fp8"]
KINDS = {"class": np.s_[:1], "patch": np.s_[1:]}


def photographs() -> list[Image.Image]:
    """Those in colour that scikit-image ships."""
    frames = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")]
    return [Image.fromarray(frame) for frame in (*frames, skimage.data.stereo_motorcycle()[0])]


def run_tachy(program: Path, photos: list[Image.Image], *flags: str) -> Floats:
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{index}.png" for index in range(len(photos))]
        for photo, file in zip(photos, files, strict=True):
            photo.save(file)
        out = f"{folder}/tokens.npy"
        subprocess.run([program.absolute(), "embed", MODEL, *files, "--all-tokens", "--out", out, *flags], check=True)
        return np.asarray(np.load(out))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/tachy")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=PRECISIONS, nargs="+", default=PRECISIONS)
    args = parser.parse_args()
    if not args.program.is_file():
        parser.error(f"{args.program} is missing; build it with `make`")

    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
    photos = photographs()
    truth = run_transformers(folder, photos)
    print(f"{MODEL} at {folder.name[:7]}, transformers {transformers.__version__}, tokens {truth.shape}")

    results, failures = {}, []
    for precision in args.precision:
        flags = "--precision", precision, "--device", args.device
        tokens = results[f"tachy, {precision}"] = run_tachy(args.program, photos, *flags)
        if precision != "fp32":
            peer = results[f"transformers, {precision}"] = run_transformers(folder, photos, precision=precision)
        for kind, rows in KINDS.items():
            limit = 1e-4 if precision == "fp32" else 1.5 * score(peer[:, rows], truth[:, rows])[0]
            if not (error := score(tokens[:, rows], truth[:, rows])[0]) <= limit:
                failures.append(f"{precision}: the {kind} tokens' error of {error:.3g} is past {limit:.3g}")

    table = []
    for name, tokens in results.items():
        table.append([name])
        for rows in KINDS.values():
            pairs = zip(tokens[:, rows], truth[:, rows], strict=True)
            errors, cosines = np.array([score(got, want) for got, want in pairs]).T
            table[-1] += [f"{errors.mean():.2g}", f"{errors.max():.2g}", f"{cosines.min():.5f}"]
    columns = [f"{kind}: {figure}" for kind in KINDS for figure in ("mean error", "worst error", "worst cosine")]
    print_table([f"Over {len(photos)} photographs", *columns], table)

    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
