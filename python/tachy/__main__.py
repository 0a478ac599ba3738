"""The `tachy` command: the program itself, once its MODEL has been downloaded or converted."""

import os
import signal
import sys

from . import _export
from ._data_flag import with_dataset_copied
from ._errors import Error
from ._locate import PROGRAM, locate, require_engine

# Every other flag takes a value.
SWITCHES = {
    "--all-lengths",
    "--all-tokens",
    "--allow-clipping",
    "--continued",
    "--greedy",
    "--json",
    "--lossless",
    "--low-memory",
    "--no-api-key",
    "--no-dependent-launch",
    "--no-rules",
    "--profile",
    "--raw",
    "--relative",
    "--resume",
    "--rules",
    "--think",
    "--wrong-prompt",
}


def model_index(arguments: list[str]) -> int | None:
    """Of the first argument after the command that is neither a flag nor a flag's value."""
    if not {"-h", "--help"}.isdisjoint(arguments) or arguments[:1] == ["demo"]:
        return None
    index = 1
    while index < len(arguments) and (flag := arguments[index]).startswith("-"):
        index += 1 if "=" in flag or flag in SWITCHES else 2
    return index if index < len(arguments) else None


def main() -> None:
    arguments = sys.argv[1:]
    try:
        if arguments[:1] == ["export"]:
            _export.main(arguments[1:])
            return
        require_engine()
        if (index := model_index(arguments)) is not None:
            arguments[index] = locate(arguments[index])
            arguments = with_dataset_copied(arguments, arguments[index])
    except Error as error:
        sys.exit(f"error: {error}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execv(PROGRAM, ["tachy", *arguments])


if __name__ == "__main__":
    main()
