#!/usr/bin/env python3
"""Measure tachy's vision layers on pretrained weights and photographs, against transformers in float32 on the CPU.

It downloads facebook/dinov2-small, and needs torch, transformers and, for its photographs, scikit-image. `make test`
builds the program that it runs. It fails if fp32 is off by more than 1e-4, if another precision is off by more than 1.5
times what transformers is in that precision, or if a matmul has another type than asked.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import skimage.data
import transformers
from huggingface_hub import snapshot_download

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from dinov2 import Floats, planned_matmuls, run_tachy, run_transformers, score  # noqa: E402

MODEL = "facebook/dinov2-small"
PRECISIONS = ["fp32", "bf16", "fp8"]
KINDS = {"class": np.s_[:1], "patch": np.s_[1:]}


def photographs(folder: Path) -> dict[str, Floats]:
    """Those in colour that scikit-image ships, cropped and normalised by the model's own processor."""
    frames = {name: getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")}
    frames["motorcycle"] = skimage.data.stereo_motorcycle()[0]
    processor = transformers.BitImageProcessorPil.from_pretrained(folder)
    pixels = processor(list(frames.values()), return_tensors="np").pixel_values
    return dict(zip(frames, pixels.transpose(0, 2, 3, 1), strict=True))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/run_dinov2")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=PRECISIONS, nargs="+", default=PRECISIONS)
    parser.add_argument("--layers", action="store_true", help="also print the error after each layer")
    args = parser.parse_args()
    if not args.program.is_file():
        parser.error(f"{args.program} is missing; build it with `cmake --build build --target run_dinov2`")

    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
    photos = photographs(folder)
    images = np.stack(list(photos.values()))
    truth = run_transformers(folder, images)
    print(f"{MODEL} at {folder.name[:7]}, transformers {transformers.__version__}, images {images.shape}")

    results, failures = {}, []
    for precision in args.precision:
        run = run_tachy(args.program.absolute(), folder, images, precision, args.device)
        results[f"tachy, {precision}"] = run.features
        print(f"{precision} on {run.device}: matmuls {run.matmuls}")
        if run.matmuls != (planned := planned_matmuls(precision, len(truth.layers))):
            failures.append(f"{precision}: the plan's matmuls are {run.matmuls}; expected {planned}")
        if precision != "fp32":
            peer = results[f"transformers, {precision}"] = run_transformers(folder, images, precision)
        for kind, rows in KINDS.items():
            limit = 1e-4 if precision == "fp32" else 1.5 * score(peer.tokens[:, rows], truth.tokens[:, rows])[0]
            if not (error := score(run.features.tokens[:, rows], truth.tokens[:, rows])[0]) <= limit:
                failures.append(f"{precision}: the {kind} tokens' error of {error:.3g} is past {limit:.3g}")

    table = []
    for name, features in results.items():
        table.append([name])
        for rows in KINDS.values():
            pairs = zip(features.tokens[:, rows], truth.tokens[:, rows], strict=True)
            errors, cosines = np.array([score(got, want) for got, want in pairs]).T
            table[-1] += [f"{errors.mean():.2g}", f"{errors.max():.2g}", f"{cosines.min():.5f}"]
    columns = [f"{kind}: {figure}" for kind in KINDS for figure in ("mean error", "worst error", "worst cosine")]
    print_table([f"Over {len(photos)} photographs", *columns], table)
    if args.layers:
        table = [
            [str(i), *(f"{score(features.layers[i], want)[0]:.2g}" for features in results.values())]
            for i, want in enumerate(truth.layers)
        ]
        print_table(["Error after layer", *results], table)

    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
