"""A board or a study as a table of plain text. Each format escapes it in its own way."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from app.exports import wording
from app.exports.wording import MEASURES, MISSING, Json

NO_BOARDS = "No finished job matches."


class RankedTable(NamedTuple):
    title: str
    columns: dict[str, list[str]]
    notes: list[str]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))

    @property
    def numeric(self) -> list[bool]:
        return [heading not in ("Rank", "Optimizer", "Settings") for heading in self.columns]


def board_tables(leaderboard: Json, catalog: Json) -> list[RankedTable]:
    return [ranked_table(board, leaderboard["rank_by"], catalog) for board in leaderboard["boards"]]


def ranked_table(board: Json, rank_by: str, catalog: Json) -> RankedTable:
    entries = board["entries"]
    defaults = {each["name"]: each["hyperparameters"] for each in catalog["optimizers"]}
    remarks = ["; ".join(_remarks(entry, rank_by)) for entry in entries]
    marks = {text: f"[{n}]" for n, text in enumerate(dict.fromkeys(filter(None, remarks)), 1)}
    columns = {
        "Rank": _ranks(entries),
        "Optimizer": [
            f"{entry.get('name') or wording.short_name(entry)} {marks.get(remark, '')}".rstrip()
            for entry, remark in zip(entries, remarks, strict=True)
        ],
        "Seeds": [str(entry["seeds"]) for entry in entries],
    }
    for measure in ("val_accuracy", "test_accuracy", rank_by):
        columns[MEASURES[measure].heading] = [
            wording.interval(e[measure], measure) for e in entries
        ]
    if rank_by == "val_accuracy":
        columns["s/epoch"] = [wording.figure(e["seconds_per_epoch"]["mean"]) for e in entries]
    columns["Settings"] = [_settings(e, defaults.get(e["optimizer"], {})) for e in entries]
    notes = [
        " ".join(_legend(board, rank_by, columns["Rank"])),
        *(f"{mark} {text}" for text, mark in marks.items()),
    ]
    return RankedTable(wording.problem(board), columns, notes)


def _ranks(entries: list[Json]) -> list[str]:
    holders = Counter(entry["rank"] for entry in entries)
    return [
        f"{entry['rank']}{'=' * (holders[entry['rank']] > 1)}{'?' * entry['provisional']}"
        if entry["rank"]
        else MISSING
        for entry in entries
    ]


def _settings(entry: Json, defaults: dict[str, Any]) -> str:
    """The rate, what was tuned, and whatever differs from the optimizer's defaults."""
    tuned = [path.partition(".")[0] for path in entry.get("chosen", ())]
    if entry.get("ranges") and not entry["chosen"]:  # its defaults would pass for tuned values
        return "none chosen"
    shown = wording.unusual(entry["hyperparameters"], defaults, tuned)
    if wording.is_torchs(entry):
        shown["implementation"] = entry["implementation"]
    if entry["schedule"] != "constant":
        shown["schedule"] = entry["schedule"]
    if entry["warmup_epochs"]:
        shown["warmup_epochs"] = entry["warmup_epochs"]
    if entry["fingerprint"]:
        shown["code"] = entry["fingerprint"][:7]
    return wording.assignments(shown)


def _remarks(entry: Json, rank_by: str) -> Iterator[str]:
    if entry["unranked"]:
        yield f"not ranked: {entry['unranked']}"
    events = entry["findings"] | {"divergence": entry["diverged_seeds"]}
    if rank_by.endswith("to_target"):
        events["missed the target"] = entry["missed_target_seeds"]
    for kind, seeds in events.items():
        if seeds:
            yield f"{kind.replace('_', ' ')} in {seeds} of {wording.count(entry['seeds'], 'seed')}"


def _legend(board: Json, rank_by: str, ranks: list[str]) -> Iterator[str]:
    yield f"Ranked by {MEASURES[rank_by].name}."
    if rank_by.endswith("to_target") and board["target"]:
        yield f"The target is {wording.percent(board['target'])}% validation accuracy."
    if any(entry["seeds"] > 1 for entry in board["entries"]):
        yield "± gives the 95% interval of the mean over seeds."
    if any("=" in rank for rank in ranks):
        yield "Entries marked = cannot be told apart."
    if any("?" in rank for rank in ranks):
        yield "A rank marked ? rests on one seed, and may be luck."
    if board["hardware"]:
        yield f"Timed on {board['hardware']}."
    is_untimed = (e["seeds"] and e["seconds_per_epoch"]["mean"] is None for e in board["entries"])
    if rank_by == "val_accuracy" and any(is_untimed):
        yield "Times that were emulated, disturbed or taken elsewhere are left out."
    if len(ranks) < board.get("entry_count", 0):
        yield f"This is {len(ranks)} of {board['entry_count']} entries."
