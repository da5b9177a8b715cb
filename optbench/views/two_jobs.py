"""Two jobs side by side: their figures, and the settings in which they differ."""

from statistics import fmean

from optbench.schema.job import flat
from optbench.schema.measures import EPOCH_METRICS, METRICS
from optbench.schema.names import distinct_names, traits
from optbench.schema.typed import literal
from optbench.views import names, numbers
from optbench.views.names import Defaults
from optbench.views.table import Column, Table, figures, texts
from optbench.views.wording import MISSING, Json

TIME = METRICS["seconds_per_epoch"]


def job_names(jobs: list[Json], defaults: Defaults) -> list[str]:
    specs = [job["spec"] for job in jobs]
    described = [(names.short_name(s), traits(s, defaults.get(s["optimizer"], {}))) for s in specs]
    told = (
        [name for name, _ in described]
        if described[0] == described[1]
        else distinct_names(described)
    )
    return [f"#{job['id']} {name}" for job, name in zip(jobs, told, strict=True)]


def figures_table(jobs: list[Json], epochs: list[list[Json]]) -> Table:
    """Show each job's last epoch, and the first's figure minus the second's."""
    lasts = [own[-1] if own else {} for own in epochs]
    times = [[each["seconds"] for each in own if each["seconds"] is not None] for own in epochs]
    metrics = *EPOCH_METRICS.values(), *numbers.users_metrics(lasts)
    values = {each: [numbers.measured(last, each.name) for last in lasts] for each in metrics}
    values[TIME] = [fmean(own) if own else None for own in times]
    rows = [["Epochs", *(str(len(own)) for own in epochs), ""]]
    for metric, (first, second) in values.items():
        if (first, second) != (None, None):
            gap = None if first is None or second is None else first - second
            difference = numbers.gap({"mean": gap, "low": None, "high": None}, metric)
            readings = (numbers.reading(value, metric) for value in (first, second))
            rows.append([numbers.title(metric), *readings, difference])
    return Table("Figures", [Column("At the end"), *figures(*_headings(jobs), "Difference")], rows)


def differences_table(jobs: list[Json]) -> Table:
    first, second = map(_settings, jobs)
    rows = [
        [name, *(literal(own[name]) if name in own else MISSING for own in (first, second))]
        for name in first | second
        if first.get(name) != second.get(name)
    ]
    return Table("What differs", texts("Setting", *_headings(jobs)), rows)


def _headings(jobs: list[Json]) -> list[str]:
    return [f"Job {job['id']}" for job in jobs]


def _settings(job: Json) -> Json:
    spec = flat(job["spec"])
    fields = {name: v for name, v in spec.items() if name not in ("hyperparameters", "label")}
    keywords = {
        f"{name} (keyword)" if name in fields else name: value
        for name, value in job["spec"]["hyperparameters"].items()
    }
    where = job["hardware"] or {}
    ran = {"hardware": where.get("name"), "threads": where.get("threads"), "launch": job["launch"]}
    code = names.code_versions(job["fingerprints"] or {}, short=True)
    return fields | keywords | (ran if where else {}) | (job["versions"] or {}) | code
