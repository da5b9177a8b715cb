"""How a command ends."""

from enum import IntEnum


class ExitCode(IntEnum):
    ERROR = 1
    USAGE = 2
    REGRESSION = 3
    NOT_FINISHED = 4
    NOT_JUDGED = 5
    UNREACHABLE = 6
    INTERRUPTED = 130


class CommandError(Exception):
    """Ends the command with one line on stderr."""

    def __init__(self, code: ExitCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class UsageError(CommandError):
    def __init__(self, message: str) -> None:
        super().__init__(ExitCode.USAGE, message)
