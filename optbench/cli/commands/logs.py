"""Findings for another tool's log."""

from typing import Annotated, Any, Literal

import typer

import optbench
from optbench.cli import options as o
from optbench.cli.exits import UsageError
from optbench.errors import OptbenchError


def _column(meaning: str) -> Any:
    return o.option(f"The column of {meaning}.", metavar="COLUMN")


def diagnose(
    context: typer.Context,
    path: Annotated[str, o.identifier("A log, a run's folder, or - for stdin.", "PATH")],
    pattern: Annotated[
        list[str] | None,
        o.option(
            "A printed line, as in 'iter {step}: J={train_loss}'. {} skips text. Repeatable.",
            metavar="PATTERN",
        ),
    ] = None,
    epoch: Annotated[str | None, _column("the epoch")] = None,
    step: Annotated[str | None, _column("the steps so far")] = None,
    seconds: Annotated[str | None, _column("the time")] = None,
    train_loss: Annotated[str | None, _column("the training loss")] = None,
    val_loss: Annotated[str | None, _column("the validation loss")] = None,
    val_accuracy: Annotated[str | None, _column("the validation accuracy")] = None,
    test_loss: Annotated[str | None, _column("the test loss")] = None,
    test_accuracy: Annotated[str | None, _column("the test accuracy")] = None,
    lr: Annotated[str | None, _column("the learning rate")] = None,
    times: Annotated[
        Literal["auto", "each", "total", "step"],
        o.name("each for a row's own time, total, or step; told from the log by default."),
    ] = "auto",
    time_unit: Annotated[
        Literal["ms", "s", "min", "h"] | None,
        o.name("ms, s, min or h; told from the column's name by default."),
    ] = None,
    gate: Annotated[
        bool,
        o.option(
            "Exit with 3 for a regression, and 5 if losses or times went unchecked.",
            "--fail-on-regression",
        ),
    ] = False,
    as_json: o.AsJson = False,
) -> None:
    """Show what got worse in another tool's training log. Needs no service.

    \b
      optbench diagnose runs/detect/train/results.csv

    It reads CSV, TSV, JSON, JSON lines, console output, TensorBoard's and MLflow's files,
    and finds the columns by their names. A COLUMN may be several joined by +, or none.
    """
    from optbench.cli import exits, terminal
    from optbench.cli.reports.logs import show_log

    options = {k: v for k, v in context.params.items() if k not in ("path", "gate", "as_json")}
    try:
        found = optbench.diagnose("/dev/stdin" if path == "-" else path, **options)
    except OptbenchError as error:
        raise UsageError(str(error)) from None
    results = found.model_dump(mode="json")
    if as_json:
        terminal.show_json(results)
    else:
        show_log(path, results)
    if gate:
        exits.check_findings(path, results)
