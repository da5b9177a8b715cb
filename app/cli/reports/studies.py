"""A study's plan, its ranking and its pairs."""

from app.cli import terminal
from app.cli.reports.boards import show_ranked
from app.cli.reports.listing import STATUS_STYLES, mention_next_page
from app.cli.verdicts import study_verdict
from app.exports import wording
from app.exports.ranked import ranked_table
from app.exports.wording import Json, count

MAX_PAIRS = 15


def describe_plan(study: Json) -> str:
    is_tuned = any(entry["ranges"] for entry in study["entries"])
    tuning = f"{count(study['trials'], 'tuning trial')}, then " if is_tuned else ""
    label = f" ({study['label']})" if study["label"] else ""
    return (
        f"Study {study['id']}{label}: {tuning}{count(study['seeds'], 'seed')} for each entry; "
        f"{count(study['progress']['total'], 'job')} on {study['device']}."
    )


def show_study(study: Json, catalog: Json) -> None:
    show_ranked(ranked_table(study, study["rank_by"], catalog))
    _show_pairs(study)
    if study["warnings"]:
        terminal.say()
    for warning in study["warnings"]:
        terminal.say(f"Warning: {warning}", "yellow")
    terminal.say()
    if study["status"] != "succeeded":
        progress = study["progress"]
        terminal.say(f"Status: {study['status']}, at {progress['ended']}/{progress['total']} jobs.")
    if study["waiting"]:
        terminal.say(f"Waiting: {study['waiting']}", "yellow")
    terminal.say(study_verdict(study), "bold")


def show_studies(page: Json) -> None:
    studies = page["studies"]
    if not studies:
        terminal.say("No studies found. Try `optbench compare sgd adam --dataset mnist-mini`.")
        return
    rows = [
        (
            study["id"],
            study["status"],
            study["dataset"],
            *(str(study[name]) for name in ("epochs", "trials", "seeds")),
            " ".join(study["optimizers"]) + (f" ({study['label']})" if study["label"] else ""),
        )
        for study in studies
    ]
    terminal.show_table(
        ("ID", "Status", "Data set", "Epochs", "Trials", "Seeds", "Optimizers"),
        rows,
        numeric=(True, False, False, True, True, True),
        styles=[STATUS_STYLES.get(study["status"], "") for study in studies],
    )
    mention_next_page(page)


def _show_pairs(study: Json) -> None:
    tested = [pair for pair in study["pairs"] if pair["val_accuracy"]["low"] is not None]
    if not tested:
        return
    pairs = tested
    if len(tested) > MAX_PAIRS:
        pairs = [pair for pair in tested if pair["first"] == tested[0]["first"]]
    rows = [
        (
            f"{pair['first']} vs {pair['second']}",
            _gap(pair, "val_accuracy"),
            _gap(pair, "test_accuracy"),
            _better(pair),
        )
        for pair in pairs
    ]
    terminal.say()
    terminal.show_table(
        ("Pair", "Validation gap", "Test gap", "More accurate"), rows, numeric=(False, True, True)
    )
    terminal.say()
    terminal.say(
        "Gaps are in points, seed by seed; the intervals hold for all pairs at once.", "dim"
    )
    if len(pairs) < len(tested):
        terminal.say(f"These are the leader's pairs; --json has all {len(tested)}.", "dim")


def _gap(pair: Json, measure: str) -> str:
    text = wording.interval(pair[measure], measure)
    return text if text.startswith("-") else f"+{text}"


def _better(pair: Json) -> str:
    if not pair["distinguishable"]:
        return "too close to call"
    return str(pair["first" if pair["val_accuracy"]["mean"] > 0 else "second"])
