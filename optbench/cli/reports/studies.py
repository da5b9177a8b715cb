"""A study's ranking and its pairs."""

from optbench.cli import terminal
from optbench.cli.reports.boards import show_titled
from optbench.cli.reports.listing import STATUS_STYLES, mention_next_page
from optbench.views import names
from optbench.views.listings import studies_table
from optbench.views.study import MAX_PRINTED_PAIRS, count_done, study_tables, time_left
from optbench.views.wording import Json, count


def show_study(study: Json, catalog: Json) -> None:
    for index, table in enumerate(
        study_tables(study, names.defaults_in(catalog), most_pairs=MAX_PRINTED_PAIRS)
    ):
        if index:
            terminal.say()
        show_titled(table)
    if study["warnings"]:
        terminal.say()
    for warning in study["warnings"]:
        terminal.say(f"Warning: {warning}", "yellow")
    terminal.say()
    progress = study["progress"]
    if study["status"] != "succeeded":
        jobs = f"at {count_done(progress)}/{progress['total']} jobs"
        state = ", ".join(filter(None, [study["status"], jobs, time_left(study)]))
        terminal.say(f"Status: {state}.")
    if progress["reused"]:
        terminal.say(f"{count(progress['reused'], 'job')} took the results of earlier runs.", "dim")
    if study["waiting"]:
        terminal.say(f"Waiting: {study['waiting']}", "yellow")
    terminal.say(study["verdict"], "bold")


def show_studies(page: Json) -> None:
    studies = page["studies"]
    if not studies:
        terminal.say("No studies found. Try `optbench compare sgd adam --dataset mnist-mini`.")
        return
    table = studies_table(studies, whole=True)
    styles = [STATUS_STYLES.get(study["status"], "") for study in studies]
    terminal.show_table(table.headings, table.rows, numeric=table.numeric, styles=styles)
    mention_next_page(page)
