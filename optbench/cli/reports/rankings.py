"""Studies and the leaderboard, as they read in a terminal."""

from optbench.cli import terminal
from optbench.cli.terminal import STATUS_STYLES, mention_next_page
from optbench.views import names
from optbench.views.building import IN_THE_LOOP, lines_from_study
from optbench.views.listings import studies_table
from optbench.views.ranking import NO_BOARDS, board_tables, profile_note
from optbench.views.study import count_done, study_tables, time_left
from optbench.views.table import Column, Table, figures
from optbench.views.wording import Json, count


def show_titled(table: Table) -> None:
    is_ranking = table.columns[0].kind == "rank"
    terminal.say(f"Leaderboard: {table.title}" if is_ranking else table.title, "bold")
    terminal.say()
    styles = ["green" if is_ranking and row[0] in ("1", "1=") else "" for row in table.rows]
    terminal.show_table(table, styles)
    terminal.say()
    for note in table.notes:
        terminal.say(note, "dim")


def show_leaderboard(leaderboard: Json, catalog: Json) -> None:
    if not leaderboard["boards"]:
        terminal.say(f"{NO_BOARDS} Try `optbench compare sgd adam --dataset mnist-mini`.")
    for index, table in enumerate(board_tables(leaderboard, catalog, narrow=True)):
        if index:
            terminal.say()
        show_titled(table)
        if rest := leaderboard["boards"][index]["next_entry_offset"]:
            terminal.tell(f"For the next entries, add --entry-offset {rest}.", "dim")
    if len(leaderboard["boards"]) > 1 and leaderboard["profile"]:
        terminal.say()
        rows = [[names.variant(each), f"{each['score']:.2f}"] for each in leaderboard["profile"]]
        title = "AlgoPerf's score: 1 if always first to the target"
        notes = [profile_note(leaderboard)]
        show_titled(Table(title, [Column("Optimizer"), *figures("Score")], rows, notes))
    mention_next_page(leaderboard)


def show_study(study: Json, catalog: Json) -> None:
    for index, table in enumerate(study_tables(study, names.defaults_in(catalog), narrow=True)):
        if index:
            terminal.say()
        show_titled(table)
    if study["status"] == "succeeded" and (
        lines := lines_from_study(study, len(study["problems"]) - 1)
    ):
        terminal.say()
        terminal.say(f"These lines put the first entry in your own loop. {IN_THE_LOOP}", "dim")
        terminal.say()
        terminal.show_code(lines)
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
    table = studies_table(studies)
    styles = [STATUS_STYLES.get(study["status"], "") for study in studies]
    terminal.show_table(table, styles)
    mention_next_page(page)
