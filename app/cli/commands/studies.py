"""Running studies and listing them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli import options as o
from app.cli.exits import UsageError
from app.cli.requests import contenders, searched_ranges, study_request

if TYPE_CHECKING:
    from optbench.fields import Extension

# The rest define a study, and so cannot change when it resumes.
RESUME_OPTIONS = ("resume", "rank_by", "target", "workers", "as_json")
Workers = Annotated[int | None, o.number("Workers, if it starts a service.", min=1)]
Ranges = Annotated[
    list[str] | None,
    o.option(
        "Search lr=1e-4..0.1, momentum=0.5..0.99@log1m or 'nesterov=true|false'. Add @open to let "
        "the search leave a range. Repeatable.",
        "--range",
        metavar="NAME=RANGE",
    ),
]


def compare(
    context: typer.Context,
    optimizers: Annotated[
        list[str] | None,
        o.identifier("Names, or with settings: sgd:momentum=0.9:lr=0.01..1", "OPTIMIZER"),
    ] = None,
    config: Annotated[
        Path | None,
        o.option("A YAML or JSON file of a study's fields; options override it.", metavar="FILE"),
    ] = None,
    dataset: o.Dataset = None,
    model: o.Model = None,
    trials: Annotated[int | None, o.number("Tuning runs in a search; 8 by default, or 0.")] = None,
    spread: Annotated[
        int | None, o.number("Trials in a search's first round; half of them by default.")
    ] = None,
    seeds: Annotated[int | None, o.number("Fresh seeds for each entry; 5 by default.")] = None,
    tuning: Annotated[
        str | None, o.name("each-seed (default), or once: quicker, but compares only settings.")
    ] = None,
    objective: Annotated[
        str | None, o.name("What to tune for: val_accuracy, val_loss or train_loss.")
    ] = None,
    problems: Annotated[
        list[str] | None,
        o.option(
            "One problem of a suite, as in mnist:model=2c2d or batch_size=32. Repeatable.",
            "--problem",
            metavar="FIELDS",
        ),
    ] = None,
    reuse: Annotated[
        bool | None,
        o.option("Take finished runs of the same work; the default.", "--reuse/--no-reuse"),
    ] = None,
    halving: Annotated[bool | None, o.option("Drop poor trials early.", "--halving")] = None,
    ranges: Ranges = None,
    lr: o.Rate = None,
    assignments: o.Assignments = None,
    precisions: Annotated[
        list[str] | None, o.name(f"Any of {o.PRECISIONS}.", "--precision", "--precisions")
    ] = None,
    implementation: o.Implementation = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    steps_per_epoch: o.StepsPerEpoch = None,
    seed: o.Seed = None,
    schedule: o.Schedule = None,
    warmup_epochs: o.WarmupEpochs = None,
    l2: o.L2 = None,
    decay_biases: o.DecayBiases = None,
    augment: o.Augment = None,
    label_smoothing: o.LabelSmoothing = None,
    validation_size: o.ValidationSize = None,
    train_size: o.TrainSize = None,
    keep_weights: o.KeepWeights = None,
    device: o.Device = None,
    priority: o.Priority = None,
    label: o.Label = None,
    idempotency_key: o.IdempotencyKey = None,
    rank_by: o.RankBy = None,
    target: o.Target = None,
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
    from app.cli import comparing

    defining = {k: v for k, v in context.params.items() if k not in RESUME_OPTIONS}
    if resume is not None and any(v not in (None, (), []) for v in defining.values()):
        raise UsageError("--resume takes only --rank-by, --target, --workers and --json")
    if resume is not None:
        start = comparing.resuming(resume, rank_by, target)
    elif optimizers or config:
        given = study_request(context.params)
        start = comparing.submitting(given, config, idempotency_key, rank_by, target)
    else:
        raise UsageError("name the optimizers, as in `optbench compare sgd adam --dataset mnist`")
    comparing.run_comparison(start, workers, as_json)


def extend(
    study_id: Annotated[int, o.identifier("The study.")],
    optimizers: Annotated[
        list[str] | None, o.identifier("More of them, as for `compare`.", "OPTIMIZER")
    ] = None,
    seeds: Annotated[int | None, o.number("The new total.")] = None,
    trials: Annotated[int | None, o.number("The new total for each search.")] = None,
    retune: Annotated[
        list[str] | None,
        o.option(
            "Search this entry afresh: with open ranges, a rate that is not fixed, and any "
            "--range. Repeatable.",
            metavar="ENTRY",
        ),
    ] = None,
    ranges: Ranges = None,
    rank_by: o.RankBy = None,
    target: o.Target = None,
    workers: Workers = None,
    as_json: o.AsJson = False,
) -> None:
    """Add seeds, trials or optimizers to a study, and take up what it left undone."""
    from app.cli import comparing

    more, resume = contenders(optimizers or ()), comparing.resuming(study_id, rank_by, target)
    fields: Extension = {"seeds": seeds, "trials": trials, "retune": retune or []}
    fields["ranges"] = searched_ranges(ranges or ())
    comparing.run_comparison(
        lambda client: resume(client).extend(more, wait=False, **fields), workers, as_json
    )


def studies(
    study_id: Annotated[int | None, o.identifier("Show this study's ranking so far.")] = None,
    status: Annotated[str | None, o.name("running, succeeded, failed or cancelled.")] = None,
    label_contains: o.LabelPart = None,
    limit: o.Limit = None,
    offset: o.Offset = None,
    rank_by: o.RankBy = None,
    target: o.Target = None,
    hardware: o.Hardware = None,
    format: o.TableFormat = "table",
    pairs: Annotated[bool, o.option("With --format csv, the pairs.", "--pairs")] = False,
    as_json: o.AsJson = False,
) -> None:
    """List studies, newest first, or show one."""
    from app.cli import terminal
    from app.cli.client import Client
    from app.cli.reports import studies as report

    chosen = o.output_format(format, as_json)
    if study_id is None and chosen not in ("table", "json"):
        raise UsageError(f"--format {chosen} needs a study's id")
    path = f"/studies/{study_id}"
    scoring = {"rank_by": rank_by, "target": target, "hardware": hardware}
    with Client() as client:
        if study_id is None:
            found = client.get(
                "/studies", status=status, label_contains=label_contains, limit=limit, offset=offset
            )
            (report.show_studies if chosen == "table" else terminal.show_json)(found)
        elif chosen == "table":
            report.show_study(client.get(path, **scoring), client.get("/catalog"))
        elif chosen == "json":
            terminal.show_json(client.get(path, **scoring))
        else:
            table = "pairs" if pairs else "ranking"
            terminal.show_export(client.export(path, **scoring, format=chosen, table=table))
