#!/usr/bin/env python3
"""Measure `tachy embed` on pretrained weights and photographs, against transformers in float32 on the CPU.

It downloads the model, and needs torch, transformers and, for its photographs, scikit-image. It fails if fp32 is off by
more than 1e-4, or bf16 or FP8 by more than 1.5 times what transformers is in that precision.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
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

MODELS = {"dinov2": "facebook/dinov2-small", "siglip": "google/siglip-base-patch16-224"}
PRECISIONS = ["fp32", "bf16", "fp8", "int8"]
PEERS = ["bf16", "fp8"]  # The precisions that transformers runs in too.
OUTPUTS = {"pooled": [], "tokens": ["--all-tokens"]}  # In the order of `run_transformers`, with their flags.


def photographs() -> list[Image.Image]:
    """Those in colour that scikit-image ships."""
    frames = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")]
    return [Image.fromarray(frame) for frame in (*frames, skimage.data.stereo_motorcycle()[0])]


def run_tachy(program: Path, model: str, photos: list[Image.Image], *flags: str) -> Floats:
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{index}.png" for index in range(len(photos))]
        for photo, file in zip(photos, files, strict=True):
            photo.save(file)
        out = f"{folder}/embeddings.npy"
        subprocess.run([program.absolute(), "embed", model, *files, "--out", out, *flags], check=True)
        return np.asarray(np.load(out))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--program", type=Path, default=ROOT / "build/tachy")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=PRECISIONS, nargs="+", default=PRECISIONS)
    args = parser.parse_args()
    if not args.program.is_file():
        parser.error(f"{args.program} is missing; build it with `make`")

    model = MODELS[args.model]
    folder = Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors"]))
    photos = photographs()
    truths = run_transformers(folder, photos)
    print(f"{model} at {folder.name[:7]}, transformers {transformers.__version__}, tokens {truths[1].shape}")

    results: dict[str, Sequence[Floats]] = {}
    failures = []
    for precision in args.precision:
        flags = "--precision", precision, "--device", args.device
        ours = [run_tachy(args.program, model, photos, *flags, *more) for more in OUTPUTS.values()]
        results[f"tachy, {precision}"] = ours
        limits = [1e-4 if precision == "fp32" else np.inf] * len(OUTPUTS)
        if precision in PEERS:
            peers = results[f"transformers, {precision}"] = run_transformers(folder, photos, precision=precision)
            limits = [1.5 * score(peer, truth)[0] for peer, truth in zip(peers, truths, strict=True)]
        for name, output, truth, limit in zip(OUTPUTS, ours, truths, limits, strict=True):
            if not (error := score(output, truth)[0]) <= limit:
                failures.append(f"{precision}, {name}: the error of {error:.3g} is past {limit:.3g}")

    table = []
    for name, outputs in results.items():
        table.append([name])
        for output, truth in zip(outputs, truths, strict=True):
            errors, cosines = np.array([score(got, want) for got, want in zip(output, truth, strict=True)]).T
            table[-1] += [f"{figure:.2g}" for figure in (errors.mean(), errors.max(), abs(output - truth).max())]
            table[-1].append(f"{cosines.min():.5f}")
    figures = "mean error", "worst error", "largest difference", "worst cosine"
    print_table(
        [f"Over {len(photos)} photographs", *(f"{name}: {each}" for name in OUTPUTS for each in figures)], table
    )

    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
