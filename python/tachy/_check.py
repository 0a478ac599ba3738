"""`tachy check`, on data and against a reference that only Python can read."""

import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ._errors import Error, PolicyWarning, printable
from ._files import copy_privately, refuse_inputs_as_outputs
from ._handle import override_texts
from ._local import Precision, load
from ._locate import PROGRAM, locate

PathLike = str | os.PathLike[str]


def check(
    model: PathLike,
    data: Any,
    *,
    precision: Precision | None = None,
    overrides: Mapping[str, Precision] | None = None,
    calibration: PathLike | None = None,
    against: Literal["fp32", "recorded"] = "fp32",
    lerobot: bool | tuple[Any, Any, Any] = False,
    max_error: float | None = None,
    max_joint_error: float | Sequence[float] | None = None,
    samples: int = 200,
    probes: int = 4,
    out: PathLike | None = None,
    save_recording: PathLike | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    robot: PathLike | None = None,
    tokenizer: PathLike | None = None,
) -> dict[str, Any]:
    """Returns what `tachy check --json` prints; look at "passed". Most arguments are that command's flags.

    Args:
        data: A recording, a `LeRobotDataset`, or the folder of one.
        lerobot: Compare with LeRobot's answers instead of tachy's own in fp32. True loads its policy from `model`;
            or give its policy, preprocessor and postprocessor.
        out: Where to write the HTML page, if anywhere.
        save_recording: A file in which to keep the observations that were taken from a data set or answered by LeRobot.
    """
    folder = locate(model)
    data = Path(data).expanduser() if isinstance(data, str | os.PathLike) else data
    files = {"calibration": calibration, "robot": robot, "tokenizer": tokenizer, "out": out}
    flags = {name: os.path.expanduser(file) for name, file in files.items() if file}  # noqa: PTH111 (as in `load`)
    flags |= {"samples": str(samples), "probes": str(probes), "device": device}
    flags |= {"against": "recorded" if lerobot else against}
    if precision is not None:
        flags["precision"] = precision
    if max_error is not None:
        flags["max-error"] = str(max_error)
    if max_joint_error is not None:
        flags["max-joint-error"] = ",".join(map(str, np.ravel(max_joint_error)))

    if save_recording and not (lerobot or is_dataset(data)):
        raise Error("save_recording keeps what is taken from LeRobot, and the data is a recording already")
    if against == "recorded" and is_dataset(data):
        raise Error("a data set holds no answers of the policy; compare against fp32, or with lerobot=True")

    # The program sees neither the original of converted data, nor where its recording is kept.
    outputs = {
        name: Path(file).expanduser() for name, file in (("out", out), ("save_recording", save_recording)) if file
    }
    source = data if isinstance(data, Path) else getattr(data, "root", None)
    inputs = model, folder, source, calibration, robot, tokenizer
    refuse_inputs_as_outputs(outputs, (Path(file).expanduser() for file in inputs if file))

    with tempfile.TemporaryDirectory() as temporary:
        if lerobot or is_dataset(data):
            recording = Path(temporary, "lerobot.tachy")
            convert(folder, data, lerobot, samples, flags, recording)
            if save_recording:
                copy_privately(recording, outputs["save_recording"])
            data = recording
        flags = {"out": f"{temporary}/page.html", "data": str(data)} | flags
        command = [
            str(PROGRAM),
            "check",
            "--json",
            *(f"--{name}={value}" for name, value in flags.items()),
            *(f"--override={text}" for text in override_texts(overrides)),
            "--",
            folder,
        ]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    report: dict[str, Any] = json.loads(result.stdout or "{}")
    if result.returncode != 0 and report.get("passed", True):
        raise Error(
            f"\n{result.stderr}".rpartition("\nerror: ")[2].strip() or f"tachy ended with status {result.returncode}"
        )
    for text in report["warnings"]:
        warnings.warn(printable(text), PolicyWarning, stacklevel=2)
    return report


def is_dataset(data: Any) -> bool:
    return not isinstance(data, Path) or (data / "meta/info.json").exists()


def convert(folder: str, data: Any, lerobot: Any, samples: int, flags: dict[str, str], recording: Path) -> None:
    try:
        from . import _lerobot_data, _recording

        if is_dataset(data):
            with load(folder, device="cpu", robot=flags.get("robot"), tokenizer=flags.get("tokenizer")) as policy:
                records = _lerobot_data.records_of(data, samples, policy.metadata["tachy"])
        else:
            records = _recording.read(data, samples)
        if lerobot:
            reference = _lerobot_data.load_reference(Path(folder)) if lerobot is True else lerobot
            records = (_lerobot_data.answered(record, reference) for record in records)
        _recording.write(recording, folder, records)
    except ImportError as error:
        raise Error(f"{error}; this needs LeRobot, and tachy's `check` extra") from error
    except OSError as error:
        raise Error(str(error)) from error
