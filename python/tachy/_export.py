"""`tachy export`, and its function. Only a call imports LeRobot, msgpack and xxhash."""

import argparse
import os
import signal
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from ._errors import Error, PolicyWarning, printable

MAX_FPS = 240  # As LeRobot's video encoder allows.


def export(
    recording: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    fps: int | None = None,
    gap: float | None = None,
    lossless: bool = False,
) -> dict[str, Any]:
    """Writes a recording as a LeRobot data set, with a frame for each request.

    Returns its "episodes", "frames" and "fps", and "warnings" about what it lacks.

    Args:
        recording: The folder of `serve --record`, or one file of it.
        out: A new or empty folder. It gets the whole data set, or nothing.
        fps: By default, the rate of the requests.
        gap: A pause of more seconds ends an episode. By default, 3 usual intervals, and at least 2 s.
        lossless: Store PNG images in place of videos. An episode must then fit in memory.
    """
    report = write_whole(Path(recording).expanduser(), Path(out).expanduser(), fps, gap, lossless)
    for text in report["warnings"]:
        warnings.warn(printable(text), PolicyWarning, stacklevel=2)
    return report


def write_whole(recording: Path, out: Path, fps: int | None, gap: float | None, lossless: bool) -> dict[str, Any]:
    if fps is not None and fps not in range(1, MAX_FPS + 1):
        raise Error(f"fps is {fps}; expected a whole number from 1 to {MAX_FPS}")
    if gap is not None and not gap >= 0:
        raise Error(f"gap is {gap}; expected a number of seconds")
    try:
        target = Path(os.path.realpath(out))
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise Error(f"cannot write '{out}': expected a new or an empty folder; name another, or remove it")

        from ._episodes import survey

        contents = survey(recording, gap)

        from ._lerobot_writer import write_dataset

        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f"{target.name}.", target.parent) as folder:
            partial = Path(folder, "data")
            report = write_dataset(contents, partial, fps and int(fps), lossless)
            partial.chmod(target.stat().st_mode if target.exists() else 0o700)  # It holds what the cameras saw.
            partial.rename(target)  # This fails if the target has gained a file meanwhile.
        return report
    except ImportError as error:
        raise Error(f"{error}; exporting needs LeRobot with its `dataset` extra, and tachy's `export` extra") from error
    except OSError as error:
        raise Error(f"cannot export {recording}: {error}") from error


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "tachy export", description="Write a recording as a LeRobot data set", allow_abbrev=False
    )
    add = parser.add_argument
    add("recording", type=Path, metavar="RECORDING", help="The folder of `serve --record`, or one file of it")
    add("--out", type=Path, required=True, metavar="DIR", help="A new or empty folder for the data set")
    add("--fps", type=int, metavar="N", help="Its frames a second (default: the rate of the requests)")
    add(
        "--gap",
        type=float,
        metavar="X",
        help="A pause of more seconds ends an episode (default: 3 usual intervals, at least 2 s)",
    )
    add(
        "--lossless",
        action="store_true",
        help="Store PNG images in place of videos; an episode must then fit in memory",
    )
    given = parser.parse_args(arguments)
    os.environ.setdefault("SVT_LOG", "1")  # The video encoder prints only its errors,
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")  # and no episode gets a bar of its own.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the unfinished folder is removed.
    try:
        report = write_whole(given.recording, given.out, given.fps, given.gap, given.lossless)
    except KeyboardInterrupt:
        raise Error("the export was interrupted, and has written nothing") from None
    for text in report.pop("warnings"):
        print(f"warning: {printable(text)}", file=sys.stderr)
    print(f"wrote: {printable(str(given.out))}", file=sys.stderr)
    for name, value in report.items():
        print(f"{name:<10}{value}")
