"""The commands that run, extend, list and report studies."""

from pathlib import Path
from typing import Annotated, Literal

from optbench.cli import options as o
from optbench.cli.exits import UsageError
from optbench.views.wording import Json, count

Workers = Annotated[int | None, o.number("Workers, if it starts a service.", min=1)]


def compare(
    *,
    config: Annotated[
        Path | None,
        o.option("A YAML or JSON file of a study's fields; options override it.", metavar="FILE"),
    ] = None,
    request: Annotated[Json, o.FieldsOf("StudyRequest", less=("precision",))],
    idempotency_key: o.IdempotencyKey = None,
    scoring: o.Scoring,
    workers: Workers = None,
    resume: Annotated[int | None, o.option("Carry on with this study.", metavar="ID")] = None,
    shard: Annotated[
        str | None, o.option("Run only this share of the seeds, into --output.", metavar="K/N")
    ] = None,
    slurm: Annotated[
        str | None,
        o.option("Run it as shards on Slurm, as in partition=gpu:time=60.", metavar="OPTIONS"),
    ] = None,
    output: Annotated[
        Path | None,
        o.option("The shard's file, or the folder for Slurm's.", "--output", "-o", metavar="PATH"),
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Tune several optimizers fairly, and rank them.

    For each seed, each gets the same number of trials, and then runs its best afresh. With no
    OPTBENCH_URL and no local service, this starts one for the duration.

    \b
      optbench compare sgd nadam lamb --dataset mnist
      optbench compare --config study.yaml --seeds 10
    """
    from optbench.cli import comparing
    from optbench.cli.requests import check_dataset

    if shard is not None and (slurm is not None or not output):
        raise UsageError("--shard needs --output FILE, and cannot go with --slurm")
    if (is_divided := shard is not None or slurm is not None) and idempotency_key:
        raise UsageError("shards need no --idempotency-key: the same command carries on with them")
    if output and not is_divided:
        raise UsageError("--output goes with --shard or --slurm; see also `optbench export`")
    if resume is not None:
        if request or config or idempotency_key or is_divided:
            raise UsageError("--resume takes only --workers, --json and the options that rank")
        start = comparing.resuming(resume, scoring)
    elif config or "optimizers" in request:
        if not config:
            check_dataset(request)
        start = comparing.submitting(request, config, idempotency_key, scoring)
    else:
        raise UsageError("name the optimizers, as in `optbench compare sgd adam --dataset mnist`")
    if slurm is not None:
        from optbench.cli.gathering import run_on_slurm

        run_on_slurm(start, slurm, output, workers, scoring, as_json)
    elif shard is not None and output:
        from optbench.cli.shards import run_and_report

        run_and_report(start, shard, output, workers, as_json)
    else:
        comparing.run_comparison(start, workers, as_json)


def extend(
    study_id: Annotated[int, o.identifier("The study.")],
    extension: Annotated[Json, o.FieldsOf("Extension")],
    scoring: o.Scoring,
    workers: Workers = None,
    as_json: o.AsJson = False,
) -> None:
    """Add seeds, trials or optimizers to a study, and take up what it left undone."""
    from optbench.cli import comparing

    resume = comparing.resuming(study_id, scoring)
    comparing.run_comparison(
        lambda client: resume(client).extend(wait=False, **extension), workers, as_json
    )


def studies(
    *,
    study_id: Annotated[int | None, o.identifier("Show this study's ranking so far.")] = None,
    wanted: Annotated[Json, o.FieldsOf("StudyFilter")],
    scoring: o.Scoring,
    format: o.TableFormat = "table",
    pairs: Annotated[bool, o.option("With --format csv, the pairs.", "--pairs")] = False,
    as_json: o.AsJson = False,
) -> None:
    """List studies, newest first, or show one."""
    from optbench.cli import terminal
    from optbench.cli.following import CommandConnection
    from optbench.cli.reports import rankings as report

    chosen, path = o.output_format(format, as_json), f"/studies/{study_id}"
    if study_id is None and chosen not in ("table", "json"):
        raise UsageError(f"--format {chosen} needs a study's id")
    with CommandConnection() as client:
        if study_id is None:
            found = client.get("/studies", **wanted)
            (report.show_studies if chosen == "table" else terminal.show_json)(found)
        elif chosen == "table":
            report.show_study(client.get(path, **scoring), client.get("/catalog"))
        elif chosen == "json":
            terminal.show_json(client.get(path, **scoring))
        else:
            table = "pairs" if pairs else "ranking"
            terminal.show_export(client.export(path, **scoring, format=chosen, table=table))


def report(
    *,
    study_id: Annotated[int, o.identifier("The study.")],
    output: Annotated[Path, o.option("The folder to write to.", "--output", "-o", metavar="DIR")],
    entries: Annotated[
        list[str] | None, o.name("One to draw; the best 8 by default. Repeatable.", "--entry")
    ] = None,
    measure: Annotated[
        list[str] | None, o.name("Also draw this measure, such as train_loss or lr. Repeatable.")
    ] = None,
    against: Annotated[
        Literal["epoch", "steps", "examples", "tokens"] | None,
        o.name("The curves' axis: epoch, steps, examples or tokens."),
    ] = None,
    scoring: o.Scoring,
    as_json: o.AsJson = False,
) -> None:
    """Write a study's tables, figures, data and study.yaml.

    It needs no running service, and never overwrites a file that you wrote or edited.
    """
    from optbench.cli import terminal
    from optbench.cli.comparing import open_client

    with open_client() as client:
        study = client.study(study_id, **scoring)
        files = study.report(output, entries=entries or (), measure=measure or (), against=against)
    if study.status != "succeeded":
        terminal.tell(
            f"Study {study.id}'s status is {study.status}: its report is partial.", "yellow"
        )
    if as_json:
        terminal.show_json({"id": study.id, "files": list(map(str, files))})
    else:
        terminal.say(f"Wrote {count(len(files), 'file')}. Begin with {files[0]}.")
