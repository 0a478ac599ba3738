"""`tachy check`, on data and against a reference that only Python can read."""

import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ._errors import Error, PolicyWarning, printable
from ._files import copy_privately, refuse_inputs_as_outputs
from ._handle import override_texts
from ._local import Precision, describe
from ._locate import HUB_ID, PROGRAM, locate

PathLike = str | os.PathLike[str]

SAMPLES = 200  # The program's default.
NEEDS = "LeRobot's `dataset` extra and tachy's `check` extra"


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
    samples: int = SAMPLES,
    probes: int = 4,
    out: PathLike | None = None,
    save_recording: PathLike | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    robot: PathLike | None = None,
    tokenizer: PathLike | None = None,
) -> dict[str, Any]:
    """Returns what `tachy check --json` prints; look at "passed". Most arguments are that command's flags.

    Args:
        data: A recording, a `LeRobotDataset`, or the folder or the cached hub id of one.
        lerobot: Compare with LeRobot's answers instead of tachy's own in fp32. True loads its policy from `model`;
            or give its policy, preprocessor and postprocessor.
        out: Where to write the HTML page, if anywhere.
        save_recording: A file in which to keep the observations that were taken from a data set or answered by LeRobot.
    """
    folder = locate(model)
    if isinstance(data, str | os.PathLike):
        data_name, data = os.fspath(data), find_data(data)
    else:
        data_name = getattr(data, "repo_id", type(data).__name__)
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
            convert(folder, data, data_name, samples, flags.get("robot"), recording, lerobot)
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


def find_data(name: PathLike) -> Path:
    """The path itself, unless it is a hub id. A data set can be huge, so none is ever downloaded."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown user.)
    if not isinstance(name, str) or not HUB_ID.fullmatch(name) or os.path.lexists(path):
        return path
    try:
        from huggingface_hub import try_to_load_from_cache
        from lerobot.utils.constants import HF_LEROBOT_HOME, HF_LEROBOT_HUB_CACHE
    except ImportError as error:
        raise Error(f"{name} is not a file or a folder. If it is a data set's hub id, that needs {NEEDS}") from error

    # Where LeRobot records, where it downloads, and where `hf download` does. It prefers its format's tag to main.
    repository, _, revision = name.partition("@")
    if not revision and is_dataset(HF_LEROBOT_HOME / name):
        return Path(HF_LEROBOT_HOME, name)
    for cache, tag in product((HF_LEROBOT_HUB_CACHE, None), [revision] if revision else ["v3.0", "main"]):
        if isinstance(info := try_to_load_from_cache(repository, "meta/info.json", cache, tag, "dataset"), str):
            return Path(info).parents[1]
    raise Error(
        f"{name} is not a file or a folder, nor a data set in {HF_LEROBOT_HOME} or the hub's cache. If it is a hub id, "
        f"run `hf download --repo-type dataset {repository}{revision and ' --revision ' + revision}`"
    )


def is_dataset(data: Any) -> bool:
    return not isinstance(data, Path) or os.path.exists(data / "meta/info.json")  # noqa: PTH110 (Path's can raise.)


def convert(
    model: str, data: Any, name: str, samples: int, robot: str | None, recording: Path, lerobot: Any = False
) -> None:
    """Writes samples of the data to a recording, which remembers the data's `name` and each sample's place."""
    try:
        from . import _lerobot_data, _recording

        described = describe(model, robot)
        if is_dataset(data):
            records = _lerobot_data.records_of(data, name, samples, described)
        else:
            records = _recording.read(data, samples)
        if lerobot:
            reference = _lerobot_data.load_reference(Path(model)) if lerobot is True else lerobot
            records = (_lerobot_data.answered(record, reference, described) for record in records)
        _recording.write(recording, model, records, printable(name))
    except ImportError as error:
        raise Error(f"{error}; reading {name} needs {NEEDS}") from error
    except OSError as error:
        raise Error(str(error)) from error
