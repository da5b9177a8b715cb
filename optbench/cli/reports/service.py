"""The catalog and the workers."""

import json

from optbench.cli import terminal
from optbench.views import names
from optbench.views.wording import MISSING, Json, count

CHOICES = ("precisions", "implementations", "schedules", "augments", "devices", "rank_by")


def show_catalog(catalog: Json, /) -> None:
    for kind, columns in (
        ("optimizers", {"Optimizer": "name"}),
        ("models", {"Model": "name", "Task": "task"}),
        ("tasks", {"Task": "name", "Objective": "objective"}),
    ):
        fields = (*columns.values(), "description")
        rows = [[each[field] for field in fields] for each in catalog[kind]]
        terminal.show_table((*columns, "Description"), rows)
        terminal.say()
    terminal.show_table(
        ("Data set", "Examples", "Classes", "Training", "Test", "Default model"),
        [
            (
                each["name"],
                names.examples(each),
                *(f"{each[name]:,}" for name in ("classes", "train_size", "test_size")),
                each["default_model"],
            )
            for each in catalog["datasets"]
        ],
        numeric=(False, False, True, True, True),
    )
    terminal.say(names.TEXT_NOTE, "dim")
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
    terminal.show_table(("Hyperparameter", "Default", "A study searches"), rows)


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
        headings = ("Worker", "Device", "Threads", "Job", "State")
        terminal.show_table(headings, rows, numeric=(False, False, True, True))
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
