"""Jobs, studies, trials, epochs and findings as tables."""

from collections.abc import Sequence

from optbench.schema.measures import METRICS, Objective
from optbench.schema.typed import assignments
from optbench.views import names, numbers
from optbench.views.table import Table
from optbench.views.wording import Json, count, sentence, words

MAX_ROWS = 60


def jobs_table(jobs: Sequence[Json]) -> Table:
    rows = [
        [
            job["id"],
            job["status"],
            names.variant(job["spec"]),
            f"{job['spec']['model']} on {job['spec']['dataset']}",
            f"{job['epochs_done']}/{job['stop_after'] or job['spec']['epochs']}",
            job["spec"]["label"] or "",
        ]
        for job in jobs
    ]
    notes = [f"Job {j['id']}: {why}" for j in jobs[:5] if (why := j["error"] or j["waiting"])]
    headings = ["ID", "Status", "Optimizer", "Problem", "Epochs", "Label"]
    return _table(count(len(jobs), "job"), headings, ["ID", "Epochs"], rows, notes)


def studies_table(studies: Sequence[Json], *, whole: bool = False) -> Table:
    rows = [
        [
            *(
                str(study[name])
                for name in ("id", "status", "dataset", "epochs", "trials", "seeds")
            ),
            " ".join(study["optimizers"]) + (f" ({study['label']})" if study["label"] else ""),
        ]
        for study in studies
    ]
    headings = ["ID", "Status", "Data set", "Epochs", "Trials", "Seeds", "Optimizers"]
    title = count(len(studies), "study", "studies")
    table = _table(title, headings, ["ID", "Epochs", "Trials", "Seeds"], rows, [])
    return table._replace(rows=rows) if whole else table


def trials_table(trials: Sequence[Json]) -> Table:
    scored = [m for m in METRICS.values() if any(t.get(m.name) is not None for t in trials)]
    rows = [
        [
            trial["job_id"],
            trial["entry"],
            "winner" if trial["winner"] else trial["status"],
            *(numbers.number(trial[metric.name], metric) for metric in scored),
            assignments(trial["values"]),
        ]
        for trial in trials
    ]
    scores = list(map(numbers.heading, scored))
    headings = ["Job", "Entry", "Status", *scores, "Values"]
    return _table(count(len(trials), "trial"), headings, ["Job", *scores], rows, [])


def epochs_table(epochs: Sequence[Json], objective: Objective | None) -> Table:
    metrics = numbers.epoch_metrics(objective)
    rows = [
        [
            str(epoch["epoch"]),
            numbers.number(epoch["seconds"], METRICS["seconds_per_epoch"]),
            *(numbers.number(epoch[metric.name], metric) for metric in metrics),
        ]
        for epoch in epochs
    ]
    headings = ["Epoch", "Seconds", *map(numbers.heading, metrics)]
    return _table(count(len(epochs), "epoch"), headings, headings, rows, [])


def findings_table(findings: Sequence[Json], diagnosis: Json) -> Table:
    rows = [
        [sentence(words(each["kind"])), str(each["first_epoch"]), each["blame"], each["message"]]
        for each in findings
    ]
    headings = ["Finding", "From epoch", "Blame", "Message"]
    title = count(len(findings), "finding") if diagnosis["judged"] else "Too few epochs to judge"
    return _table(title, headings, ["From epoch"], rows, diagnosis["notes"])


def _table(
    title: str, headings: list[str], numeric: list[str], rows: list[list[str]], notes: list[str]
) -> Table:
    """A long one keeps its first and last rows."""
    if len(rows) > MAX_ROWS:
        rows = [*rows[: MAX_ROWS // 2], ["..."] * len(headings), *rows[-MAX_ROWS // 2 :]]
    return Table(title, headings, [heading in numeric for heading in headings], rows, notes)
