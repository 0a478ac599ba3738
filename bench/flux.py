#!/usr/bin/env python3
"""FLUX.1 dev and FLUX.2 klein 4B with SYNTHETIC weights: the errors and the times of tachy and of diffusers on one GPU.

It needs torch, diffusers 0.43, and 8 GB of temporary files. Errors are at the released widths with fewer blocks: the
RMS distance of the pixels from diffusers' in float32, in levels of 255. It fails if a pixel of tachy's fp32 is off by
more than 1, or if its bf16 is further than 1.5 times diffusers' own bf16. Times are at full size; diffusers is eager.
"""

import argparse
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from diffusers_peer import draw, free_memory, run_tachy, say, synchronized_time  # noqa: E402
from flux_cases import Case, Pixels, differences, read_pixels  # noqa: E402
from flux_checkpoint import FULL_FLUX1, FULL_KLEIN, Part, Size, parts, tiny_size, write_checkpoint  # noqa: E402
from flux_reference import LIBRARIES, load, run  # noqa: E402

# By their names in `tachy bench`.
MODELS = {"flux1": ("dev", FULL_FLUX1), "flux2-klein": ("klein", FULL_KLEIN)}
# In bf16, diffusers would round the usual 3,500 of the guidance to 3,504, and that would flatter tachy.
GUIDANCE = {"dev": 4.0, "klein": 1.0}


def shortened(size: Size, blocks: int) -> Size:
    encoder = size.encoder._replace(depth=blocks if size.clip else 28)
    return size._replace(double_blocks=blocks, single_blocks=blocks, encoder=encoder)


def rms(actual: Pixels, truth: Pixels) -> float:
    return float(np.sqrt(np.square(differences(actual, truth), dtype=np.float64).mean()))


def at_random(part: Part, device: str) -> Any:
    kind = getattr(LIBRARIES[part.library], part.kind)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(device):
        made = kind.from_config(part.config) if part.library == "diffusers" else kind(kind.config_class(**part.config))
    torch.set_default_dtype(torch.float32)
    return made.eval()


class Bench:
    def __init__(self, args: argparse.Namespace, name: str, folder: Path) -> None:
        self.args, self.name, self.folder = args, name, folder
        model, full = MODELS[name]
        self.size = tiny_size(model) if args.tiny else full
        width, height = map(int, args.size.split("x"))
        self.case = Case(model, width, height, args.steps, guidance=GUIDANCE[model])
        self.tiny = write_checkpoint(folder / "tiny", model)

    def compare_errors(self) -> bool:
        args, size, out = self.args, shortened(self.size, self.args.blocks), self.folder / "picture.png"
        case = self.case._replace(loras=(("kohya", 1),) if args.lora else ())
        generator = torch.Generator(args.device).manual_seed(args.seed)
        model = write_checkpoint(self.folder / "model", case.model, size, partial(draw, generator))
        flags, loras = case.write(self.folder, size), case.write_loras(self.folder, size)
        truth, peer = (run(load(model, dtype, args.device, loras), case) for dtype in (torch.float32, torch.bfloat16))
        free_memory()
        say(f"{self.name}, diffusers bf16: error {rms(peer, truth):.3g}")
        passed = True
        for precision in ("fp32", *args.precisions):
            run_tachy(args, "draw", model, *flags, f"--precision={precision}", "--out", out)
            error, worst = rms(read_pixels(out), truth), differences(read_pixels(out), truth).max()
            ratio = error / rms(peer, truth)
            is_good = {"fp32": worst <= 1, "bf16": ratio <= 1.5}.get(precision, True)
            passed &= is_good
            figures = f"error {error:.3g}, {ratio:.2f} times that; a pixel's at most {worst}"
            say(f"{self.name}, tachy {precision}: {figures}" + ("" if is_good else ": FAIL"))
        return passed

    def time_tachy(self) -> None:
        flags = [f"--frame={self.args.size}", f"--steps={self.args.steps}", f"--requests={self.args.runs}", "--json"]
        for precision in self.args.precisions:
            model = self.tiny if self.args.tiny else self.name
            figures = json.loads(run_tachy(self.args, "bench", model, f"--precision={precision}", *flags))
            self.say_times(f"tachy {precision}", figures["step_ms"], figures["total_s"])

    def time_diffusers(self) -> None:
        """The tiny folder gives the tokenizers and the scheduler."""
        made = {name: at_random(part, self.args.device) for name, part in parts(self.case.model, self.size).items()}
        pipeline = diffusers.DiffusionPipeline.from_pretrained(self.tiny, **made)
        pipeline.set_progress_bar_config(disable=True)
        marks: list[float] = []  # When the first step starts, and when the last has ended.
        now = partial(synchronized_time, self.args.device)
        pipeline.transformer.register_forward_pre_hook(lambda *_: None if marks else marks.append(now()))
        pipeline.vae.decoder.register_forward_pre_hook(lambda *_: marks.append(now()))

        def measure() -> tuple[float, float]:
            marks.clear()
            begin = now()
            run(pipeline, self.case)
            return 1e3 * (marks[1] - marks[0]) / self.case.steps, now() - begin

        measure()
        runs = [measure() for _ in range(self.args.runs)]
        self.say_times("diffusers bf16", *map(statistics.median, zip(*runs, strict=True)))

    def say_times(self, who: str, step_ms: float, total_s: float) -> None:
        say(f"{self.name}, {who}: a step {step_ms:.1f} ms, prompt to pixels in {self.case.steps} steps {total_s:.3f} s")


def main() -> int:
    jobs = ["errors", "tachy-times", "diffusers-times"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--parts", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--precisions", nargs="*", default=["bf16", "fp8"], help="errors are also for fp32")
    parser.add_argument("--size", default="1024x1024")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--runs", type=int, default=5, help="of which a time is the median")
    parser.add_argument("--blocks", type=int, default=2, help="of each kind, and T5's layers, for the errors")
    parser.add_argument("--lora", action="store_true", help="add a kohya file, for the errors; it needs peft")
    parser.add_argument("--tiny", action="store_true", help="the tests' widths")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tachy", type=Path, default=ROOT / "build/tachy")
    args = parser.parse_args()
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # Convolutions would use TF32.
    for library in LIBRARIES.values():
        library.logging.disable_progress_bar()
    passed = True
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(args, name, Path(folder))
            passed &= "errors" not in args.parts or bench.compare_errors()
            if "tachy-times" in args.parts:
                bench.time_tachy()
            if "diffusers-times" in args.parts:
                bench.time_diffusers()
        free_memory()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
