#!/usr/bin/env python3
"""Everything that must hold on a GPU, with its figure beside its limit. The limits on time are an H100's.

It generates SYNTHETIC checkpoints (7 GB each at full size) in --folder, and keeps them. Timing needs the card alone.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import product
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from pi05 import score  # noqa: E402
from pi05_checkpoint import SIZES, write_checkpoint  # noqa: E402

CASES = sorted((ROOT / "tests/fixtures/pi05").iterdir())
ERROR_LIMITS = {"fp32": 1e-4, "bf16": 0.02, "fp8": 0.10}
OPTIONAL_WRISTS = ROOT / "tools/oracle/optional_wrists.json"  # Most cases have two of three cameras.
SHAPES = {
    "A": ["--views=2", "--tokens=48", "--chunk=10"],
    "B": ["--views=3", "--tokens=200", "--chunk=50"],
    "C": ["--views=2", "--tokens=64", "--chunk=50"],
}
P50_LIMITS_MS = {("A", "fp8"): 7.0, ("B", "fp8"): 10.5, ("A", "bf16"): 10.5, ("B", "bf16"): 15.0}
# With dependent launch, and without.
PORTABLE_LIMITS_MS = {
    ("A", "int8"): (10, 12),
    ("C", "int8"): (11.5, 13.5),
    ("A", "bf16"): (14, 16),
    ("C", "bf16"): (16, 18),
}
DECODE_TARGETS = [("gemma4-26b", "bf16", 250), ("gemma4-26b", "fp8", 350), ("gemma4-31b", "bf16", 42)]  # Tokens/s.
CLIP_LIMITS_S = {
    ("fp8", 30): {"denoise_s": 1.15, "total_s": 1.6},
    ("bf16", 30): {"denoise_s": 1.5},
    ("fp8", 3): {"total_s": 0.55},
}
PICTURE_LIMITS = {
    ("flux1", "bf16"): ("step_ms", 120),
    ("flux1", "fp8"): ("step_ms", 85),
    ("flux2-klein", "fp8"): ("total_s", 0.28),
}
SANITIZED = [
    ("fp8", "best"),
    ("bf16", "best"),
    ("fp32", "best"),
    ("fp8", "portable"),
    ("int8", "portable"),
    ("int8", "best"),
    ("nvfp4", "best"),
]
TIMEOUT_S = 300

Figure = tuple[str, float, float]  # What, its value, the most that it may be.


def run(*command: object, **environment: str) -> str:
    # A test that ccache compiled finds its fixtures from any folder in the root.
    words, env = list(map(str, command)), os.environ | environment
    done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_S, env=env, cwd=ROOT / "tests")
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))}\n{done.stdout[:10_000]}\n{done.stderr[-500:]}")
    return done.stdout


class Checks:
    def __init__(self, programs: Path, folder: Path, requests: int) -> None:
        self.tachy, self.tests, self.folder, self.requests = (
            programs / "tachy",
            programs / "cuda_tests",
            folder,
            requests,
        )

    def checkpoint(self, size: str, model: str = "pi05") -> Path:
        folder = self.folder / f"{model}-{size}"
        if not (folder / "model.safetensors").exists():
            write_checkpoint(folder, 1, SIZES[size], model)
        return folder

    def act(self, checkpoint: Path, case: Path, *flags: str) -> list[object]:
        fields = json.loads((case / "case.json").read_text(encoding="utf-8"))
        request = [f"--state={fields['state']}", f"--prompt={fields['prompt']}", f"--noise={case / 'noise.npy'}"]
        if "previous" in fields:
            request += [f"--previous={case / fields['previous']}", f"--delay={fields['delay']}"]
            request += [f"--horizon={fields['horizon']}"]
        images = [f"--image={key}={case / file}" for key, file in fields["images"].items()]
        return [self.tachy, "act", checkpoint, "--device=cuda", f"--robot={OPTIONAL_WRISTS}", *request, *images, *flags]

    def bench(self, *flags: str) -> dict[str, float]:
        result: dict[str, float] = json.loads(run(self.tachy, "bench", "--device=cuda", "--json", *flags))
        return result

    def kernels(self) -> Iterator[Figure]:
        """A fault ends its process's use of the card, so each test has a process of its own."""

        def fails(shard: int) -> bool:
            try:
                log = run(self.tests, only, GTEST_TOTAL_SHARDS=str(count), GTEST_SHARD_INDEX=str(shard))
                print(*re.findall(r"OK ] (.*)", log), file=sys.stderr)
                return "SKIPPED" in log
            except RuntimeError as error:
                print(error, file=sys.stderr)
                return True

        only = "--gtest_filter=-Compiles*"
        count = len(re.findall("^  ", run(self.tests, only, "--gtest_list_tests"), re.MULTILINE))
        if count == 0:
            raise RuntimeError(f"{self.tests} lists no test")
        with ThreadPoolExecutor(8) as pool:
            yield f"of {count} tests of the kernels, failed or skipped", sum(pool.map(fails, range(count))), 0

    def errors(self, model: str, cases: list[Path], expected: str, modes: list[tuple[str, str]]) -> Iterator[Figure]:
        """INT8's limit is half of FP8's error on the same case and kernels."""

        def error(case: Path, precision: str, kernels: str) -> float:
            out = self.folder / f"{model}-{case.name}-{precision}-{kernels}.npy"
            run(*self.act(checkpoint, case, f"--precision={precision}", f"--kernels={kernels}", f"--out={out}"))
            return score(np.load(out), np.load(case / expected), model)[1]

        checkpoint = self.checkpoint("full", model)
        jobs = [(case, *mode) for case, mode in product(cases, modes)]
        with ThreadPoolExecutor(min(len(modes), 5)) as pool:  # More may not fit in the GPU's memory.
            errors = dict(zip(jobs, pool.map(lambda job: error(*job), jobs), strict=True))
        for (case, precision, kernels), value in errors.items():
            limit = errors[case, "fp8", kernels] / 2 if precision == "int8" else ERROR_LIMITS[precision]
            yield f"{model}, {case.name}, {precision}, {kernels} kernels", value, limit

    def parity(self) -> Iterator[Figure]:
        modes = [("fp32", "best"), *product(["bf16", "fp8", "int8"], ["best", "portable"])]
        return self.errors("pi05", [*CASES, ROOT / "tests/fixtures/models/continued"], "expected.npy", modes)

    def parity_pi0(self) -> Iterator[Figure]:
        return self.errors("pi0", CASES, "expected_pi0.npy", list(product([*ERROR_LIMITS, "int8"], ["best"])))

    def lengths(self) -> Iterator[Figure]:
        report = run(self.tachy, "verify", self.checkpoint("small"), "--all-lengths", "--precision=bf16")
        worst = float(report.split("L2 is ")[1].split(",")[0])
        yield "small, bf16, every length and camera count, against the CPU", worst, ERROR_LIMITS["bf16"]

    def sanitize(self, tool: str, command: list[object], modes: list[tuple[str, str]]) -> Iterator[Figure]:
        def reports(precision: str, kernels: str) -> Figure:
            flags = [f"--precision={precision}", f"--kernels={kernels}"]
            log = run(
                "compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *command, *flags, TACHY_PATIENCE_S="60"
            )
            return f"{tool}, {precision}, {kernels} kernels", int(re.findall(r"SUMMARY: (\d+)", log)[0]), 0

        with ThreadPoolExecutor(len(modes)) as pool:
            for job in as_completed(pool.submit(reports, *mode) for mode in modes):
                try:
                    yield job.result()
                except RuntimeError as error:
                    yield str(error), 1, 0

    def memcheck(self) -> Iterator[Figure]:
        return self.sanitize("memcheck", self.act(self.checkpoint("small"), CASES[0]), SANITIZED)

    def racecheck(self) -> Iterator[Figure]:
        """It logs every byte of shared memory, so this takes one camera and one denoising step; the rest repeat it."""
        folder = shutil.copytree(self.checkpoint("small"), self.folder / "one-step", dirs_exist_ok=True)
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        (folder / "config.json").write_text(json.dumps(config | {"num_inference_steps": 1}), encoding="utf-8")
        return self.sanitize("racecheck", self.act(folder, CASES[0])[:-1], SANITIZED)

    def start(self) -> Iterator[Figure]:
        act = self.act(self.checkpoint("full", "pi05"), CASES[0], "--precision=fp8")
        cache = tempfile.TemporaryDirectory()
        for caches, limit in (("empty", 30), ("warm", 5)):
            begin = time.perf_counter()
            run(*act, TACHY_CACHE=cache.name, CUDA_CACHE_DISABLE="1")
            yield f"start to actions with {caches} caches, s", time.perf_counter() - begin, limit

    def first_load(self) -> Iterator[Figure]:
        """As on a GPU that has never been run. The checkpoint has an entry point for each camera count and bucket."""
        bench = [self.tachy, "bench", self.checkpoint("full", "pi05"), "--views=2", "--tokens=64", "--precision=fp8"]
        with tempfile.TemporaryDirectory() as cache:
            new = {"TACHY_CACHE": cache, "TACHY_CHECK_KERNELS": "always"}
            first, again = (json.loads(run(*bench, "--json", **new)) for _ in range(2))
            tuned = json.loads(run(*bench, "--json", TACHY_CACHE=cache))
            yield "a first load with empty caches, s", first["load_s"], 120
            yield "the next load, s", again["load_s"], 10
            yield f"its p50 over the shipped table's {tuned['p50_ms']} ms", again["p50_ms"] / tuned["p50_ms"], 1.10
            run(self.tachy, "doctor", **new)  # It fails if a kernel has disagreed.

            planted = new | {"TACHY_PLANT_FAULT": "matmul_few_rows", "TACHY_TUNING_S": "0"}
            yield "uses of a planted faulty kernel", run(*bench, "--profile", **planted).count("matmul_few_rows"), 0
            doctor = subprocess.run([self.tachy, "doctor"], capture_output=True, text=True, env=os.environ | planted)
            yield "doctor's failures to report it", "never used  matmul_few_rows" not in doctor.stdout, 0

    def speed(self) -> Iterator[Figure]:
        for (shape, precision), limit in P50_LIMITS_MS.items():
            result = self.bench("pi05", *SHAPES[shape], f"--precision={precision}", f"--requests={self.requests}")
            print(json.dumps(result), file=sys.stderr)
            yield f"{shape}, {precision}: p50, ms", result["p50_ms"], limit
            yield f"{shape}, {precision}: p99 over p50, of {self.requests}", result["p99_ms"] / result["p50_ms"], 1.03

    def portable(self) -> Iterator[Figure]:
        """The kernels that every GPU but Hopper runs."""
        only = "--kernels=portable"
        for (shape, precision), limits in PORTABLE_LIMITS_MS.items():
            for flags, limit in zip(([], ["--no-dependent-launch"]), limits, strict=True):
                result = self.bench("pi05", only, *SHAPES[shape], f"--precision={precision}", "--requests=200", *flags)
                yield " ".join([f"portable, {shape}, {precision}: p50, ms", *flags]), result["p50_ms"], limit
        rate = self.bench("gemma4-26b", only, "--precision=bf16")["decode_tokens_per_s"]
        yield "portable, gemma4-26b, bf16: a token, ms", 1e3 / rate, 1e3 / 240
        step_ms = self.bench("flux2-klein", only, "--precision=int8", "--requests=3")["step_ms"]
        yield "portable, flux2-klein, int8: a step, ms", step_ms, 75
        times = json.loads(run(self.tachy, "bench", "quant", only, "--json"))["matmul_us"]
        print(json.dumps(times), file=sys.stderr)
        for (rows, limit), name in product([(16, 1 / 1.4), (50, 1)], ["nvfp4", "mxfp4"]):
            row = times[f"rows: {rows}"]
            yield f"portable, {rows} rows in {name}, over int8's time", row[name] / row["int8"], limit

    def real_requests(self) -> Iterator[Figure]:
        """The checkpoint has a chunk of 50. Lengths vary within one bucket, up to the benchmark's."""
        flags = ["--views=2", "--precision=fp8", "--requests=500"]
        real = self.bench(str(self.checkpoint("full", "pi05")), *flags, "--frame=640x480", "--tokens=64")
        bare = self.bench("pi05", *flags, f"--chunk={real['chunk']}", f"--tokens={real['max_tokens']}")
        print(json.dumps(real), json.dumps(bare), sep="\n", file=sys.stderr)
        yield "what a real request adds, ms", real["p50_ms"] - bare["p50_ms"], 0.4
        yield "its p99 over its p50", real["p99_ms"] / real["p50_ms"], 1.10
        yield (
            "its compilations, captures and allocations",
            real["compilations"] + real["captures"] + real["allocations"],
            0,
        )
        yield "its GPU memory, GB", real["gpu_bytes"] / 1e9, 5

    def served(self) -> Iterator[Figure]:
        from check_served import check  # Only this check needs openpi's client.

        self.folder.mkdir(parents=True, exist_ok=True)
        return check(self.tachy, self.folder, "cuda", "full", 300)

    def chunking(self) -> Iterator[Figure]:
        flags = [*SHAPES["A"], "--precision=fp8", "--requests=300"]
        plain = self.bench("pi05", *flags)["p50_ms"]
        for mode, model in (("guided", "pi05"), ("trained", "pi05_trained")):
            continued = self.bench(model, *flags, "--continued")["p50_ms"]
            yield f"what {mode} chunking adds to {plain} ms, %", 100 * (continued / plain - 1), 3

    def formats(self) -> Iterator[Figure]:
        result = json.loads(run(self.tachy, "bench", "quant", "--json"))
        print(json.dumps(result), file=sys.stderr)
        for producer, percents in result["percent_of_copy"].items():
            if not producer.startswith("rule"):
                yield f"{producer}: the slowest format falls short of a copy by, %", 100 - min(percents.values()), 20
        times = result["matmul_us"]["rows: 1"]
        for name in ("nvfp4", "mxfp4"):
            yield f"one row in {name}, over bf16's time", times[name] / times["bf16"], 1 / 2.5

    def demo(self) -> Iterator[Figure]:
        def failures(precision: str) -> float:
            flags = ["--device=cuda", "--json", f"--precision={precision}", f"--out={self.folder}/demo.svg"]
            print(report := run(self.tachy, "demo", *flags), file=sys.stderr)
            return round(100 - 100 * float(json.loads(report)["success_rate"]), 1)

        self.folder.mkdir(parents=True, exist_ok=True)
        yield "the demo's failures in fp32, %", (wide := failures("fp32")), 10
        for precision in ("bf16", "fp8"):
            yield f"what {precision} adds to them, points", failures(precision) - wide, 2
        for precision in ("int8", "mxfp8", "nvfp4", "mxfp4"):
            yield f"the demo's failures in {precision}, %", failures(precision), 10

    def language(self) -> Iterator[Figure]:
        for model, precision, least in DECODE_TARGETS:
            result = self.bench(model, f"--precision={precision}")
            print(json.dumps(result), file=sys.stderr)
            yield f"{model}, {precision}: a token, ms", 1e3 / result["decode_tokens_per_s"], 1e3 / least
            if (model, precision) == ("gemma4-26b", "bf16"):
                yield "a token of its prompt, µs", 1e6 / result["prefill_tokens_per_s"], 1e6 / 25_000

    def clips(self) -> Iterator[Figure]:
        for (precision, steps), limits in CLIP_LIMITS_S.items():
            result = self.bench("cosmos3-edge", f"--precision={precision}", f"--compute-steps={steps}")
            print(json.dumps(result), file=sys.stderr)
            for key, limit in limits.items():
                yield f"Cosmos3-Edge, {precision}, {steps} computed steps: {key}", result[key], limit

    def clips_peer(self) -> Iterator[Figure]:
        """Like `pictures_peer`, it needs torch and diffusers."""
        report = run(sys.executable, ROOT / "bench/cosmos3.py", f"--tachy={self.tachy}", "--parts=errors")
        print(report, file=sys.stderr)
        for precision in ("bf16", "fp8"):
            ratio = float(re.findall(rf"tachy {precision}: .* (\S+) times", report)[0])
            yield f"Cosmos3-Edge, {precision}: its error over diffusers' own", ratio, 1.5

    def pictures(self) -> Iterator[Figure]:
        for (model, precision), (key, limit) in PICTURE_LIMITS.items():
            result = self.bench(model, f"--precision={precision}", "--requests=3")
            print(json.dumps(result), file=sys.stderr)
            yield f"{model}, {precision}, 1024x1024, {result['steps']} steps: {key}", result[key], limit

    def pictures_peer(self) -> Iterator[Figure]:
        for model in ("flux1", "flux2-klein"):
            command = [sys.executable, ROOT / "bench/flux.py", "--models", model, f"--tachy={self.tachy}", "--parts"]
            print(report := run(*command, "errors"), run(*command, "diffusers-times"), sep="", file=sys.stderr)
            yield (
                f"{model}, bf16: its error over diffusers' own",
                float(re.findall(r"bf16: .* (\S+) times", report)[0]),
                1.5,
            )


def main() -> int:
    names = ["kernels", "parity", "parity_pi0", "lengths", "memcheck", "racecheck", "start", "first_load"]
    names += ["speed", "portable", "real_requests"]
    names += ["served", "chunking", "formats", "demo", "language", "clips", "clips_peer", "pictures", "pictures_peer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--programs", type=Path, default=Path("build"), help="the folder of tachy and cuda_tests")
    parser.add_argument("--folder", type=Path, default=Path("build/checkpoints"), help="default: %(default)s")
    parser.add_argument("--requests", type=int, default=10_000, help="to time at each shape and precision")
    args = parser.parse_args()

    passed = True
    checks = Checks(args.programs.absolute(), args.folder.absolute(), args.requests)
    for name in args.only:
        check: Callable[[], Iterator[Figure]] = getattr(checks, name)
        begin = time.perf_counter()
        try:
            for what, value, limit in check():
                passed &= value <= limit
                print(f"{'ok  ' if value <= limit else 'FAIL'} {value:<10.4g} at most {limit:<7g} {what}", flush=True)
        except (OSError, RuntimeError, subprocess.TimeoutExpired) as error:
            passed = False
            print(f"FAIL {name}: {error}")
        print(f"     {name} took {time.perf_counter() - begin:.0f} s", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
