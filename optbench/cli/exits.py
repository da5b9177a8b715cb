"""How a command ends: its exit code, and one line for an error."""

from enum import IntEnum

from optbench.errors import (
    FileError,
    OptbenchError,
    RefusedError,
    StartError,
    UnsendableError,
    describe_problem,
)
from optbench.views.wording import Json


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


def explain(error: OptbenchError) -> tuple[ExitCode, str]:
    """Give the exit code and the line for a request that went wrong."""
    if isinstance(error, RefusedError):
        code = ExitCode.USAGE if error.status in (404, 422) else ExitCode.ERROR
        return code, "; ".join(map(_field_problem, error.problems)) or str(error)
    if isinstance(error, StartError):
        return ExitCode.ERROR, str(error)
    is_ours = isinstance(error, UnsendableError | FileError)
    return ExitCode.USAGE if is_ours else ExitCode.UNREACHABLE, str(error)


def _field_problem(problem: Json) -> str:
    if "where" in problem:
        return describe_problem(problem)
    return describe_option(problem["msg"], *problem["loc"][1:])


def describe_option(message: str, field: str | int = "", *inner: str | int) -> str:
    """Put before a message the option that gives this field of a request."""
    if field in ("optimizer", "optimizers", "hyperparameters", "ranges"):
        # Their messages name the culprit, unless they come from a nested field's own check.
        names = [n for n in inner if isinstance(n, str) and n not in ("hyperparameters", "ranges")]
        place = ".".join(name for name in names if name not in message.split())
    else:
        place = f"--{str(field).replace('_', '-')}" if field else ""
    return f"{place}: {message}" if place else message


def check_job(job: Json, results: Json, *, gate: bool) -> None:
    """Raise unless the job succeeded and, with `gate`, was judged and found healthy."""
    name = f"job {job['id']}"
    if job["status"] == "cancelled":
        raise CommandError(ExitCode.NOT_FINISHED, f"{name} was cancelled")
    if job["status"] == "failed":
        raise CommandError(ExitCode.NOT_FINISHED, f"{name} failed: {job['error']}")
    if job["status"] == "diverged":
        raise CommandError(ExitCode.REGRESSION, f"{name} diverged")
    if gate:
        check_findings(name, results)


def check_findings(name: str, results: Json) -> None:
    """Raise unless a job or a log was judged and found healthy."""
    if results["regression"]:
        kinds = dict.fromkeys(f["kind"] for f in results["findings"] if f["blame"] == "run")
        raise CommandError(ExitCode.REGRESSION, f"{name} has a regression: {', '.join(kinds)}")
    if not results["judged"]:
        reasons = " ".join(results["unchecked"].values())
        raise CommandError(ExitCode.NOT_JUDGED, f"{name} could not be judged. {reasons}")


def check_study(study: Json) -> None:
    if study["status"] != "succeeded":
        ending = "was cancelled" if study["status"] == "cancelled" else "failed"
        raise CommandError(ExitCode.NOT_FINISHED, f"study {study['id']} {ending}")
