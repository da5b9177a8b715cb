"""Ranked tables, and the leaderboard that is made of them."""

from app.cli import terminal
from app.cli.reports.listing import mention_next_page
from app.exports import wording
from app.exports.ranked import NO_BOARDS, RankedTable, board_tables
from app.exports.wording import Json


def show_ranked(table: RankedTable) -> None:
    terminal.say(f"Leaderboard: {table.title}", "bold")
    terminal.say()
    styles = ["green" if rank in ("1", "1=") else "" for rank in table.columns["Rank"]]
    terminal.show_table(table.columns, table.rows, numeric=table.numeric, styles=styles)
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
            (wording.variant(each), f"{each['score']:.2f}", str(each["boards"]))
            for each in leaderboard["profile"]
        ]
        terminal.show_table(("Optimizer", "Score", "Boards"), rows, numeric=(False, True, True))
    mention_next_page(leaderboard)
