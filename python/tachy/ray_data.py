"""A folder of videos to their actions in Parquet, on Ray Data with one engine a GPU."""

import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow
import pyarrow.parquet
import ray.data

from ._errors import DeviceError, Error, printable
from ._video import Outcome, load_video_model

__all__ = ["Report", "infer_actions"]

SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm"}
ATTEMPTS = 3  # So that a video which kills engines cannot hold the job for ever.
TASKS_AN_ENGINE = 256


@dataclass(frozen=True)
class Report:
    written: int
    skipped: int
    """Videos that an earlier run had written."""
    failed: dict[str, str]
    """The cause for each video that has no actions."""


@dataclass(frozen=True)
class Job:
    model: str
    options: dict[str, Any]
    request: dict[str, Any]
    videos: Path
    out: Path
    scratch: Path  # Inside `out`, so that every engine sees it and files can be renamed from it.

    def file_of(self, name: bytes) -> Path:
        """The hash comes first, as readers of Parquet skip a name that starts with an underscore."""
        hint = re.sub(rb"[^\w.-]", b"-", name[-100:]).decode()
        return self.out / f"{hashlib.sha256(name).hexdigest()[:16]}-{hint}.parquet"

    def publish(self, path: Path, write: Callable[[BinaryIO], object]) -> None:
        """The file appears whole or not at all. One that is replaced keeps its mode."""
        partial = self.scratch / os.urandom(8).hex()
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)


class Engine:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._model = load_video_model(job.model, **job.options)
        self._has_worked = False

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        name = row["name"]
        # Ray repeats the whole task of an engine that has died.
        return {"name": name, "cause": "" if self._job.file_of(name).exists() else self._attempt(name)}

    def _attempt(self, name: bytes) -> str:
        """Leaves a mark if the process dies. Returns the cause of a failure."""
        marks = self._job.scratch / self._job.file_of(name).stem
        with marks.open("ab") as file:
            if file.tell() >= ATTEMPTS:
                return f"{ATTEMPTS} engines died while they had this video"
            file.write(b".")
        cause = self._infer(name)
        marks.unlink()
        return cause

    def _infer(self, name: bytes) -> str:
        job = self._job
        try:
            outcome = self._model._answer({"video": job.videos / os.fsdecode(name), **job.request})
        except DeviceError:
            raise
        except Error as error:
            if not self._has_worked:
                self._prove_model()
            return str(error)
        self._has_worked = True
        job.publish(job.file_of(name), lambda file: pyarrow.parquet.write_table(to_table(name, outcome), file))
        return ""

    def _prove_model(self) -> None:
        """A fault of the weights, the device or the prompt must end the job, and not be blamed on every video."""
        job = self._job
        self._model = load_video_model(job.model, **job.options)  # This frees any weights.
        options: dict[str, Any] = {**job.options, "fps": 10}
        with load_video_model(job.model, **options) as model:
            model._answer({"video": np.zeros((2, 16, 16, 3), np.uint8), **job.request})
        self._has_worked = True


def to_text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def to_table(name: bytes, outcome: Outcome) -> Any:
    steps, width = outcome.actions.shape
    columns = {
        "video": [to_text(name)] * steps,
        "step": np.arange(steps),
        "time_s": np.arange(steps) / outcome.fps,
        "action": pyarrow.FixedSizeListArray.from_arrays(outcome.actions.ravel(), width),
        "notes": ["\n".join(outcome.choices + outcome.warnings)] * steps,
    }
    return pyarrow.table(columns)


def find_videos(root: Path) -> Iterator[bytes]:
    def refuse(error: OSError) -> None:
        raise Error(f"cannot list {error.filename}: {error.strerror}") from error

    for folder, folders, files in os.walk(root, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(files) if not name.startswith(".")):
            if path.suffix.lower() in SUFFIXES:
                yield bytes(path.relative_to(root))


