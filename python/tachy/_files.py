"""The program's rules for the files that it writes, for those that Python writes."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ._errors import Error

# No checkpoint, recording or data set is made of these, so a result that is kept beside one may be written again.
RESULT_SUFFIXES = {".html", ".npy", ".svg"}


def refuse_inputs_as_outputs(outputs: dict[str, Path], inputs: Iterable[Path]) -> None:
    """`outputs` are by their arguments' names. An input may be a folder, and need not exist."""
    if len({os.path.realpath(output) for output in outputs.values()}) < len(outputs):
        raise Error(f"{' and '.join(outputs)} name the same file; expected two")
    for given in inputs:
        for name, output in outputs.items():
            if not output.is_file():
                continue
            parts = () if output.resolve().suffix in RESULT_SUFFIXES else given.rglob("*")
            if any(path.is_file() and path.samefile(output) for path in (given, *parts)):
                raise Error(f"{name}={output} would overwrite the input {given}; write to another file")


def copy_privately(source: Path, target: Path) -> None:
    """A reader sees the old file or the whole new one. A new one is private, and an old one keeps its mode."""
    target = Path(os.path.realpath(target))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise Error(f"cannot write {target}: it is read-only, or not a regular file")
    try:
        with tempfile.TemporaryDirectory(suffix=".partial", dir=target.parent) as folder:
            partial = Path(shutil.copyfile(source, Path(folder, target.name)))
            partial.chmod(target.stat().st_mode if target.exists() else 0o600)
            partial.replace(target)
    except OSError as error:
        raise Error(f"cannot write {target}: {error.strerror}") from error
