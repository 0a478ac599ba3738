"""What the comparisons with diffusers share. They put tools/oracle on the path."""

import argparse
import gc
import subprocess
import sys
import time
from math import sqrt
from typing import Any

import torch

from synthetic import Tensor

START = time.perf_counter()


def say(*words: object) -> None:
    print(f"[{time.perf_counter() - START:3.0f} s]", *words, flush=True)


def draw(generator: Any, tensor: Tensor, is_float32: bool) -> Any:
    reach = sqrt(3) * tensor.std
    values = torch.empty(tensor.shape, device=generator.device)
    values.uniform_(tensor.mean - reach, tensor.mean + reach, generator=generator)
    return (values if is_float32 else values.bfloat16().view(torch.int16)).cpu().numpy()


def synchronized_time(device: str) -> float:
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def free_memory() -> None:
    """For tachy, which runs in another process."""
    gc.collect()
    torch.cuda.empty_cache()


def run_tachy(args: argparse.Namespace, *words: object) -> str:
    command = [args.tachy, *map(str, words), f"--device={args.device}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"tachy {words[0]} ended with status {result.returncode}: {result.stderr}")
    return result.stdout
