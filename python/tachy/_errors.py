import re

# What can move a terminal's cursor, end a line or reorder it; and the stray bytes of a file's name.
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udcff]")


def printable(text: str) -> str:
    """One line, with control characters as the program shows them."""
    return CONTROLS.sub(lambda c: "".join(f"\\x{byte:02x}" for byte in c[0].encode(errors="surrogateescape")), text)


class Error(RuntimeError):
    """Its message names the cause and the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DeviceError(Error):
    """The GPU failed, and may fail until the process ends."""


class LateError(Error):
    """A control loop has no action that is meant for this moment."""


class PolicyWarning(UserWarning):
    """Something is allowed but is probably a mistake."""
