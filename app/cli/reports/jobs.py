"""Jobs, their epochs and their findings."""

from rich.console import Console

from app.cli import terminal
from app.cli.reports.listing import STATUS_STYLES, local_time, mention_next_page
from app.exports import wording
from app.exports.wording import Json, figure, percent

EPOCH_ROW = "{:>7}  {:>8}  {:>10}  {:>10}  {:>12}  {:>7}"
EPOCH_HEADINGS = ("Epoch", "Seconds", "Train loss", "Val. loss", "Validation %", "Test %")


class EpochLog:
    """A table of fixed widths, so that it can be printed a row at a time."""

    def __init__(self, job: Json, console: Console) -> None:
        self._console, self._total, self._is_empty = console, _last_epoch(job), True
        terminal.say(_title(job), "bold", console)

    def add(self, epoch: Json) -> None:
        if self._is_empty:
            terminal.say(EPOCH_ROW.format(*EPOCH_HEADINGS), "bold", self._console)
            self._is_empty = False
        row = EPOCH_ROW.format(
            f"{epoch['epoch']}/{self._total}",
            *(figure(epoch[name]) for name in ("seconds", "train_loss", "val_loss")),
            *(percent(epoch[name]) for name in ("val_accuracy", "test_accuracy")),
        )
        terminal.say(row, console=self._console)


def show_submitted(job: Json) -> None:
    terminal.say(_title(job))
    if job["waiting"]:
        terminal.tell(f"Waiting: {job['waiting']}", "yellow")
    terminal.tell(f"It is {job['status']}. Follow it: optbench results {job['id']} --wait", "dim")


def show_epochs(job: Json, epochs: list[Json]) -> None:
    log = EpochLog(job, terminal.out)
    for epoch in epochs:
        log.add(epoch)


def show_outcome(job: Json, results: Json) -> None:
    terminal.say()
    for finding in results["findings"]:
        is_ours = finding["blame"] == "run"
        kind = finding["kind"].replace("_", " ").capitalize()
        blame = "" if is_ours else ", caused by the machine"
        heading = f"{kind} from epoch {finding['first_epoch']}{blame}"
        terminal.say(heading, "bold red" if is_ours and results["regression"] else "bold yellow")
        terminal.say(finding["message"])
        terminal.say()
    for note in results["notes"]:
        terminal.say(note, "dim")
    if results["emulated"]:
        terminal.say("16-bit arithmetic was emulated, so the times say nothing about it.", "dim")
    if job["waiting"]:
        terminal.say(f"Waiting: {job['waiting']}", "yellow")
    for line in (job["error"] or "").splitlines():
        terminal.say(f"  {line}", "red")
    if results["regression"]:
        verdict, style = "Regression found.", "bold red"
    elif results["judged"]:
        verdict, style = "No regression found.", STATUS_STYLES.get(results["status"], "bold green")
    else:
        verdict, style = "Too few epochs to judge.", "bold yellow"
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
        "hyperparameters": wording.assignments(spec.pop("hyperparameters")),
        **{name.replace("_", " "): value for name, value in spec.items()},
        "hardware": wording.assignments(job["hardware"] or {}),
        "launch": job["launch"] or "",
        "versions": wording.assignments(job["versions"] or {}),
        "worker": job["worker_id"],
    }
    for moment in ("created", "started", "finished"):
        facts[moment] = job[f"{moment}_at"] and local_time(job[f"{moment}_at"])
    rows = [(name, str(value)) for name, value in facts.items() if value not in (None, "")]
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
            wording.short_name(job["spec"]),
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


def _title(job: Json) -> str:
    spec = job["spec"]
    label = f" ({spec['label']})" if spec["label"] else ""
    return f"Job {job['id']}{label}: {wording.variant(spec)}, {wording.problem(spec)}"


def _status(job: Json) -> str:
    return f"{job['status']} ({job['stage']})" if job["stage"] else str(job["status"])


def _last_epoch(job: Json) -> int:
    return int(job["stop_after"] or job["spec"]["epochs"])


def _remarks(job: Json) -> str:
    study = job["study_id"] and f"study {job['study_id']}"
    spec = job["spec"]
    implementation = spec["implementation"] if wording.is_torchs(spec) else None
    return ", ".join(filter(None, [implementation, *job["finding_kinds"], study, spec["label"]]))
