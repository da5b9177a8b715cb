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

    if resume is not None:
        if request or config or idempotency_key:
            raise UsageError("--resume takes only --workers, --json and the options that rank")
        start = comparing.resuming(resume, scoring)
    elif config or "optimizers" in request:
        if not config:
            check_dataset(request)
        start = comparing.submitting(request, config, idempotency_key, scoring)
    else:
        raise UsageError("name the optimizers, as in `optbench compare sgd adam --dataset mnist`")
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
