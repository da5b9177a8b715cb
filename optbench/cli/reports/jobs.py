"""Jobs, their epochs and their findings."""

from rich.console import Console

from optbench.cli import terminal
from optbench.cli.terminal import STATUS_STYLES, local_time, mention_next_page
from optbench.schema.measures import Objective
from optbench.schema.typed import assignments, literal
from optbench.views.listings import epochs_table, jobs_table, last_epoch
from optbench.views.progress import describe_start
from optbench.views.table import Table, texts
from optbench.views.wording import Json

CELL_WIDTH = 8  # as in 3.00e+30


class EpochLog:
    """A table of fixed widths, so that it can be printed a row at a time."""

    def __init__(self, job: Json, console: Console) -> None:
        self._console, self._total, self._is_empty = console, last_epoch(job), True
        terminal.say(describe_start(job), "bold", console)

    def add(self, epoch: Json, objective: Objective | None) -> None:
        table = epochs_table([epoch], objective)
        cells = dict(zip(table.headings, table.rows[0], strict=True))
        cells["Epoch"] += f"/{self._total}"
        if self._is_empty:
            terminal.say(_row({heading: heading for heading in cells}), "bold", self._console)
            self._is_empty = False
        terminal.say(_row(cells), console=self._console)


def _row(cells: dict[str, str]) -> str:
    return "  ".join(cell.rjust(max(len(heading), CELL_WIDTH)) for heading, cell in cells.items())


def show_submitted(job: Json) -> None:
    terminal.say(describe_start(job))
    if job["waiting"]:
        terminal.tell(f"Waiting: {job['waiting']}", "yellow")
    terminal.tell(f"It is {job['status']}. Follow it: optbench results {job['id']} --wait", "dim")


def show_epochs(job: Json, results: Json) -> None:
    log = EpochLog(job, terminal.out)
    for epoch in results["epochs"]:
        log.add(epoch, results["objective"])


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
    for note in results["notes"]:
        terminal.say(note, "dim")


def verdict_of(results: Json, healthy_style: str = "bold green") -> tuple[str, str]:
    """Say whether a run got worse, and give the style to print that in."""
    if results["regression"]:
        return "Regression found.", "bold red"
    if results["judged"]:
        return "No regression found.", healthy_style
    return "Too few epochs to judge.", "bold yellow"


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
    verdict, style = verdict_of(results, STATUS_STYLES.get(results["status"], "bold green"))
    terminal.say(f"Status: {results['status']}. {verdict}", style)


def show_job(job: Json, /) -> None:
    spec = dict(job["spec"])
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