def to_json(value: object) -> bytes:
    return json.dumps(value, indent=2, default=str).encode() + b"\n"


def check_settings(job: Job) -> None:
    """One folder must not mix the actions of two models, or of two folders of videos."""
    path = job.out / "_settings.json"
    given = {"model": job.model, "videos": job.videos, **job.request, **job.options}
    now = json.loads(to_json({key: value for key, value in given.items() if key not in ("device", "kernels")}))
    if not any(job.out.glob("*.parquet")):
        job.publish(path, lambda file: file.write(to_json(now)))
    try:
        before = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise Error(f"{job.out} holds Parquet files, but no readable {path.name}; choose another folder") from error
    for key in sorted(now.keys() | before.keys()):
        if now.get(key) != before.get(key):
            raise Error(
                f"{job.out} was begun with {key}={before.get(key)!r}, and this run has {now.get(key)!r}; "
                "give the same, or choose another folder"
            )


def run(job: Job, names: list[bytes], engines: int | None) -> Iterator[tuple[str, str]]:
    """Gives each video that fails, and the cause."""
    if not ray.is_initialized():
        ray.init()
    on_gpus = job.options["device"] != "cpu"
    engines = engines or (int(ray.cluster_resources().get("GPU", 0)) if on_gpus else 1)
    if engines == 0:
        raise Error('Ray has no GPU; give device="cpu", or a number of engines for its autoscaler to start')
    items = [{"name": name} for name in names]
    results = ray.data.from_items(items, override_num_blocks=min(len(names), TASKS_AN_ENGINE * engines)).map(
        Engine,
        fn_constructor_args=[job],
        compute=ray.data.ActorPoolStrategy(size=min(engines, len(names))),
        num_gpus=int(on_gpus),
        num_cpus=1,
    )
    try:
        yield from ((to_text(row["name"]), row["cause"]) for row in results.iter_rows() if row["cause"])
    except ray.exceptions.RayError as error:
        raise Error(f"the job stopped; run it again to continue. {error}") from error


def infer_actions(
    model: str | os.PathLike[str],
    videos: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    engines: int | None = None,
    prompt: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Report:
    """Writes a Parquet file of actions for each video that has none yet.

    Args:
        model: As for `tachy.load_video_model`, whose `options` this takes too. The default device is "cuda".
        videos: A folder, searched with its subfolders.
        out: A folder. Every node must see it, the videos and the model at the same paths.
        engines: By default one for each of Ray's GPUs, or one with device="cpu".
        prompt: As for `VideoModel.infer`, and the same for every video; so is `seed`.
    """
    if engines is not None and (not isinstance(engines, int) or engines < 1):
        raise Error(f"engines is {engines!r}; expected a positive integer")
    options = {"device": "cuda", **options}
    load_video_model(model, **options).close()  # This checks both, and loads no weights.
    if options.get("calibration"):
        options["calibration"] = absolute(options["calibration"])
    model = absolute(model) if absolute(model).exists() else model
    videos, out = absolute(videos), absolute(out)
    if not (names := list(find_videos(videos))):
        raise Error(f"{videos} holds no video; expected files that end in {', '.join(sorted(SUFFIXES))}")
    try:
        out.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix="_scratch-", dir=out, ignore_cleanup_errors=True)
    except OSError as error:
        raise Error(f"cannot write in {out}: {error.strerror}") from error
    with scratch:
        job = Job(str(model), options, {"prompt": prompt, "seed": seed}, videos, out, Path(scratch.name))
        check_settings(job)
        left = [name for name in names if not job.file_of(name).exists()]
        failed = {}
        for name, cause in run(job, left, engines) if left else ():
            logging.getLogger("tachy").warning("skipped %s: %s", printable(name), cause)
            failed[name] = cause
        job.publish(out / "_failed.json", lambda file: file.write(to_json(failed)))
    return Report(len(left) - len(failed), len(names) - len(left), failed)


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().resolve()
