"""Findings for another tool's training log, with no service."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from app.logs.files import LogDiagnosis


def diagnose(
    log: str | PathLike[str] | bytes | Sequence[Mapping[str, Any]] | Mapping[str, Any] | Any,
    **options: str | Sequence[str] | None,
) -> "LogDiagnosis":
    """Judge a log: `optbench.diagnose("results.csv").regression`.

    `log` is the path of a file or of a run's folder, a file's bytes, a list of records, a mapping
    of names to lists such as Keras's `history.history`, or a pandas DataFrame.

    `epoch`, `step`, `seconds`, `train_loss`, `val_loss`, `val_accuracy`, `test_loss`,
    `test_accuracy` and `lr` each name a column, several joined by +, or "none". `times` is "each",
    "total" or "step", and `time_unit` is "ms", "s", "min" or "h". `pattern` describes printed
    lines, as in "iter {step}: J={train_loss}", and may be a list.

    A log that cannot be read raises an error that is both an `OptbenchError` and a `ValueError`.
    """
    from app.logs.files import diagnose_log  # NumPy and pydantic would slow every import

    to_csv = getattr(log, "to_csv", None)
    return diagnose_log(to_csv().encode() if to_csv else log, **options)
