"""Jobs, their epochs and their findings."""

from rich.console import Console

from optbench.cli import terminal
from optbench.cli.reports.listing import STATUS_STYLES, local_time, mention_next_page
from optbench.schema.measures import METRICS, Objective
from optbench.schema.names import choices
from optbench.schema.typed import assignments, literal
from optbench.views import names, numbers
from optbench.views.progress import describe_start
from optbench.views.wording import Json

CELL_WIDTH = 8  # as in 3.00e+30


class EpochLog:
    """A table of fixed widths, so that it can be printed a row at a time."""

    def __init__(self, job: Json, console: Console) -> None:
        self._console, self._total, self._is_empty = console, _last_epoch(job), True
        terminal.say(describe_start(job), "bold", console)

    def add(self, epoch: Json, objective: Objective | None) -> None:
        cells = {
            "Epoch": f"{epoch['epoch']}/{self._total}",
            "Seconds": numbers.number(epoch["seconds"], METRICS["seconds_per_epoch"]),
        }
        for metric in numbers.epoch_metrics(objective):
            cells[numbers.heading(metric)] = numbers.number(epoch[metric.name], metric)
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
        heading = f"{number}. " * numbered + f"{kind} {since}{blame}"
        terminal.say(heading, "bold red" if is_ours and results["regression"] else "bold yellow")
        terminal.say(finding["message"])
        terminal.say()
    for note in results["notes"]:
        terminal.say(note, "dim")


def verdict_of(results: Json, healthy_style: str = "bold green") -> tuple[str, str]:
    """A sentence and its style."""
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
        "epochs done": f"{job['epochs_done']} of {_last_epoch(job)}",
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
    terminal.show_table(("Job", job["id"]), rows)


def show_jobs(page: Json) -> None:
    jobs = page["jobs"]
    if not jobs:
        terminal.say("No jobs found. Queue one with `optbench submit adam --dataset mnist-mini`.")
        return
    rows = [
        (
            job["id"],
            job["status"],
            names.short_name(job["spec"]),
            job["spec"]["dataset"],
            job["spec"]["model"],
            f"{job['epochs_done']}/{_last_epoch(job)}",
            _remarks(job),
        )
        for job in jobs
    ]
    terminal.show_table(
        ("ID", "Status", "Optimizer", "Data set", "Model", "Epochs", "Notes"),
        rows,
        numeric=(True, False, False, False, False, True),
        styles=[STATUS_STYLES.get(job["status"], "") for job in jobs],
    )
    for reason in dict.fromkeys(job["waiting"] for job in jobs if job["waiting"]):
        terminal.tell(f"Waiting: {reason}", "yellow")
    mention_next_page(page)


def _status(job: Json) -> str:
    return f"{job['status']} ({job['stage']})" if job["stage"] else str(job["status"])


def _last_epoch(job: Json) -> int:
    return int(job["stop_after"] or job["spec"]["epochs"])


def _remarks(job: Json) -> str:
    study = job["study_id"] and f"study {job['study_id']}"
    spec = job["spec"]
    unusual = assignments(choices(spec))
    return ", ".join(filter(None, [unusual, *job["finding_kinds"], study, spec["label"]]))
