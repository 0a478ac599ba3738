#!/usr/bin/env python3
"""Measure what the Python package adds to a request: its whole time, less the time inside `tachy_policy_act`.

Requests have shape A's two 224x224 frames. Put the package on PYTHONPATH, or install it.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tachy
from tachy import _native

WARM_UP = 20


def time_the_library() -> list[float]:
    """Returns a list that gains the seconds of each call. The timer's own cost counts against the package."""
    library, seconds = _native.library(), []
    act = library.tachy_policy_act

    def timed(*arguments: object) -> Any:
        start = time.perf_counter()
        status = act(*arguments)
        seconds.append(time.perf_counter() - start)
        return status

    vars(library)["tachy_policy_act"] = timed
    return seconds


def measure(request: Callable[[], object], inside: list[float], count: int) -> dict[str, float]:
    whole = []
    for _ in range(WARM_UP + count):
        start = time.perf_counter()
        request()
        whole.append(time.perf_counter() - start)
    whole_ms = 1000 * np.array(whole[-count:])
    added_ms = whole_ms - 1000 * np.array(inside[-count:])
    figures = {"p50_ms": np.median(whole_ms), "added_p50_ms": np.median(added_ms)}
    figures["added_p99_ms"] = np.percentile(added_ms, 99)
    return {name: round(float(value), 4) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint folder")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--torch", action="store_true", help="also time requests made of torch tensors")
    arguments = parser.parse_args()

    policy = tachy.load(arguments.model, device=arguments.device, precision=arguments.precision)
    described, random, prompt = policy.metadata["tachy"], np.random.default_rng(0), "pick up the red block"
    images = {c["names"][0]: random.integers(256, size=(224, 224, 3), dtype=np.uint8) for c in described["cameras"]}
    state = np.zeros(described["state_width"], np.float32)
    requests: dict[str, Callable[[], object]] = {
        "act": lambda: policy.act(images, state, prompt),
        "infer": lambda: policy.infer({**images, "state": state, "prompt": prompt}),
    }
    if arguments.torch:
        import torch

        tensors = {name: torch.from_numpy(frame) for name, frame in images.items()}, torch.from_numpy(state)
        requests["act, torch"] = lambda: policy.act(*tensors, prompt)
    inside = time_the_library()
    for name, request in requests.items():
        print(json.dumps({"call": name, **measure(request, inside, arguments.requests)}))


if __name__ == "__main__":
    main()
