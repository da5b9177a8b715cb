"""A study's plan, its ranking and its pairs."""

from app.cli import terminal
from app.cli.reports.boards import show_ranked
from app.cli.reports.listing import STATUS_STYLES, mention_next_page
from app.cli.verdicts import study_verdict
from app.presentation import names, pairs
from app.presentation.ranking import ranked_table
from app.presentation.wording import Json, count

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
    show_ranked(ranked_table(study, names.defaults_in(catalog)))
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
    objective = study["objective"]
    shown = tested = [pair for pair in study["pairs"] if pair[objective]["low"] is not None]
    if not tested:
        return
    if len(tested) > MAX_PAIRS:
        shown = [pair for pair in tested if pair["first"] == tested[0]["first"]]
    rows = [pairs.pair_row(pair, objective) for pair in shown]
    terminal.say()
    terminal.show_table(pairs.HEADINGS, rows, numeric=(False, True, True))
    terminal.say()
    terminal.say(pairs.pairs_note(objective), "dim")
    if len(shown) < len(tested):
        terminal.say(f"These are the leader's pairs; --json has all {len(tested)}.", "dim")
