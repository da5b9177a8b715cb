"""Ranked tables, and the leaderboard that is made of them."""

from app.cli import terminal
from app.cli.reports.listing import mention_next_page
from app.presentation import names
from app.presentation.ranking import NO_BOARDS, RankedTable, board_tables
from app.presentation.wording import Json


def show_ranked(table: RankedTable) -> None:
    terminal.say(f"Leaderboard: {table.title}", "bold")
    terminal.say()
    styles = ["green" if row.rank in ("1", "1=") else "" for row in table.entries]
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
        show_ranked(table)
        if rest := leaderboard["boards"][index]["next_entry_offset"]:
            terminal.tell(f"For the next entries, add --entry-offset {rest}.", "dim")
    if len(leaderboard["boards"]) > 1 and leaderboard["profile"]:
        terminal.say()
        terminal.say("Over these boards: AlgoPerf's score, 1 if always first to the target", "bold")
        terminal.say()
        rows = [
            (names.variant(each), f"{each['score']:.2f}", str(each["boards"]))
            for each in leaderboard["profile"]
        ]
        terminal.show_table(("Optimizer", "Score", "Boards"), rows, numeric=(False, True, True))
    mention_next_page(leaderboard)
