"""The two failures that are nobody's kernel's fault."""


class SetupError(Exception):
    """Bad input or a missing tool. The message names the cause and, where there is one, the fix."""


class InfraError(Exception):
    """The machine let us down: a full disk, a killed process, a lost node."""
