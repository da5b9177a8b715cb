"""A board or a study as one table: its ranks, names, numbers and notes."""

from collections import Counter
from collections.abc import Iterable, Iterator

from optbench.schema.measures import FEW_SEEDS, METRICS, ON_TEST, Interval, Metric, can_rank
from optbench.schema.typed import assignments
from optbench.views import names, numbers
from optbench.views.names import Defaults
from optbench.views.table import Column, Table
from optbench.views.wording import MISSING, Json, count, words

NO_BOARDS = "No finished job matches."
TIME = METRICS["seconds_per_epoch"]
WHEN_REACHED = {
    "steps_to_target": "steps_when_reached",
    "seconds_to_target": "seconds_when_reached",
}


def board_tables(leaderboard: Json, catalog: Json, *, narrow: bool = False) -> list[Table]:
    defaults = names.defaults_in(catalog)
    return [ranked_table(board, defaults, narrow=narrow) for board in leaderboard["boards"]]


def profile_note(leaderboard: Json) -> str:
    boards = [b for b in leaderboard["boards"] if b["key"] in leaderboard["profile_boards"]]
    return (
        f"It is over the boards that all of them entered: {'; '.join(map(names.problem, boards))}."
    )


def ranking_columns(scores: Iterable[Column]) -> list[Column]:
    first = Column("Rank", "rank"), Column("Optimizer", "name"), Column("Seeds", "number")
    return [*first, *scores, Column("Settings", "settings")]


def ranked_table(board: Json, defaults: Defaults, *, narrow: bool = False) -> Table:
    """Rank a board's or a study's entries. `narrow` omits the costs that 80 columns cannot hold."""
    entries, rank_by = board["entries"], numbers.directed(board, board["rank_by"])
    scores = _scores(board, rank_by, narrow)
    costs = {} if narrow else {h: cells for h, cells in _costs(board).items() if h not in scores}
    remarks = [list(_remarks(entry, rank_by)) for entry in entries]
    distinct = dict.fromkeys(text for own in remarks for text in own)
    marks = {text: f"[{number}]" for number, text in enumerate(distinct, 1)}
    ranks, entry_names = ranks_of(board), names.entry_names(entries, defaults)
    rows = [
        [
            ranks[index],
            f"{entry_names[index]} {''.join(marks[text] for text in remarks[index])}".rstrip(),
            str(entry["seeds"]),
            *(cells[index] for cells in (scores | costs).values()),
            f"{names.hidden_optimizer(entry)} {_settings(entry, defaults)}".strip(),
        ]
        for index, entry in enumerate(entries)
    ]
    notes = [" ".join(_legend(board, rank_by, ranks))]
    if board["target"] is not None and (rank_by.needs_target or not narrow):
        notes.append(target_note(board))
    notes += [f"{mark} {text}" for text, mark in marks.items()]
    columns = [Column(h, "lead" if h == numbers.heading(rank_by) else "score") for h in scores]
    columns += [Column(heading, "cost") for heading in costs]
    title = names.problem(board)
    if board.get("name") and not board["name"].startswith(title.partition(",")[0]):
        title = f"{board['name']}: {title}"
    return Table(title, ranking_columns(columns), rows, notes)


def _scores(board: Json, rank_by: Metric, narrow: bool) -> dict[str, list[str]]:
    own = numbers.own_objective(board)
    shown = [own, ON_TEST[own], rank_by.name]
    if rank_by.unit == "score":
        shown = [rank_by.name, rank_by.name.replace("val_", "test_", 1), own]
    if not narrow:
        shown += [each.name for each in numbers.own_scores(board["entries"]) if can_rank(each.name)]
    columns = {
        numbers.heading(METRICS[name]): [score_cell(e, METRICS[name]) for e in board["entries"]]
        for name in shown
        if name in board["metrics"] or name == rank_by.name
    }
    return columns | ({TIME.heading: _times(board)} if rank_by.name == own else {})


def _costs(board: Json) -> dict[str, list[str]]:
    entries = board["entries"]
    to_target = METRICS["seconds_to_target" if board["hardware"] else "steps_to_target"]
    return {
        TIME.heading: _times(board),
        to_target.heading: [score_cell(entry, to_target) for entry in entries],
        "State MiB": [_mebibytes(entry["optimizer_state_bytes"]) for entry in entries],
    }


def _mebibytes(size: int | None) -> str:
    if size is None:
        return MISSING
    return f"{size / 2**20:,.0f}" if size >= 100 * 2**20 else f"{size / 2**20:.3g}"


