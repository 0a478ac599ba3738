#!/usr/bin/env python3
"""Print the error of each format and scale rule: on pretrained activations, and on data with outlier channels.

It downloads facebook/dinov2-small, and needs torch, transformers, scikit-image and the tachy package.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import BitImageProcessorPil, Dinov2Model

import tachy
from embedding_accuracy import MODELS, photographs, print_table
from tachy._quantize import Format, Rule

CALIBRATING = 3  # Of the five photographs; errors are measured on the others.
CLIP = 99.9  # A percentile of each column of blocks.
STRENGTH = 0.5  # Of AWQ's smoothing.
OUTLIER, MOST_OUTLIERS = 4, 16  # Times the median column's magnitude. Both are those of `tachy calibrate`.


class Split(NamedTuple):
    known: Any  # Rows to calibrate on.
    x: Any  # Rows to measure on.
    weights: Any  # The largest magnitude in each column of the matrix that they meet.


def activations() -> list[Split]:
    """What each linear layer reads."""
    folder = Path(snapshot_download(MODELS["dinov2"], allow_patterns=["*.json", "*.safetensors"]))
    model, seen = Dinov2Model.from_pretrained(folder), []
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and not name.endswith(("key", "value")):
            layer.register_forward_pre_hook(lambda it, x: seen.append((x[0].numpy(), it.weight.abs().amax(0).numpy())))
    with torch.inference_mode():
        model(**BitImageProcessorPil.from_pretrained(folder)(photographs(), return_tensors="pt"))
    return [Split(np.concatenate(x[:CALIBRATING]), np.concatenate(x[CALIBRATING:]), w) for x, w in seen]


def outliers() -> list[Split]:
    """Normal, with one channel in 128 thirty times as large."""
    x = np.random.default_rng(1).standard_normal((1024, 1024), np.float32)
    x[:, 5::128] *= 30
    return [Split(x[:512], x[512:], np.ones(1024))]


def by_rule(split: Split, format: Format, rule: Rule) -> Any:
    ranges = None
    if rule in ("static", "clipped"):
        blocks = tachy.quantize(split.x[:1], format).scales.shape[-1]
        largest = abs(split.known).reshape(len(split.known), blocks, -1).max(-1)
        ranges = np.percentile(largest, 100 if rule == "static" else CLIP, axis=0)
    return tachy.dequantize(tachy.quantize(split.x, format, rule=rule, ranges=ranges))


def smoothed(split: Split, format: Format) -> Any:
    factors = split.weights ** (1 - STRENGTH) / abs(split.known).max(0) ** STRENGTH
    return tachy.dequantize(tachy.quantize(split.x * factors, format)) / factors


def with_side_path(split: Split, format: Format) -> Any:
    largest = abs(split.known).max(0)
    aside = largest > max(OUTLIER * np.median(largest), np.sort(largest)[-MOST_OUTLIERS - 1])
    side = torch.from_numpy(split.x * aside).bfloat16().float().numpy()
    return tachy.dequantize(tachy.quantize(split.x * ~aside, format)) + side


def cell(splits: list[Split], format: Format, rounded: Callable[[Split, Format], Any]) -> str:
    errors = [np.linalg.norm(rounded(split, format) - split.x) / np.linalg.norm(split.x) for split in splits]
    return f"{100 * np.mean(errors):.1f}"


def main() -> None:
    data = activations(), outliers()
    ways: dict[str, Callable[[Split, Format], Any]] = {f"`{r}`": partial(by_rule, rule=r) for r in get_args(Rule)}
    ways |= {"`max`, smoothed": smoothed, "`max`, outlier columns aside": with_side_path}
    rows = [[name] for name in ways]
    for row, (name, rounded) in zip(rows, ways.items(), strict=True):
        for format in get_args(Format):
            applies = name != "`floor`" or format.startswith("mx")
            row.append(", ".join(cell(splits, format, rounded) for splits in data) if applies else "")
    print_table(["Relative L2, %: DINOv2, outliers", *get_args(Format)], rows)


if __name__ == "__main__":
    main()
