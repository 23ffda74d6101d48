"""The failures that are nobody's kernel's fault."""


class Error(Exception):
    """Warpsmith could not do what was asked, and the message says why."""


class SetupError(Error):
    """Bad input or a missing tool. The message names the cause and, where there is one, the fix."""


class InfraError(Error):
    """The machine let us down: a full disk, a killed process, a lost node."""
