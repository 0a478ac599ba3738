#!/usr/bin/env python3
"""Writes tests/fixtures/released with a released program. The README there says what each file is.

PYTHONPATH=RELEASE/tools/oracle TACHY=RELEASE/build/tachy tests/serve/write_released.py FOLDER [int8]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import BASE, OTHER_WRIST, PROGRAM, WRIST, Server, ask, observation

from pi05_checkpoint import Size, Stack, write_checkpoint
from pi05_edit import Folder

# Sizes that the oracle can write, and what each becomes. Only the expert stays wide enough to quantise.
SIZE = Size(Stack(144, 272, 1), Stack(160, 288, 1), Stack(176, 304, 1), 1024)
SHRUNK = {144: 72, 160: 32, 176: 80, 3 * 176: 240, 272: 16, 288: 16, 304: 80, 256: 16, 8 * 256: 128}
ALOHA = 14


def write_policy(path: Path) -> None:
    with tempfile.TemporaryDirectory() as usual:
        write_checkpoint(Path(usual), 1, SIZE)
        folder = Folder(Path(usual), path)
    with folder.json() as config:
        config.update(chunk_size=4, n_action_steps=4, num_inference_steps=2)
    random = np.random.default_rng(0)
    with folder.tensors() as tensors:
        for name, tensor in list(tensors.items()):
            shape = [SHRUNK.get(extent, extent) for extent in tensor.shape]
            shape[0] = tensor.shape[0] if "position_embedding" in name else shape[0]
            values = random.standard_normal(shape) / (np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 2)
            tensors[name] = (values.astype("<f4").view("<u4") >> 16).astype("<u2")  # bfloat16.
        tensors.pop("model.paligemma_with_expert.gemma_expert.lm_head.weight", None)


def write_statistics(file: Path) -> None:
    spread = np.linspace(1, 2, ALOHA).round(2)
    rows = {"mean": spread / 4, "std": spread, "q01": -2 * spread, "q99": 3 * spread}
    one = {name: row.round(3).tolist() for name, row in rows.items()}
    file.write_text(json.dumps({"norm_stats": {"state": one, "actions": one}}) + "\n", encoding="utf-8")


def tachy(*arguments: Any) -> None:
    subprocess.run([PROGRAM, *map(str, arguments)], check=True)


def record(name: str, model: str, *flags: str, requests: list[dict[str, Any]]) -> None:
    """Each request but the first continues the chunk before it."""
    with tempfile.TemporaryDirectory() as folder:
        with Server(model, "--record", folder, *flags) as server, server.socket() as websocket:
            chunking: dict[str, Any] = {}
            for request in requests:
                chunking = {"previous_actions": ask(websocket, request | chunking)["actions"][1:], "inference_delay": 1}
        shutil.copyfile(Path(folder, "000001.tachy"), f"{name}.tachy")


def small(seed: int) -> dict[str, Any]:
    request: dict[str, Any] = observation(seed)
    return request | {camera: request[camera][:6, :8] for camera in (BASE, WRIST, OTHER_WRIST)}


def write_int8() -> None:
    """For the folder that `main` wrote."""
    flags = "--device=cpu", "--probes=1", "--max-error=0.2", "--precision=int8"
    tachy("calibrate", "policy", "--data=policy.tachy", *flags, "--out=calibration_int8.json")
    record("calibration_int8", "policy", "--calibration=calibration_int8.json", requests=[small(3)])
    tachy("quantize", "policy", "--precision=int8", "--out=quantized_int8")
    record("quantized_int8", "quantized_int8", requests=[small(3)])


def main() -> None:
    write_policy(Path("policy"))
    write_statistics(Path("norm_stats.json"))
    record("policy", "policy", requests=[small(seed) for seed in range(3)])

    calibrate = "calibrate", "policy", "--data=policy.tachy", "--device=cpu", "--probes=1"
    tachy(*calibrate, "--max-error=0.1", "--out=calibration_1.json")
    tachy(*calibrate, "--max-error=0.2", "--precision=nvfp4-simulated", "--out=calibration_2.json")
    for name in ("calibration_1", "calibration_2"):
        record(name, "policy", f"--calibration={name}.json", requests=[small(3)])
    tachy("quantize", "policy", "--calibration=calibration_2.json", "--out=quantized")
    record("quantized", "quantized", requests=[small(3)])

    frames = {"head": small(4)[BASE], "hand": small(4)[WRIST], "floor": small(5)[BASE], "left": small(5)[WRIST]}
    request = frames | {"joints": np.linspace(-0.5, 0.5, ALOHA - 1), "gripper": 0.3, "seed": 4}
    with tempfile.TemporaryDirectory() as openpi:
        for name in ("model.safetensors", "tokenizer.model"):
            shutil.copy(f"policy/{name}", openpi)
        record("robot", openpi, "--robot=robot.json", requests=[request, request | {"prompt": "the block " * 200}])


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_int8() if sys.argv[2:] == ["int8"] else main()
