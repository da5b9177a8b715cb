"""The commands that submit, list, read, cancel and delete jobs."""

from typing import Annotated, Literal

from optbench.cli import options as o
from optbench.cli.exits import UsageError
from optbench.views.wording import Json

Wait = Annotated[bool, o.option("Follow its epochs until it ends.", "--wait")]
Gate = Annotated[
    bool,
    o.option(
        "Wait, then exit with 3 for a regression, 4 if the job failed or was cancelled, and 5 if "
        "it could not be judged.",
        "--fail-on-regression",
    ),
]


def submit(
    *,
    name: Annotated[str | None, o.identifier("One of `optbench catalog`.", "OPTIMIZER")] = None,
    optimizer: Annotated[str | None, o.name("In place of the argument.")] = None,
    request: Annotated[Json, o.FieldsOf("TrainingRequest")],
    idempotency_key: o.IdempotencyKey = None,
    wait: Wait = False,
    gate: Gate = False,
    as_json: o.AsJson = False,
) -> None:
    """Queue one training run.

    \b
      optbench submit nadam --dataset mnist --lr 0.002 --wait
    """
    from optbench.cli import exits, following, terminal
    from optbench.cli.following import CommandConnection
    from optbench.cli.reports import jobs as report
    from optbench.cli.requests import check_dataset

    if bool(name) == bool(optimizer):
        raise UsageError("name one optimizer, as in `optbench submit nadam --dataset mnist`")
    check_dataset(request)
    with CommandConnection() as client:
        job = client.submit("/jobs", request | {"optimizer": name or optimizer}, idempotency_key)
        if wait or gate:
            job = following.follow_job(client, job, terminal.err if as_json else terminal.out)
            found = client.retry_while_down(lambda: client.get(f"/jobs/{job['id']}/results"))
            if as_json:
                terminal.show_json(job | found)
            else:
                report.show_outcome(job, found)
            exits.check_job(job, found, gate=gate)
        elif as_json:
            terminal.show_json(job)
        else:
            report.show_submitted(job)


def results(
    job_id: Annotated[int, o.identifier("The job.")],
    baseline: Annotated[int | None, o.option("A job to compare with.", metavar="ID")] = None,
    wait: Wait = False,
    gate: Gate = False,
    format: Annotated[
        Literal["table", "json", "csv"],
        o.option("table (default), json, or csv of the epochs.", metavar="NAME"),
    ] = "table",
    as_json: o.AsJson = False,
) -> None:
    """Show a job's epochs, and what got worse."""
    from optbench.cli import exits, following, terminal
    from optbench.cli.following import CommandConnection
    from optbench.cli.reports import jobs as report
    from optbench.client.records import is_active

    chosen, path = o.output_format(format, as_json), f"/jobs/{job_id}/results"
    with CommandConnection() as client:
        job = client.get(f"/jobs/{job_id}")
        follows = (wait or gate) and is_active(job)
        if (wait or gate) and baseline is not None:
            other = client.get(f"/jobs/{baseline}")
            if is_active(other):  # half a baseline would judge half the job
                following.follow_job(client, other, terminal.err)
        if follows:
            console = terminal.out if chosen == "table" else terminal.err
            job = following.follow_job(client, job, console)
        found = client.retry_while_down(lambda: client.get(path, baseline=baseline))
        if chosen == "csv":
            terminal.show_export(client.export(path, format=chosen))
        elif chosen == "json":
            terminal.show_json(found)
        else:
            if not follows:
                report.show_epochs(job, found)
            report.show_outcome(job, found)
    if wait or gate:
        exits.check_job(job, found, gate=gate)


def jobs(
    *,
    job_id: Annotated[int | None, o.identifier("Show this job in full.")] = None,
    wanted: Annotated[Json, o.FieldsOf("JobFilter")],
    as_json: o.AsJson = False,
) -> None:
    """List jobs, newest first, or show one."""
    from optbench.cli import terminal
    from optbench.cli.following import CommandConnection
    from optbench.cli.reports import jobs as report

    with CommandConnection() as client:
        if job_id is not None:
            found, show = client.get(f"/jobs/{job_id}"), report.show_job
        else:
            found, show = client.get("/jobs", **wanted), report.show_jobs
    (terminal.show_json if as_json else show)(found)


Ids = Annotated[list[int], o.identifier("Jobs, or with --study, studies.")]
AreStudies = Annotated[bool, o.option("The ids are those of studies.", "--study")]


def cancel(ids: Ids, are_studies: AreStudies = False, as_json: o.AsJson = False) -> None:
    """Stop jobs or studies. What has finished is kept."""
    from optbench.cli import terminal
    from optbench.cli.following import CommandConnection

    kind, path = ("study", "/studies") if are_studies else ("job", "/jobs")
    with CommandConnection() as client:
        for each in dict.fromkeys(ids):
            found = client.post(f"{path}/{each}/cancel")
            if as_json:
                terminal.show_json(found)
            else:
                terminal.say(f"Cancelled {kind} {each}.")


def delete(ids: Ids, are_studies: AreStudies = False, as_json: o.AsJson = False) -> None:
    """Delete jobs or studies that have ended, for good."""
    from optbench.cli import terminal
    from optbench.cli.following import CommandConnection

    kind, path = ("study", "/studies") if are_studies else ("job", "/jobs")
    with CommandConnection() as client:
        for each in dict.fromkeys(ids):
            client.delete(f"{path}/{each}")
            if as_json:
                terminal.show_json({"id": str(each), "deleted": True})
            else:
                terminal.say(f"Deleted {kind} {each}.")
