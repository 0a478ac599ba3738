"""The tables of trained policies, on the CPU: the toy, and those of Meta-World."""

import time
from pathlib import Path
from typing import Any

from .session import Session, Table, find, printed_rows


def demo(session: Session, *flags: str) -> Any:
    return session.tachy("demo", "--device=cpu", f"--out={session.scratch / 'demo.svg'}", *flags)


def record(session: Session, seed: int) -> Path:
    folder = session.scratch / f"recording-{seed}"
    demo(session, f"--seed={seed}", f"--record={folder}")
    return folder


def calibrate(session: Session, margin: float | None = None) -> tuple[str, str]:
    """Calibrates on episodes that no table uses. Returns the flag that loads the result, and the command's report."""
    file = session.scratch / f"calibration-{margin}.json"
    flags = ["--device=cpu", "--precision=fp8", f"--data={record(session, 1)}", f"--out={file}"]
    if margin is not None:
        flags.append(f"--margin={margin}")
    return f"--calibration={file}", session.run(session.program, "calibrate", "demo", *flags)


def success(session: Session) -> Table:
    def successes(flag: str) -> list[str]:
        result = demo(session, flag)
        low, high = result["interval"]
        return [f"{100 * result['success_rate']:g}", f"{round(100 * low, 1):g} to {round(100 * high, 1):g}"]

    def check(flag: str) -> Any:
        # The table reports the error, so exceeding the usual limit must not fail the command.
        flags = ["--max-error=1", "--probes=0", f"--out={session.scratch / 'check.html'}"]
        return session.tachy("check", "demo", "--device=cpu", f"--data={record(session, 0)}", flag, *flags)

    runs = [(f"`{name}`", f"--precision={name}") for name in ("bf16", "fp8", "int8", "mxfp8", "nvfp4", "mxfp4")]
    runs.insert(2, ("`fp8`, calibrated", calibrate(session)[0]))
    return [
        ["The same 200 episodes", "Success, %", "95% interval (Wilson)", "Error against fp32"],
        ["`fp32`", *successes("--precision=fp32"), f"With other noise, {check('--precision=bf16')['noise_error']:.2f}"],
        *([label, *successes(flag), f"{check(flag)['error']:.3f}"] for label, flag in runs),
        ["`fp32`, with the wrong instruction", *successes("--wrong-prompt"), ""],
    ]


def calibration(session: Session) -> Table:
    begin = time.perf_counter()
    demo(session)
    seconds = time.perf_counter() - begin
    flag, report = calibrate(session)
    in_fp8, matmuls, gain = find(r"^in fp8 +(\d+) of (\d+) matmuls, with an estimated (\d+)%", report)
    usual, tight = (demo(session, each, "--episodes=2000") for each in (flag, calibrate(session, 1.25)[0]))
    return [
        ["", "Result"],
        ["Time of `tachy demo` in fp32, s", f"{seconds:.0f}"],
        ["Matmuls that the calibration keeps in bf16", f"{int(matmuls) - int(in_fp8)} of {matmuls}"],
        ["Estimated share of FP8's time saving that remains, %", gain],
        ["Requests in 2,000 episodes with the calibration", f"{usual['requests']:,}"],
        ["Requests that saturate, with the default `--margin`", str(usual["saturated"])],
        ["Requests that saturate, with `--margin 1.25`", str(tight["saturated"])],
    ]


def skill(policy: str, session: Session) -> Table:
    """The run is kept in the build folder, so that an interrupted one goes on. Remove it to measure afresh."""
    return printed_rows(session.script("skill.py", policy, session.build / "skill" / policy, "--device=cpu"))


def recordings(session: Session) -> Table:
    return printed_rows(session.script("recordings.py", f"--tachy={session.program}"))
