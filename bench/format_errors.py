#!/usr/bin/env python3
"""Print the error of each format and scale rule: on pretrained activations, and on data with outlier channels.

It downloads facebook/dinov2-small, and needs torch, transformers, scikit-image and the tachy package.
"""

from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import Dinov2Model

import tachy
from dinov2_accuracy import MODEL, photographs, print_table
from tachy._quantize import Format, Rule

CALIBRATING = 3  # Of the five photographs; errors are measured on the others.
CLIP = 99.9  # A percentile of each column of blocks.

Split = tuple[Any, Any]  # Rows to calibrate on, and rows to measure on.


def activations() -> list[Split]:
    """What each linear layer reads."""
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
    model, seen = Dinov2Model.from_pretrained(folder), []
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and not name.endswith(("key", "value")):
            layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numpy()))
    with torch.inference_mode():
        model(torch.from_numpy(np.stack(list(photographs(folder).values()))).permute(0, 3, 1, 2))
    return [(np.concatenate(x[:CALIBRATING]), np.concatenate(x[CALIBRATING:])) for x in seen]


def outliers() -> list[Split]:
    """Normal, with one channel in 128 thirty times as large."""
    x = np.random.default_rng(1).standard_normal((1024, 1024), np.float32)
    x[:, 5::128] *= 30
    return [(x[:512], x[512:])]


def error(split: Split, format: Format, rule: Rule) -> float:
    known, x = split
    ranges = None
    if rule in ("static", "clipped"):
        blocks = tachy.quantize(x[:1], format).scales.shape[-1]
        largest = abs(known).reshape(len(known), blocks, -1).max(-1)
        ranges = np.percentile(largest, 100 if rule == "static" else CLIP, axis=0)
    values = tachy.dequantize(tachy.quantize(x, format, rule=rule, ranges=ranges))
    return float(np.linalg.norm(values - x) / np.linalg.norm(x))


def cell(splits: list[Split], format: Format, rule: Rule) -> str:
    return f"{100 * np.mean([error(split, format, rule) for split in splits]):.1f}"


def main() -> None:
    data = activations(), outliers()
    rows = [[f"`{rule}`"] for rule in get_args(Rule)]
    for row, rule in zip(rows, get_args(Rule), strict=True):
        for format in get_args(Format):
            applies = rule != "floor" or format.startswith("mx")
            row.append(", ".join(cell(splits, format, rule) for splits in data) if applies else "")
    print_table(["Relative L2, %: DINOv2, outliers", *get_args(Format)], rows)


if __name__ == "__main__":
    main()
