#!/usr/bin/env python3
"""Measure what the LeRobot plug-in and the Python package add to a batch of `lerobot-eval`'s environments.

The plug-in's time is that of its processors and `select_action`, from LeRobot's float frames to the actions. The
engine's is that of one `tachy_policy_act_batch` on the same loaded policy, with ready uint8 frames. The two take turns.
LeRobot makes its floats before it calls any policy, so that time is shown apart. Needs LeRobot, and tachy's package.
"""

import argparse
import ctypes
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lerobot.envs.utils import prepare_canonical_observation
from lerobot.policies import make_pre_post_processors
from lerobot.utils.constants import OBS_STATE

from tachy import _native
from tachy._batch import split
from tachy._values import flatten
from tachy.lerobot import TachyConfig, TachyPolicy

WARM_UP = 3
TASK = "pick up the red block"


def engine_call(plug_in: TachyPolicy, request: dict[str, Any]) -> Callable[[], object]:
    policy: Any = plug_in._policy
    rows = [flatten(row) for row in split(request)]
    fields = _native.to_fields([value for row in rows for value in row])
    counts = (ctypes.c_size_t * len(rows))(*map(len, rows))
    actions = np.empty((len(rows), *policy._shape), np.float32)
    act = _native.library().tachy_policy_act_batch
    return lambda: policy._call(act, fields[0], counts, len(rows), actions.ctypes.data, actions.size)


def measure(plug_in: TachyPolicy, frame: str, arguments: argparse.Namespace) -> dict[str, Any]:
    config, rows, random = plug_in.config, arguments.environments, np.random.default_rng(0)
    before, after = make_pre_post_processors(config, config.pretrained_path)
    width, height = map(int, frame.split("x"))
    cameras = config.described["cameras"][: arguments.cameras]
    scene: dict[str, Any] = {
        c["names"][0]: random.integers(256, size=(rows, height, width, 3), dtype=np.uint8) for c in cameras
    }
    scene[OBS_STATE] = np.zeros((rows, config.described["state_width"]), np.float32)
    noise = random.standard_normal((rows, *config.described["noise_shape"]), np.float32)

    def step(observation: dict[str, Any]) -> None:
        with torch.inference_mode():
            after(plug_in.select_action(before(observation | {"task": [TASK] * rows})))

    step(prepare_canonical_observation(scene))  # It loads the policy for this batch.
    engine = engine_call(plug_in, scene | {"task": TASK, "noise": noise})
    clock, marks = time.process_time if arguments.cpu_time else time.perf_counter, []
    for _ in range(WARM_UP + arguments.steps):
        start = clock()
        observation = prepare_canonical_observation(scene)
        prepared = clock()
        step(observation)
        stepped = clock()
        engine()
        marks.append((start, prepared, stepped, clock()))
    lerobot_ms, plug_in_ms, engine_ms = 1000 * np.diff(marks[WARM_UP:]).T
    figures = {
        "engine_per_s": 1000 * rows / np.median(engine_ms),
        "plug_in_per_s": 1000 * rows / np.median(plug_in_ms),
        "ratio": np.median(engine_ms / plug_in_ms),
        "engine_ms": np.median(engine_ms),
        "added_ms": np.median(plug_in_ms - engine_ms),
        "lerobot_ms": np.median(lerobot_ms),
    }
    return {"frame": frame, "cameras": len(cameras)} | {name: round(float(value), 3) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a LeRobot checkpoint that takes a state of zeros")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision")
    parser.add_argument("--robot", help="a robot file, such as one that makes the other cameras optional")
    parser.add_argument("--environments", type=int, default=16)
    parser.add_argument("--cameras", type=int, default=2)
    parser.add_argument("--frames", nargs="+", default=["224x224", "640x480"], metavar="WxH")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; set OMP_NUM_THREADS=1 with it")
    arguments = parser.parse_args()

    options = {"runs_on": arguments.device, "precision": arguments.precision, "robot": arguments.robot}
    plug_in = TachyPolicy(TachyConfig(model=arguments.model, n_action_steps=1, **options))
    for frame in arguments.frames:
        print(json.dumps(measure(plug_in, frame, arguments)), flush=True)


if __name__ == "__main__":
    main()
