"""Jobs, their epochs and their findings."""

import math
from collections.abc import Sequence

from rich.console import Console

from optbench.cli import terminal
from optbench.cli.terminal import STATUS_STYLES, local_time, mention_next_page
from optbench.schema.job import flat
from optbench.schema.measures import Objective
from optbench.schema.typed import assignments, literal
from optbench.views import verdict
from optbench.views.listings import epochs_table, jobs_table, last_epoch
from optbench.views.progress import describe_start
from optbench.views.table import Table, texts
from optbench.views.wording import Json

CELL_WIDTH = 8  # as in 3.00e+30
COLOURS = {"good": "green", "warn": "yellow", "bad": "red"}


class EpochLog:
    """A table of fixed widths, so that it can be printed a row at a time.

    The columns that a terminal has no room for come in further tables, at `close`.
    """

    def __init__(self, total: int, console: Console) -> None:
        self._console, self._total = console, total
        self._headings: list[tuple[int, str]] = []
        self._epochs: list[Json] = []
        self._objective: Objective | None = None
        self._seen: Json = {"logged": {}}  # every value so far, so that no column goes away

    def add(self, epoch: Json, objective: Objective | None) -> None:
        self._epochs.append(epoch)
        self._objective = objective
        logged = self._seen["logged"] | epoch.get("logged", {})
        self._seen |= {n: value for n, value in epoch.items() if value is not None}
        self._seen["logged"] = logged
        self._print([epoch], 0)

    def close(self) -> None:
        for part in range(1, len(self._parts(self._table([])))):
            terminal.say(console=self._console)
            self._print(self._epochs, part)

    def _table(self, epochs: list[Json]) -> Table:
        return epochs_table(epochs, self._objective, [self._seen])

    def _parts(self, table: Table) -> list[list[int]]:
        """Split the columns' places among tables that fit. Each begins with the epoch."""
        room = self._console.width if self._console.is_terminal else math.inf
        parts = [[0]]
        for place in range(1, len(table.columns)):
            if len(_row(table, table.headings, [*parts[-1], place])) > room and parts[-1][1:]:
                parts.append([0])
            parts[-1].append(place)
        return parts

    def _print(self, epochs: list[Json], part: int) -> None:
        table = self._table(epochs)
        places = self._parts(table)[part]
        if (headings := [(n, table.headings[n]) for n in places]) != self._headings:
            terminal.say(_row(table, table.headings, places), "bold", self._console)
            self._headings = headings
        for epoch, *cells in table.rows:
            row = _row(table, [f"{epoch}/{self._total}", *cells], places)
            terminal.say(row, console=self._console)


def _row(table: Table, cells: Sequence[str], places: list[int]) -> str:
    widths = [max(len(heading), CELL_WIDTH) for heading in table.headings]
    return "  ".join(cells[place].rjust(widths[place]) for place in places)


def start_epochs(job: Json, console: Console) -> EpochLog:
    terminal.say(describe_start(job), "bold", console)
    return EpochLog(last_epoch(job), console)


def show_submitted(job: Json) -> None:
    terminal.say(describe_start(job))
    if job["waiting"]:
        terminal.tell(f"Waiting: {job['waiting']}", "yellow")
    terminal.tell(f"It is {job['status']}. Follow it: optbench results {job['id']} --wait", "dim")


def show_epochs(job: Json, results: Json) -> None:
    log = start_epochs(job, terminal.out)
    for epoch in results["epochs"]:
        log.add(epoch, results["objective"])
    log.close()


def show_findings(results: Json, *, numbered: bool = False) -> None:
    terminal.say()
    for number, finding in enumerate(results["findings"], 1):
        is_ours = finding["blame"] == "run"
        kind = finding["kind"].replace("_", " ").capitalize()
        blame = "" if is_ours else ", caused by the machine"
        since = f"from {results.get('unit', 'epoch')} {finding['first_epoch']}"
        heading = (f"{number}. " if numbered else "") + f"{kind} {since}{blame}"
        terminal.say(heading, "bold red" if is_ours and results["regression"] else "bold yellow")
        terminal.say(finding["message"])
        terminal.say()
    for note in verdict.other_notes(results):
        terminal.say(note, "dim")
    for aspect, answer in verdict.answers(results).items():
        terminal.say(f"{aspect.capitalize()}: {answer.text}", COLOURS[answer.tone])


def verdict_of(results: Json, healthy_style: str = "bold green") -> tuple[str, str]:
    """Say whether a run got worse, and give the style to print that in."""
    text, tone = verdict.verdict(results)
    style = healthy_style if tone == "good" else f"bold {COLOURS[tone]}"
    return text.capitalize() + ("." if tone == "warn" else " found."), style


def show_outcome(job: Json, results: Json) -> None:
    show_findings(results)
    if results["emulated"]:
        terminal.say("16-bit arithmetic was emulated, so the times say nothing about it.", "dim")
    if job["spec"]["keep_weights"] and job["status"] == "succeeded":
        terminal.say(f"Its weights are at GET /jobs/{job['id']}/weights.", "dim")
    if job["waiting"]:
        terminal.say(f"Waiting: {job['waiting']}", "yellow")
    for line in (job["error"] or "").splitlines():
        terminal.say(f"  {line}", "red")
    if job["error"]:
        terminal.say(f"For its output and any traceback: optbench log {job['id']}", "dim")
    if job["spec"].get("trace_every"):
        terminal.say(f"For its steps: optbench trace {job['id']}", "dim")
    summary, style = verdict_of(results, STATUS_STYLES.get(results["status"], "bold green"))
    terminal.say(f"Status: {results['status']}. {summary}", style)


def show_job(job: Json, /) -> None:
    spec = flat(job["spec"])
    facts = {
        "status": _status(job),
        "waiting": job["waiting"],
        "error": job["error"],
        "findings": ", ".join(job["finding_kinds"]),
        "epochs done": f"{job['epochs_done']} of {last_epoch(job)}",
        "attempt": job["attempt"],
        "study": job["study_id"],
        "task": job["task"],
        "hyperparameters": assignments(spec.pop("hyperparameters")),
        **{name.replace("_", " "): value for name, value in spec.items()},
        "hardware": assignments(job["hardware"] or {}),
        "launch": job["launch"] or "",
        "versions": assignments(job["versions"] or {}),
        "worker": job["worker_id"],
    }
    for moment in ("created", "started", "finished"):
        facts[moment] = job[f"{moment}_at"] and local_time(job[f"{moment}_at"])
    rows = [(name, literal(value)) for name, value in facts.items() if value not in (None, "")]
    terminal.show_table(Table("", texts("Job", job["id"]), rows))


def show_jobs(page: Json) -> None:
    jobs = page["jobs"]
    if not jobs:
        terminal.say("No jobs found. Queue one with `optbench submit adam --dataset mnist-mini`.")
        return
    styles = [STATUS_STYLES.get(job["status"], "") for job in jobs]
    terminal.show_table(jobs_table(jobs), styles)
    for reason in dict.fromkeys(job["waiting"] for job in jobs if job["waiting"]):
        terminal.tell(f"Waiting: {reason}", "yellow")
    mention_next_page(page)


def _status(job: Json) -> str:
    return f"{job['status']} ({job['stage']})" if job["stage"] else str(job["status"])
