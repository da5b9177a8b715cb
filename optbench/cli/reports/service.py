"""The catalog and the workers."""

import json

from optbench.cli import terminal
from optbench.views import listings
from optbench.views.columns import columns_tables
from optbench.views.table import Column, Table, figures, texts
from optbench.views.wording import MISSING, Json, count

CHOICES = ("precisions", "implementations", "schedules", "augments", "devices", "rank_by")


def show_catalog(catalog: Json, /) -> None:
    optimizers = [[each["name"], each["description"]] for each in catalog["optimizers"]]
    for table in (
        Table("Optimizers", texts("Optimizer", "Description"), optimizers),
        listings.models_table(catalog),
        listings.tasks_table(catalog),
        listings.datasets_table(catalog),
        *columns_tables(catalog),
    ):
        terminal.show_table(table)
        for note in table.notes:
            terminal.say(note, "dim")
        terminal.say()
    for name in CHOICES:
        terminal.say(f"{name.replace('_', ' ').capitalize()}: {', '.join(catalog[name])}")
    for kind, errors in (("Plug-in", "plugin_errors"), ("Data set", "dataset_errors")):
        for name, error in catalog[errors].items():
            terminal.say(f"{kind} {name} cannot be used: {error}", "yellow")
    terminal.tell("For an optimizer's hyperparameters: optbench catalog NAME", "dim")


def show_optimizer(optimizer: Json) -> None:
    terminal.say(f"{optimizer['name']}: {optimizer['description']}", "bold")
    terminal.say(f"Implementations: {', '.join(optimizer['implementations'])}")
    terminal.say()
    ranges = {name: f"{low:g}..{high:g}" for name, (low, high) in optimizer["ranges"].items()}
    rows = [
        (name, json.dumps(default), ranges.get(name, ""))
        for name, default in optimizer["hyperparameters"].items()
    ]
    terminal.show_table(Table("", texts("Hyperparameter", "Default", "A study searches"), rows))


def show_workers(found: Json) -> None:
    rows = [
        (
            each["id"],
            each["device"],
            str(each["threads"]),
            _held(each["job_ids"]),
            each["state"] + (f": {each['problem']}" if each["problem"] else ""),
        )
        for each in found["workers"]
    ]
    if rows:
        columns = [*texts("Worker", "Device"), *figures("Threads", "Job"), Column("State")]
        terminal.show_table(Table("Workers", columns, rows))
        terminal.say()
        for each in found["workers"]:
            for kind, reason in each["eager"].items():
                terminal.say(f"{each['id']} runs {kind} eagerly: {reason}", "yellow")
            for need, reason in each["lacks"].items():
                terminal.say(f"{each['id']} lacks the {need}: {reason}", "yellow")
    else:
        terminal.say("No workers. Start one with `optbench worker`.")
    terminal.say(f"{count(found['queued_jobs'], 'job')} queued.")


def _held(job_ids: list[str]) -> str:
    return f"{job_ids[0]} +{len(job_ids) - 1}" if job_ids[1:] else next(iter(job_ids), MISSING)
