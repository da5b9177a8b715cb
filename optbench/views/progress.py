"""How far a job or a study has come."""

from typing import NamedTuple

from optbench.views import names
from optbench.views.study import budget, count_done, time_left
from optbench.views.wording import Json, count

MAX_BARS = 16
STAGES = {"tuning": "tuning", "seeds": "fresh seeds", "ended": "done"}


class Bar(NamedTuple):
    name: str
    ended: int
    total: int
    unit: str
    remark: str


def describe_start(work: Json) -> str:
    if spec := work.get("spec"):
        return f"Job {work['id']}{_label(spec)}: {names.variant(spec)}, {names.problem(spec)}"
    problems = f", on {count(len(work['problems']), 'problem')}" if work["problems"] else ""
    jobs = count(work["progress"]["total"], "job")
    return (
        f"Study {work['id']}{_label(work)}: {budget(work)}{problems}; {jobs} on {work['device']}."
    )


def bars_of(work: Json) -> list[Bar]:
    """List the progress bars, of which the last is of the whole."""
    if spec := work.get("spec"):
        total, stage = work["stop_after"] or spec["epochs"], work["stage"] or work["status"]
        return [Bar("epochs", work["epochs_done"], total, "epochs", stage)]
    entries = work["entries"] if len(work["entries"]) <= MAX_BARS else []
    parts = [(entry["name"], entry["progress"], _stage(entry)) for entry in entries]
    parts.append(("all jobs", work["progress"], time_left(work)))
    return [Bar(name, count_done(own), own["total"], "jobs", text) for name, own, text in parts]


def _stage(entry: Json) -> str:
    is_cut_short = entry["stage"] == "ended" and entry["progress"]["by_status"].get("cancelled")
    return "cancelled" if is_cut_short else STAGES[entry["stage"]]


def failure_of(work: Json) -> str | None:
    if work["status"] == "cancelled":
        return "It was cancelled."
    if work["status"] != "failed":
        return None
    reason = work.get("error") or next(iter(work.get("warnings", ())), "no job finished")
    return f"It failed: {reason}"


def _label(fields: Json) -> str:
    return f" ({fields['label']})" if fields["label"] else ""
