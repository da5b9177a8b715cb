"""Ranked tables, and the leaderboard that is made of them."""

from optbench.cli import terminal
from optbench.cli.reports.listing import mention_next_page
from optbench.views import names
from optbench.views.ranking import NO_BOARDS, board_tables, profile_note
from optbench.views.table import Table
from optbench.views.wording import Json


def show_titled(table: Table) -> None:
    is_ranking = table.headings[0] == "Rank"
    terminal.say("Leaderboard: " * is_ranking + table.title, "bold")
    terminal.say()
    styles = ["green" if is_ranking and row[0] in ("1", "1=") else "" for row in table.rows]
    terminal.show_table(table.headings, table.rows, numeric=table.numeric, styles=styles)
    terminal.say()
    for note in table.notes:
        terminal.say(note, "dim")


def show_leaderboard(leaderboard: Json, catalog: Json) -> None:
    if not leaderboard["boards"]:
        terminal.say(f"{NO_BOARDS} Try `optbench compare sgd adam --dataset mnist-mini`.")
    for index, table in enumerate(board_tables(leaderboard, catalog)):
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
        show_titled(Table(title, ["Optimizer", "Score"], [False, True], rows, notes))
    mention_next_page(leaderboard)
