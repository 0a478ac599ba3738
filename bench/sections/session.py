"""Runs the commands behind the tables, and reads what they print."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tools"))

from check_gpu import SHAPES, Checks, Figure  # noqa: E402

__all__ = ["ROOT", "SHAPES", "MeasurementError", "Session", "Table", "find", "printed_rows", "replace_file", "short"]

Table = list[list[str]]  # The first row is the header.
SPEED_REQUESTS = 10_000


class MeasurementError(RuntimeError):
    """A command failed, or did not print the expected figure."""


class Session:
    """One run of refresh.py. A command runs only once, even if several tables read its output."""

    def __init__(self, program: Path, page: Path, scratch: Path, calibrated: Sequence[Path] | None) -> None:
        self.program, self.build, self.page, self.scratch = program, program.parent, page, scratch
        self.calibrated = [path.absolute() for path in calibrated or ()]
        self._checks = Checks(self.build, self.build / "checkpoints", SPEED_REQUESTS)
        self._outputs: dict[str, str] = {}
        self._figures: dict[str, list[Figure]] = {}

    def run(self, *command: object, **environment: str) -> str:
        """Returns the command's stdout."""
        words = list(map(str, command))
        if (line := shlex.join(words)) not in self._outputs:
            print(line, file=sys.stderr)
            done = subprocess.run(words, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=os.environ | environment)
            if done.returncode != 0:
                raise MeasurementError(f"{line} ended with status {done.returncode}\n{done.stdout[-2000:]}")
            self._outputs[line] = done.stdout
        return self._outputs[line]

    def tachy(self, *arguments: object) -> Any:
        return json.loads(self.run(self.program, *arguments, "--json"))

    def bench(self, *arguments: object) -> Any:
        return self.tachy("bench", *arguments, "--device=cuda")

    def script(self, name: str, *arguments: object) -> str:
        """Runs a script of bench/, with this build's Python package on its path."""
        path = os.pathsep.join(filter(None, [str(self.build / "python"), os.environ.get("PYTHONPATH")]))
        return self.run(sys.executable, ROOT / "bench" / name, *arguments, PYTHONPATH=path)

    def checkpoint(self, size: str) -> Path:
        """The synthetic π0.5 that tools/check_gpu.py uses."""
        return self._checks.checkpoint(size)

    def check(self, name: str, pattern: str) -> tuple[float, float]:
        """The value and the limit of a check of tools/check_gpu.py: of its worst figure whose description matches."""
        if name not in self._figures:
            try:
                self._figures[name] = list(getattr(self._checks, name)())
            except (RuntimeError, ImportError, subprocess.TimeoutExpired) as error:
                raise MeasurementError(f"the check {name} failed: {error}") from error
        matches = [(value, limit) for what, value, limit in self._figures[name] if re.search(pattern, what)]
        if not matches:
            raise MeasurementError(f"the check {name} has no figure that matches {pattern!r}")
        return max(matches, key=lambda figure: (math.isnan(figure[0]), figure[0]))  # NaN is the worst.


def find(pattern: str, output: str) -> list[str]:
    """The groups of the pattern's first match."""
    if not (found := re.search(pattern, output, re.MULTILINE)):
        raise MeasurementError(f"nothing matches {pattern!r} in:\n{output[-2000:]}")
    return list(found.groups())


def printed_rows(output: str) -> Table:
    """The cells of every Markdown table in the output, with the headers and without the lines under them."""
    lines = (line for line in output.splitlines() if line.startswith("|") and "---" not in line)
    if not (rows := [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]):
        raise MeasurementError(f"there is no table in:\n{output[-2000:]}")
    return rows


def short(value: float | str, digits: int = 2) -> str:
    """With so many significant digits, as 0.0027 or 8.4e-7."""
    return f"{float(value):.{digits}g}".replace("e-0", "e-")


def replace_file(file: Path, text: str) -> None:
    """Atomically, so that an interrupted run never leaves half a file."""
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        if file.exists():
            shutil.copymode(file, partial)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
