class Error(RuntimeError):
    """Its message names the cause and the fix."""


class DeviceError(Error):
    """The GPU failed, and may fail until the process ends."""


class LateError(Error):
    """A control loop has no action that is meant for this moment."""


class PolicyWarning(UserWarning):
    """Something is allowed but is probably a mistake."""
