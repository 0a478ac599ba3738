#!/usr/bin/env python3
"""Cosmos3-Edge at full size with SYNTHETIC weights: the errors and the times of tachy and of diffusers on one GPU.

It needs torch, diffusers 0.43, and 8 GB of temporary files. Errors are relative L2 from diffusers in float32. It fails
if tachy's bf16 is further than 1.5 times diffusers' own bf16, or its FP8 than 1.5 times diffusers with that rounding.
"""

import argparse
import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from arrays import Floats  # noqa: E402
from cosmos3_cases import Case, relative_error  # noqa: E402
from cosmos3_checkpoint import FULL, TINY, write_checkpoint  # noqa: E402
from cosmos3_reference import load, run  # noqa: E402
from diffusers_peer import draw, free_memory, run_tachy, say, synchronized_time  # noqa: E402

CANVASES = {256: (192, 320), 480: (480, 832)}
SCHEDULES = {30: (), 3: (0, 14, 29)}


def through_fp8(matrix: Any, block: int) -> Any:
    """Rounded to E4M3, with a scale for each `block` columns of a row."""
    blocks = matrix.float().unflatten(-1, (-1, block))
    scales = blocks.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 448
    return ((blocks / scales).to(torch.float8_e4m3fn).float() * scales).flatten(-2).to(matrix.dtype)


def emulate_fp8(pipeline: Any) -> Any:
    for name, layer in pipeline.transformer.layers.named_modules():
        if isinstance(layer, torch.nn.Linear):
            block = 128 if name.endswith(("_out", "down_proj")) else layer.in_features
            layer.weight.data = through_fp8(layer.weight.data, layer.in_features)
            layer.register_forward_pre_hook(lambda _, inputs, block=block: through_fp8(inputs[0], block))
    return pipeline


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder, self.model = args, folder, folder / "model"
        size = TINY if args.tiny else FULL
        generator = torch.Generator(args.device).manual_seed(args.seed)
        write_checkpoint(self.model, size._replace(depth=args.depth or size.depth), partial(draw, generator))
        height, width = CANVASES[args.resolution]
        self.case = Case(height, width, args.chunk + 1, args.chunk, resolution=args.resolution, seed=args.seed)
        self.flags = self.case.write(folder)
        self.frames = [Image.open(path).convert("RGB") for path in sorted(folder.glob("frames/*"))]
        say("wrote the checkpoint and the clip")

    def tachy(self, *words: object) -> str:
        return run_tachy(self.args, *words)

    def tachy_actions(self, precision: str) -> Floats:
        out = self.folder / f"{precision}.npy"
        self.tachy("infer-actions", self.model, *self.flags, f"--precision={precision}", "--out", out)
        return np.asarray(np.load(out))

    def diffusers_actions(self, precision: str) -> Floats:
        pipeline = load(self.model, torch.float32 if precision == "fp32" else torch.bfloat16, self.args.device)
        return run(emulate_fp8(pipeline) if precision == "fp8" else pipeline, self.case, self.frames).actions

    def compare_errors(self) -> bool:
        passed = True
        with ThreadPoolExecutor() as pool:
            jobs = {precision: pool.submit(self.tachy_actions, precision) for precision in self.args.precisions}
            truth = self.diffusers_actions("fp32")
            peers = {}
            for precision in jobs:
                peers[precision] = relative_error(self.diffusers_actions(precision), truth)
                say(f"diffusers {precision}: error {peers[precision]:.3g}")
            for precision, job in jobs.items():
                error = relative_error(job.result(), truth)
                ratio = error / peers[precision]
                passed &= ratio <= 1.5
                say(f"tachy {precision}: error {error:.3g}, {ratio:.2f} times that:", "ok" if ratio <= 1.5 else "FAIL")
        return passed

    def time_tachy(self) -> None:
        model = self.model if self.args.tiny or self.args.depth else "cosmos3-edge"
        clip = [f"--chunk={self.case.chunk}", f"--resolution={self.case.resolution}"]
        for precision in self.args.precisions:
            for steps in self.args.compute_steps:
                flags = [f"--precision={precision}", f"--compute-steps={steps}", f"--requests={self.args.runs}"]
                figures = json.loads(self.tachy("bench", model, *clip, *flags, "--json"))
                say(f"tachy {precision}, {steps} steps:", times(figures["denoise_s"], figures["total_s"]))

    def time_diffusers(self) -> None:
        pipeline = load(self.model, torch.bfloat16, self.args.device)
        steps_began: list[float] = []
        now = partial(synchronized_time, self.args.device)

        def measure(steps: int) -> tuple[float, float]:
            steps_began.clear()
            begin = now()
            run(pipeline, self.case._replace(compute_steps=SCHEDULES[steps]), self.frames)
            end = now()
            return end - steps_began[0], end - begin

        pipeline.transformer.register_forward_pre_hook(lambda *_: None if steps_began else steps_began.append(now()))
        measure(3)
        for steps in self.args.compute_steps:
            runs = [measure(steps) for _ in range(self.args.runs)]
            say(f"diffusers bf16, {steps} steps:", times(*map(statistics.median, zip(*runs, strict=True))))


def times(denoise_s: float, total_s: float) -> str:
    return f"denoising {denoise_s:.3f} s, frames to actions {total_s:.3f} s"


def main() -> int:
    parts = ["errors", "tachy-times", "diffusers-times"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--precisions", nargs="+", choices=["bf16", "fp8"], default=["bf16", "fp8"])
    parser.add_argument("--compute-steps", nargs="+", type=int, choices=SCHEDULES, default=SCHEDULES, help="to time")
    parser.add_argument("--runs", type=int, default=3, help="of which a time is the median")
    parser.add_argument("--depth", type=int, help="layers, in place of 28")
    parser.add_argument("--chunk", type=int, default=60, help="the clip has one more frame")
    parser.add_argument("--resolution", type=int, choices=CANVASES, default=480)
    parser.add_argument("--tiny", action="store_true", help="the tests' widths")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tachy", type=Path, default=ROOT / "build/tachy")
    args = parser.parse_args()
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # Convolutions would use TF32.
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        passed = "errors" not in args.parts or bench.compare_errors()
        free_memory()
        if "tachy-times" in args.parts:
            bench.time_tachy()
        if "diffusers-times" in args.parts:
            bench.time_diffusers()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
