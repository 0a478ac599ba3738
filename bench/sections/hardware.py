"""The line under each table that says where it was measured."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Literal

from .session import MeasurementError, Session, find

Device = Literal["gpu", "cpu"] | None  # None is for figures that are computed, and the same on any machine.


def describe_gpu(session: Session) -> str:
    gpus = session.run("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    name, driver = find(r"^(.+), (\S+)$", gpus)
    (cuda,) = find(r"^NVRTC\D*(\d+\.\d+)", session.run(session.program, "doctor"))
    return f"{name}, driver {driver}, CUDA {cuda}"


def describe_cpu() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(encoding="utf-8"), re.MULTILINE)
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def describe(device: Device, packages: tuple[str, ...], session: Session) -> str:
    if device is None:
        return "Hardware: none, since these figures are computed."
    try:
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    except metadata.PackageNotFoundError as error:
        raise MeasurementError(f"it needs the Python package {error.name}") from error
    line = f"Hardware: {describe_gpu(session) if device == 'gpu' else describe_cpu()}."
    return f"{line} Compared with {versions}." if versions else line