def shown_interval(entry: Json, metric: Metric) -> Json:
    """Give the interval to show, which for a cost leaves out the penalties that rank misses."""
    found: Json = entry.get(WHEN_REACHED.get(metric.name, metric.name)) or Interval().model_dump()
    return found


def score_cell(entry: Json, metric: Metric) -> str:
    missed = entry["missed_target_seeds"] if metric.needs_target else 0
    if missed and missed == entry["seeds"]:
        return "not reached"
    text = numbers.interval(shown_interval(entry, metric), metric)
    return f"{text} ({missed} missed)" if missed else text


def _times(board: Json) -> list[str]:
    return [numbers.number(entry[TIME.name]["mean"], TIME) for entry in board["entries"]]


def ranks_of(board: Json) -> list[str]:
    entries = board["entries"]
    holders = Counter(entry["rank"] for entry in entries)
    last = board.get("next_entry_offset") or board.get("entry_count", len(entries))
    ranks = []
    for place, entry in enumerate(entries, last - len(entries) + 1):
        rank = entry["rank"]
        # A rank ahead of its place is shared, also with an entry on an earlier page.
        is_tied = bool(rank) and (holders[rank] > 1 or rank < place)
        signs = ("=" if is_tied else "") + ("?" if entry["provisional"] else "")
        ranks.append(f"{rank}{signs}" if rank else MISSING)
    return ranks


def _settings(entry: Json, defaults: Defaults) -> str:
    if entry["ranges"] and not entry["chosen"]:  # its defaults would pass for tuned values
        is_over = entry["stage"] == "ended"
        return "none chosen" if is_over else f"searching {', '.join(entry['ranges'])}"
    return assignments(names.settings(entry, defaults))


def _remarks(entry: Json, rank_by: Metric) -> Iterator[str]:
    troubles = [f"not ranked: {entry['unranked']}"] if entry["unranked"] else []
    events = entry["findings"] | {"divergence": entry["diverged_seeds"]}
    events["an error"] = entry["failed_seeds"]
    if rank_by.needs_target:
        events["missed the target"] = entry["missed_target_seeds"]
    seeds = count(entry["seeds"], "seed")
    troubles += [f"{words(kind)} in {n} of {seeds}" for kind, n in events.items() if n]
    if troubles:
        yield "; ".join(troubles)
    if entry.get("untuned"):
        yield f"not tuned: {entry['untuned']}"
    yield from entry["notes"]


def rank_legend(entries: list[Json], ranks: list[str]) -> Iterator[str]:
    if any(entry["seeds"] > 1 for entry in entries):
        yield "± gives the 95% interval of the mean over seeds."
    if tied := [entry["seeds"] for entry, rank in zip(entries, ranks, strict=True) if "=" in rank]:
        too_few = ", and so few seeds show only large gaps" if min(tied) <= FEW_SEEDS else ""
        yield f"Entries marked = cannot be told apart{too_few}."
    if any("?" in rank for rank in ranks):
        yield "A rank marked ? rests on one seed, and may be luck."


def _legend(board: Json, rank_by: Metric, ranks: list[str]) -> Iterator[str]:
    entries = board["entries"]
    is_lowest = rank_by.unit in ("loss", "score") and not rank_by.higher_is_better
    yield f"Ranked by {rank_by.label}{', lowest first' if is_lowest else ''}."
    yield from rank_legend(entries, ranks)
    if any(entry["tuning"] == "each-seed" and entry["seeds"] for entry in entries):
        yield "Each seed of a tuned entry had its own search; the setting shown is the one to use."
    if any(entry["tuning"] == "once" and entry["seeds"] for entry in entries):
        yield "Tuned once, so the ranks are of these settings."
    if board["hardware"]:
        yield f"Timed on {board['hardware']}."
    if any(entry["seeds"] and entry[TIME.name]["mean"] is None for entry in entries):
        yield "Times that were emulated, disturbed or taken elsewhere are left out."
    if len(ranks) < board.get("entry_count", 0):
        yield f"This is {len(ranks)} of {board['entry_count']} entries."


def target_note(board: Json) -> str:
    objective = METRICS[numbers.own_objective(board)]
    target = f"The target is {numbers.reading(board['target'], objective)} {objective.label}."
    if any(0 < e["missed_target_seeds"] < e["seeds"] for e in board["entries"]):
        target += " Costs are of the seeds that reached it; fewer misses rank first."
    has_misses = any(entry["missed_target_seeds"] for entry in board["entries"])
    if has_misses and board["rank_by"] == "seconds_to_target":
        target += " A quick run that missed it may only have ended too soon."
    return target
