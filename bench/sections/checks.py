"""The tables of tools/check_gpu.py and `make reliability`."""

import re

from .session import Session, Table, find, short

# A row's label, its check, a pattern for the descriptions of the check's figures, and the significant digits.
GPU_CHECKS = [
    ("kernel tests that fail", "kernels", "", 3),
    ("π0.5's error in fp32", "parity", "fp32", 2),
    ("in bf16", "parity", "bf16, best", 2),
    ("in bf16, with the portable kernels", "parity", "bf16, portable", 2),
    ("in FP8", "parity", "fp8, best", 2),
    ("in FP8, with the portable kernels", "parity", "fp8, portable", 2),
    ("in INT8", "parity", "int8, best", 2),
    ("in INT8, with the portable kernels", "parity", "int8, portable", 2),
    ("π0's error in fp32", "parity_pi0", "fp32", 2),
    ("in bf16", "parity_pi0", "bf16", 2),
    ("in FP8", "parity_pi0", "fp8", 2),
    ("in INT8", "parity_pi0", "int8", 2),
    ("error against the CPU, at every length and camera count", "lengths", "", 2),
    ("errors that compute-sanitizer reports", "memcheck", "", 3),
    ("hazards that compute-sanitizer reports", "racecheck", "", 3),
    ("time to the first action with empty caches, s", "start", "empty", 3),
    ("with warm caches, s", "start", "warm", 3),
    ("error of a full-size checkpoint through the server, in bf16", "served", "LeRobot", 2),
    ("time that it adds in the policy, over `tachy bench pi05`, ms", "served", "adds", 2),
    ("a first load with empty caches, s", "first_load", "a first load", 3),
    ("the next load, s", "first_load", "next load", 3),
    ("its p50 relative to that with the shipped tuning table", "first_load", "p50", 3),
    ("times that a planted faulty kernel is used or goes unreported", "first_load", "planted|report", 3),
    ("p99 / p50 of 10,000 requests, at A in FP8", "speed", "A, fp8: p99", 4),
    ("at B in FP8", "speed", "B, fp8: p99", 4),
    ("at A in bf16", "speed", "A, bf16: p99", 4),
    ("at B in bf16", "speed", "B, bf16: p99", 4),
    ("time that 640×480 frames and a changing prompt add, ms", "real_requests", "adds", 2),
    ("p99 / p50 of those requests", "real_requests", "p99", 3),
    ("their compilations, graph captures and allocations", "real_requests", "compilations", 3),
    ("their GPU memory in FP8 with a chunk of 50, GB", "real_requests", "memory", 3),
    ("time that guided real-time chunking adds at A in FP8, %", "chunking", "guided", 1),
    ("time that trained real-time chunking adds, %", "chunking", "trained", 1),
    ("failed episodes in the worst of fp32, INT8 and the block formats, %", "demo", "failures in", 3),
    ("percentage points that bf16 or FP8 adds to fp32's failures", "demo", "adds", 3),
]


def gpu_checks(session: Session) -> Table:
    table = [["Check", "Result", "Limit"]]
    for label, name, pattern, digits in GPU_CHECKS:
        value, limit = session.check(name, pattern)
        table.append([f"`{name}`: {label}", short(value, digits), short(limit, 3)])
    return table


def portable_policy(session: Session) -> Table:
    table = [["π0.5, p50, ms", "Measured", "Limit", "With `--no-dependent-launch`", "Limit"]]
    for label, precision in (("INT8", "int8"), ("bf16", "bf16")):
        for shape in "AC":
            table.append([f"Shape {shape}, {label}"])
            for ending in ("ms$", "no-dependent-launch$"):
                value, limit = session.check("portable", f"{shape}, {precision}: p50.*{ending}")
                table[-1] += [f"{value:.1f}", f"{limit:g}"]
    return table


def portable_models(session: Session) -> Table:
    token_ms, step_ms = session.check("portable", "gemma4-26b"), session.check("portable", "flux2-klein")
    return [
        ["", "Measured", "Limit"],
        ["Gemma 4 26B-A4B in bf16, decoded tokens per second", *(f"{1e3 / time:.0f}" for time in token_ms)],
        ["FLUX.2 klein in INT8, one step, ms", *(f"{time:.0f}" for time in step_ms)],
    ]


def reliability(session: Session) -> Table:
    """`make reliability` fails on a wrong answer, a fuzzer's finding or a sanitizer's report."""
    output = session.run("make", "reliability", f"BUILD={session.build}", FUZZ_SECONDS="40")

    def count(*events: str) -> str:
        return f"{sum(int(find(f'^{event} +([0-9]+)', output)[0]) for event in events):,}"

    megabytes = find(r"^MB, median of each fifth +([^;]+);", output)[0].split()
    inputs = [int(runs) for runs in re.findall(r"^\w+: #(\d+)\s+DONE", output, re.MULTILINE)]
    return [
        ["Check", "Result"],
        ["`soak`: answers, none of them wrong", count("answered")],
        ["`soak`: disconnects", count("vanish in a request", "vanish in a frame", "reconnect")],
        ["`soak`: malformed frames and messages", count("malformed frame", "truncated message", "garbled message")],
        ["`soak`: oversize messages", count("oversize message")],
        ["`soak`: private memory, median of each two minutes, MB", ", ".join(f"{float(mb):.0f}" for mb in megabytes)],
        ["`fuzz`: targets", str(len(inputs))],
        ["`fuzz`: inputs, without a finding, millions", f"{sum(inputs) / 1e6:.2f}"],
    ]
