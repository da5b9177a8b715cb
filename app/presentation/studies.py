"""A study's tables, and what it will take."""

from collections import defaultdict

from app.naming import assignments, span
from app.presentation import names, numbers
from app.presentation.names import Defaults
from app.presentation.pairs import pairs_table
from app.presentation.ranking import RankedTable, Row, rank_legend, ranked_table, ranks_of
from app.presentation.table import Table
from app.presentation.wording import Json, count


def study_tables(
    study: Json, defaults: Defaults, *, wide: bool = False, most_pairs: int | None = None
) -> list[Table]:
    """Each ranking, followed by its pairs if it has any. A suite's overall ranking comes last."""
    tables = []
    for problem in study["problems"] or [study]:
        tables += [
            ranked_table(problem, defaults, wide=wide).plain(),
            pairs_table(problem, most_pairs),
        ]
    if study["problems"]:
        tables += [overall_table(study, defaults).plain(), pairs_table(study, most_pairs)]
    return [table for table in tables if table.rows]


def overall_table(suite: Json, defaults: Defaults) -> RankedTable:
    ranks = ranks_of(suite)
    rows = [
        Row(
            rank=rank,
            name=entry["name"],
            marks="",
            seeds=str(entry["seeds"]),
            scores=[numbers.interval(entry["score"], numbers.SUITE_SCORE)],
            settings=assignments(
                names.settings(entry, defaults) | {n: span(r) for n, r in entry["ranges"].items()}
            ),
        )
        for rank, entry in zip(ranks, suite["entries"], strict=True)
    ]
    counted = [problem["name"] for problem in suite["problems"] if problem["counted"]]
    left_out = defaultdict(list)
    for problem in suite["problems"]:
        if not problem["counted"]:
            left_out[problem["left_out"]].append(problem["name"])
    legend = "On each problem the best entry scores 1, and an untrained model or a missed target 0."
    notes = [" ".join([legend, *rank_legend(suite["entries"], ranks)])]
    if counted:
        notes.append(f"The score is the mean over: {'; '.join(counted)}.")
    notes += [f"Left out, as {why}: {'; '.join(each)}." for why, each in left_out.items()]
    title = f"Overall, on {count(len(counted), 'problem')}"
    return RankedTable(title, [numbers.SUITE_SCORE.heading], 0, rows, notes)


def budget(study: Json) -> str:
    """What each entry is given."""
    seeds = count(study["seeds"], "seed")
    if not any(entry["ranges"] for entry in study["entries"]):
        return f"{seeds} for each entry, untuned"
    trials = count(study["trials"], "trial") + " with halving" * study["halving"]
    if study["tuning"] == "once":
        given = f"one search of {trials}, then {seeds}, for each entry"
    else:
        given = f"{seeds} for each entry, each with its own search of {trials}"
    untuned = sum(not entry["ranges"] for entry in study["entries"])
    return f"{given}, but nothing to search for {untuned}" if untuned else given


def count_done(progress: Json) -> int:
    """The jobs that have run to their end. A cancelled one has not."""
    return int(progress["ended"] - progress["by_status"].get("cancelled", 0))


def jobs_done(study: Json) -> tuple[int, str]:
    """That count, and the same in words."""
    done = count_done(study["progress"])
    if study["status"] == "cancelled":
        return done, f"Cancelled after {count(done, 'job')}"
    return done, f"{done:,} of {count(study['progress']['total'], 'job')} ended"


def time_left(study: Json) -> str:
    """Empty until it can be estimated. It is rounded, as it is rough."""
    if not (seconds := study["progress"]["seconds_left"]):
        return ""
    if seconds >= 5400:
        return f"about {seconds / 3600:.1f} h left"
    if seconds >= 90:
        return f"about {seconds / 60:.0f} min left"
    return f"about {max(1, round(seconds / 5)) * 5} s left"
