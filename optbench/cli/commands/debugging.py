"""The commands that look inside a run: its log, its trace, and training in the foreground."""

from typing import Annotated, Literal

from optbench.cli import options as o
from optbench.cli.exits import CommandError, ExitCode, UsageError
from optbench.errors import OptbenchError
from optbench.views.wording import Json, sentence

JobId = Annotated[int, o.identifier("The job.")]
STORED_ONLY = ("keep_weights", "priority", "label", "trace_every")


def log(job_id: JobId, as_json: o.AsJson = False) -> None:
    """Show what a job printed, and its traceback."""
    from optbench.cli import terminal
    from optbench.cli.following import CommandConnection
    from optbench.views.inside import log_lines

    with CommandConnection() as client:
        found = client.get(f"/jobs/{job_id}/log")
    if as_json:
        terminal.show_json(found)
    elif found["text"]:
        print("\n".join(log_lines(found["text"])))
    else:
        terminal.tell(f"Job {job_id} has printed nothing.", "dim")


def trace(
    job_id: JobId,
    format: Annotated[
        Literal["table", "json", "csv"],
        o.option("table (default), or json or csv with every number.", metavar="NAME"),
    ] = "table",
    as_json: o.AsJson = False,
) -> None:
    """Show the steps of a job that set --trace-every."""
    from optbench.cli import terminal
    from optbench.cli.following import CommandConnection
    from optbench.views.inside import trace_tables

    chosen, path = o.output_format(format, as_json), f"/jobs/{job_id}/trace"
    with CommandConnection() as client:
        if chosen == "csv":
            terminal.show_export(client.export(path, format=chosen))
        elif chosen == "json":
            terminal.show_json(client.get(path))
        else:
            for table in trace_tables(client.get(path)):
                terminal.say(table.title, "bold")
                terminal.show_table(table)
                terminal.say()


def run(
    *,
    name: Annotated[str | None, o.identifier("One of `optbench catalog`.", "OPTIMIZER")] = None,
    optimizer: Annotated[str | None, o.name("In place of the argument.")] = None,
    request: Annotated[Json, o.FieldsOf("TrainingRequest", less=STORED_ONLY)],
    threads: Annotated[
        int | None, o.number("1, 2 or 4 by default, as a worker has.", min=1, max=1024)
    ] = None,
    debugs: Annotated[bool, o.option("Enter the debugger at an error.", "--pdb")] = False,
    as_json: o.AsJson = False,
) -> None:
    """Train one job in this process, to debug it.

    It needs no service, and stores nothing. print() and breakpoint() work, and a rule runs on real
    tensors. The losses are those that the job would have on as many threads.

    \b
      OPTBENCH_PLUGINS=mine optbench run mine --dataset mnist-mini --pdb
    """
    import pdb
    import traceback
    from bdb import BdbQuit

    from optbench import hosting
    from optbench.cli import terminal
    from optbench.cli.reports import jobs as report
    from optbench.cli.requests import check_dataset

    if bool(name) == bool(optimizer):
        raise UsageError("name one optimizer, as in `optbench run nadam --dataset mnist-mini`")
    check_dataset(request)
    request |= {"optimizer": name or optimizer}
    try:
        with hosting.foreground(request, threads, spares_stdout=as_json) as job:
            epochs = job.epochs(lambda stage: terminal.tell(f"{sentence(stage)}...", "dim"))
            table = report.EpochLog(job.spec.epochs, terminal.out)
            for epoch in epochs:
                table.add(epoch.model_dump(), job.run.environment.objective)
            table.close()
    except OptbenchError:
        raise
    except BdbQuit:
        raise CommandError(ExitCode.INTERRUPTED, "the run was stopped in the debugger") from None
    except Exception as error:
        traceback.print_exc()
        if debugs:
            pdb.post_mortem(_origin(error).__traceback__)
        raise CommandError(ExitCode.NOT_FINISHED, f"the run failed: {error}") from None
    found = job.results()
    if as_json:
        terminal.show_json(found)
    else:
        report.show_findings(found)
        terminal.say(f"Status: {found['status']}.", terminal.STATUS_STYLES.get(found["status"], ""))
    if found["status"] == "diverged":
        raise CommandError(ExitCode.REGRESSION, "the run diverged")


def _origin(error: BaseException) -> BaseException:
    """Find the error that our own messages wrap, whose frames are the user's."""
    while error.__cause__ and error.__cause__.__traceback__:
        error = error.__cause__
    return error
