"""Jobs, studies, trials, epochs, findings and the catalog as tables."""

from collections.abc import Sequence

from optbench.schema.measures import METRICS, SCORED, Objective, can_rank
from optbench.schema.names import choices
from optbench.schema.typed import assignments
from optbench.views import names, numbers, verdict
from optbench.views.table import Column, Table, figures, texts
from optbench.views.wording import Json, count, sentence, words

MAX_EXPLAINED_JOBS = 5


def last_epoch(job: Json) -> int:
    return int(job["stop_after"] or job["spec"]["epochs"])


def jobs_table(jobs: Sequence[Json]) -> Table:
    rows = [
        [
            job["id"],
            job["status"],
            names.short_name(job["spec"]),
            job["spec"]["dataset"],
            job["spec"]["model"],
            f"{job['epochs_done']}/{last_epoch(job)}",
            _remarks(job),
        ]
        for job in jobs
    ]
    what = texts("Status", "Optimizer", "Data set", "Model")
    notes = [
        f"Job {job['id']}: {reason}"
        for job in jobs[:MAX_EXPLAINED_JOBS]
        if (reason := job["error"] or job["waiting"])
    ]
    columns = [*figures("ID"), *what, *figures("Epochs"), Column("Notes")]
    return Table(count(len(jobs), "job"), columns, rows, notes)


def _remarks(job: Json) -> str:
    study, spec = job["study_id"] and f"study {job['study_id']}", job["spec"]
    remarks = [assignments(choices(spec)), *job["finding_kinds"], study, spec["label"]]
    return ", ".join(filter(None, remarks))


def studies_table(studies: Sequence[Json]) -> Table:
    fields = ("id", "status", "dataset", "epochs", "trials", "seeds")
    rows = [
        [
            *(str(study[name]) for name in fields),
            " ".join(study["optimizers"]) + (f" ({study['label']})" if study["label"] else ""),
        ]
        for study in studies
    ]
    budget = figures("Epochs", "Trials", "Seeds")
    columns = [*figures("ID"), *texts("Status", "Data set"), *budget, Column("Optimizers")]
    return Table(count(len(studies), "study", "studies"), columns, rows)


def trials_table(trials: Sequence[Json]) -> Table:
    scored = [m for m in METRICS.values() if any(t.get(m.name) is not None for t in trials)]
    scored += numbers.own_scores(trials)
    rows = [
        [
            trial["job_id"],
            trial["entry"],
            "winner" if trial["winner"] else trial["status"],
            *(numbers.number(trial.get(metric.name), metric) for metric in scored),
            assignments(trial["values"]),
        ]
        for trial in trials
    ]
    scores = figures(*map(numbers.heading, scored))
    columns = [*figures("Job"), *texts("Entry", "Status"), *scores, Column("Values")]
    return Table(count(len(trials), "trial"), columns, rows)


def epochs_table(
    epochs: Sequence[Json], objective: Objective | None, others: Sequence[Json] = ()
) -> Table:
    """List the epochs. A column that is no score needs a value in them, or in the `others`."""
    known = [*others, *epochs]
    # A `Problem` may have no test set.
    expected = list(filter(can_rank, SCORED)) if any(e.get("val_loss") for e in known) else SCORED
    metrics = [
        metric
        for metric in numbers.epoch_metrics(objective)
        if metric.name in expected or any(epoch.get(metric.name) is not None for epoch in known)
    ]
    metrics += numbers.users_metrics(known)
    rows = [
        [
            str(epoch["epoch"]),
            numbers.number(epoch["seconds"], METRICS["seconds_per_epoch"]),
            *(numbers.number(numbers.measured(epoch, metric.name), metric) for metric in metrics),
        ]
        for epoch in epochs
    ]
    columns = figures("Epoch", "Seconds", *map(numbers.heading, metrics))
    return Table(count(len(epochs), "epoch"), columns, rows)


def findings_table(findings: Sequence[Json], diagnosis: Json) -> Table:
    rows = [
        [sentence(words(each["kind"])), str(each["first_epoch"]), each["blame"], each["message"]]
        for each in findings
    ]
    columns = [Column("Finding"), *figures("From epoch"), *texts("Blame", "Message")]
    title = f"{count(len(findings), 'finding')}: {verdict.verdict(diagnosis).text}"
    answers = verdict.answers(diagnosis).items()
    notes = [f"{sentence(aspect)}: {answer.text}" for aspect, answer in answers]
    return Table(title, columns, rows, notes + verdict.other_notes(diagnosis))


def models_table(catalog: Json) -> Table:
    rows = [
        [each["name"], each["task"], each["description"], assignments(each["options"])]
        for each in catalog["models"]
    ]
    return Table(
        "Models", [Column("Model", "name"), *texts("Task", "Description", "Options")], rows
    )


def tasks_table(catalog: Json, *, in_words: bool = False) -> Table:
    """List the tasks. `in_words` spells out each objective, whose name a command would take."""
    rows = []
    for task in catalog["tasks"]:
        objective = METRICS[task["objective"]]
        shown = objective.label if in_words else objective.name
        rows.append([task["name"], shown, task["description"]])
    return Table("Tasks", [Column("Task", "name"), *texts("Objective", "Description")], rows)


def datasets_table(catalog: Json) -> Table:
    rows = [
        [
            each["name"],
            names.examples(each),
            *(f"{each[name]:,}" for name in ("classes", "train_size", "test_size")),
            each["default_model"],
        ]
        for each in catalog["datasets"]
    ]
    sizes = figures("Classes", "Training", "Test")
    columns = [Column("Data set", "name"), Column("Examples"), *sizes, Column("Default model")]
    return Table("Data sets", columns, rows, [names.TEXT_NOTE])
