"""The `--data` of the `tachy` command, when it is a LeRobot data set, which the program cannot read."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path

from ._check import SAMPLES, convert, find_data, is_dataset
from ._errors import Error, printable
from ._files import refuse_inputs_as_outputs
from ._locate import PROGRAM

BAD_USAGE = 2


def with_dataset_copied(arguments: list[str], model: str) -> list[str]:
    """Has `--data` name a recording of the data set's samples, for a program that this process then becomes.

    The recording is an open file without a name, so nothing is left of it however the process ends.
    """
    words = [word for each in arguments for word in (each.split("=", 1) if each.startswith("--") else [each])]
    flags = dict(pairwise(words))
    name = flags.get("--data")
    if arguments[0] not in ("check", "calibrate") or not name:
        return arguments
    folder = find_data(name)
    if not is_dataset(folder):
        return arguments
    # Reading takes a while, so the program sees the flags first. It stops at the data, if not before.
    if subprocess.run([PROGRAM, *arguments], capture_output=True, check=False).returncode == BAD_USAGE:
        return arguments
    if flags.get("--against") == "recorded":
        raise Error("a data set holds no answers of the policy; leave out --against")
    if "--out" in flags:
        refuse_inputs_as_outputs({"--out": Path(flags["--out"])}, [folder])

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it as it ends the program, without a traceback.
    print(f"Reading {printable(name)}...", file=sys.stderr)
    with tempfile.TemporaryFile() as file, redirect_stdout(sys.stderr):
        os.set_inheritable(descriptor := os.dup(file.fileno()), True)
        recording = Path(f"/proc/self/fd/{descriptor}")
        convert(model, folder, name, int(flags.get("--samples", SAMPLES)), flags.get("--robot"), recording)
    place = next(i for i, each in enumerate(arguments) if each.partition("=")[0] == "--data")
    after = place + (1 if "=" in arguments[place] else 2)
    return [*arguments[:place], f"--data={recording}", *arguments[after:]]
