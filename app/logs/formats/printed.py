"""Reads what a training loop prints: names, each followed by its number, among any other text.

Lines that differ only in their numbers are read by the same plan, which is worked out once.
"""

import functools
import re
from collections import Counter
from datetime import date
from typing import Any

import numpy as np

from app.logs.cells import NUMBER
from app.logs.formats import bars
from app.logs.names import is_score, role_of, split_of, words_of
from app.logs.table import LONGEST_LINE, Shape, Table, TableBuilder, Wanted, filled, lines_of

NUMBERS = re.compile(
    rf"(?=[-+.#∞\dniqs])(?:(?<![\w.@])|(?<=epoch)|(?<=step)|(?<=iter))(?<!top[- ])"
    rf"({NUMBER})(?!d[_ ])",  # "top 5" and "3D loss" are names
    re.IGNORECASE,
)
STAMP = re.compile(r"(?:(\d{4})[-/](\d\d)[-/](\d\d)[ T_]+)?(\d\d):(\d\d):(\d\d(?:[.,]\d+)?)")
UNIT = re.compile(r" ?(%|(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?)\b(?!/[a-z]{2}|\s*[:=]))")
WORD = r"[a-z][\w/@.-]{0,60}+(?:(?<=top) \d)?"
# Up to four words before a number, as in "Val Acc: ", "'loss': ", "Epoch [" and "time (s) = ".
NAME = re.compile(
    rf"(?<![\w/@.-])({WORD}(?: {{1,2}}{WORD}){{0,3}}?(?: ?[(\[][\w%]+[)\]])?)"
    r"[\s'\":=\[{#]*+(?:is |of |(?:(?:tf\.)?tensor|array|np\.float\d+)\(\[?)?$",
    re.IGNORECASE,
)
LEVEL = re.compile(r"^.*\b(?:INFO|DEBUG|WARNING|CRITICAL)\b|^-{3,}")  # or a banner's rule
COUNTER = re.compile(
    r"(?:^|.*[ .])(?:(epoch|ep)|step|iter|iteration|it|batch|update)-?$", re.IGNORECASE
)
HEADING = re.compile(r"(?:(?:start|begin|train|run|current|end|of|for|now|finish)\w* )*ep", re.I)
TOOK = re.compile(r"(?:^|.* )(?:in|took|takes|cost|costs|used|spent)$", re.IGNORECASE)
AVERAGE = re.compile(r"\s*\(\s*(?:avg:? ?)?")  # between a batch's value and the average so far
ABOUT_A_CHECKPOINT = re.compile(r"\b(?:best\b|sav(?:e|ing)|improv|resum|load(?:ed|ing))", re.I)
IN_A_DATE = ("/", "/"), ("-", "-")  # the texts after its first number
BOX = re.compile(r"\| +([\w/ ]+?) +\| +(\S+) +\|\s*$")  # one reading to a line, in a frame

# For each column, the place of its number among the line's parts, and its unit. "/" is a ratio.
Plan = dict[str, tuple[int, str]]


def read(text: str, wanted: Wanted) -> Table:
    builder = TableBuilder(lambda name: name in bars.BAR_COLUMNS or wanted(name))
    heading: str | None = None
    steps = None  # in a pass over the training data

    @functools.lru_cache(maxsize=4096)
    def prepare(texts: tuple[str, ...], split: str | None) -> tuple[Plan, str | None]:
        plan = _plan(texts, None)
        if split not in (None, "train") and not _is_counted(plan):
            plan = _plan(texts, split)
        is_heading = len(" ".join(texts).split()) < 6 and not any(map(is_score, plan))
        named = split_of(words_of(" ".join(texts[:2]))) if is_heading else None
        return plan, named or (None if _is_counted(plan) else split)

    for number, line in enumerate(lines_of(text), 1):
        stamp, line = split_stamp(line[:LONGEST_LINE])
        line, bar = bars.split_bar(line)
        if line.startswith("| ") and (box := BOX.match(line)):
            line = f"{box[1]}: {box[2]}"
        parts = NUMBERS.split(line)
        above = heading
        plan, heading = prepare(tuple(parts[::2]), above)
        at = plan.get("step", (0, ""))[0]
        if 0 < at < len(parts) - 2 and parts[at + 1] == "/":
            if above in ("val", "test") and steps not in (None, parts[at + 2]):
                heading = above
                continue  # a batch of the evaluation, which has its own count
            steps = parts[at + 2]
        if plan:
            row: dict[str, Any] = {
                name: _ratio(parts[at], parts[at + 2]) if unit == "/" else parts[at] + unit
                for name, (at, unit) in plan.items()
            }
            row |= bar | ({"timestamp": stamp} if stamp else {})
            builder.add(builder.shape(tuple(row)), list(row.values()), number)
    _sort_out(builder)
    return bars.settle(finish(builder.table("printed lines", text)))


def split_stamp(line: str) -> tuple[float | None, str]:
    """Take a logger's timestamp off the front of a line, and return it in seconds."""
    found = STAMP.search(line, 0, 60) if line.count(":", 0, 60) > 1 else None
    if not found or re.search(r"(?i)time|eta|elapsed|took|loss|\|$|% ?\|", line[: found.start()]):
        return None, line
    year, month, day, hours, minutes, seconds = found.groups()
    try:
        days = (date(int(year), int(month), int(day)) - date(1970, 1, 1)).days if year else 0
    except ValueError:
        days = 0
    time = 86400 * days + 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
    return time, line[found.end() :]


def _is_counted(plan: Plan) -> bool:
    return any(role_of(name) in ("epoch", "step") for name in plan)


def _ratio(right: str, out_of: str) -> float | None:
    return int(right) / int(out_of) if (right + out_of).isdecimal() and int(out_of) else None


def _plan(texts: tuple[str, ...], heading: str | None) -> Plan:
    """Name the numbers that lie between these texts. `heading` is the split named above them."""
    plan: Plan = {}
    split = opening = None
    name = held = unit = before_scores = ""
    for index, lead in enumerate(texts[:-1]):
        lead, at, last = lead.lstrip() if not unit else lead.partition(unit)[2], 2 * index + 1, name
        unit = found[1] if (found := UNIT.match(texts[index + 1])) else ""
        found = NAME.search(LEVEL.sub("", lead)[-120:].replace("\t", " "))
        name = " ".join(found[1].split()) if found else held if lead.strip() in (":", "=") else ""
        held = ""
        is_bare = split_of(frozenset([name.lower()]))
        if not (is_bare and index and "[" not in lead[-3:]):  # a later "val=0.5" is a reading
            split = split_of(frozenset(re.findall(r"[\w/]+", lead.lower()))) or split
        opening = opening if index else split
        if last in plan and role_of(last) not in (None, "epoch", "step"):
            if AVERAGE.fullmatch(lead) and re.match(r"%?\)", texts[index + 1]) and is_score(last):
                if plan[last][1] != "/":
                    plan[f"{last} so far"] = at, unit or plan[last][1]
                    del plan[last]
                name = ""
            elif lead == "/" and (both := re.match(r"(?i)(train\w*)/(\w+)(.*)", last)):
                plan[both[1] + both[3]], name = plan.pop(last), both[2] + both[3]
            elif lead == "/" and role_of(last) in ("val_accuracy", "test_accuracy"):
                plan[last] = at - 2, "/"
        if counter := COUNTER.match(name):
            if is_score(front := name.rpartition(" ")[0]):  # as in "loss at step 9: 0.3"
                held = re.sub(r"(?i) (at|for|in|after|on|of)$", "", front)
            is_alone = len(texts) < 4 and not any(map(is_score, texts[index + 1 :]))
            is_remark = counter[1] and not held and not HEADING.match(name) and is_alone
            if role_of(name) != "seconds" and (held or not is_score(name) or len(plan) == 0):
                name = "" if is_remark else "epoch" if counter[1] else "step"
        elif unit not in ("", "%") and (not name or TOOK.match(name)):
            is_of_work = _is_counted(plan) or any(map(is_score, plan))
            name = "time" if lead != "/" and (is_of_work or "epoch" in name.lower()) else name
        if role_of(name) == "seconds" and texts[index + 1 : index + 3] in IN_A_DATE:
            name = ""
        is_count = re.match(r" ?/ ?$", texts[index + 1]) or not (index or lead.strip(" [|"))
        if is_count and not unit and not role_of(name) and not any(map(is_score, plan)):
            name = "step"
        if not any(map(is_score, plan)):
            before_scores += re.sub(r"(?i)best[ _]?\w* ?(loss|acc)", "", lead)
        if not split_of(words_of(name)) and role_of(name) not in (None, "epoch", "step", "lr"):
            name = f"{((split or heading) if is_score(name) else opening) or ''} {name}".lstrip()
        if name:
            plan.setdefault(name, (at, unit))
    if ABOUT_A_CHECKPOINT.search(before_scores):
        return {}
    if not any(role_of(name) for name in plan.keys() - {"step"}) and texts[0].strip(" :") != "step":
        plan.pop("step", None)  # some other count, as of a download
    return plan


def _sort_out(builder: TableBuilder) -> None:
    """Drop lines that stand alone or precede training, and keep unlike lines' measures apart."""

    def opening(shape: Shape) -> tuple[str, ...]:
        first = next((i for i, name in enumerate(shape.names) if is_score(name)), len(shape.names))
        return tuple(shape.names[: first + 1])

    counts: Counter[tuple[str, ...]] = Counter()
    for shape in builder.shapes.values():
        counts[opening(shape)] += len(shape.lines)
    if any(count > 1 and any(map(is_score, names)) for names, count in counts.items()):
        shapes = {k: s for k, s in builder.shapes.items() if counts[opening(s)] > 1}
        scored = [shape for names, shape in shapes.items() if any(map(is_score, names))]
        counted = [shape.lines[0] for shape in scored if {"epoch", "step"} & {*shape.names}]
        start = min(counted, default=0)
        builder.shapes = {names: s for names, s in shapes.items() if s.lines[-1] >= start}
    builder.convert()
    owners: dict[str, list[set[str]]] = {}
    for shape in sorted(builder.shapes.values(), key=lambda shape: -counts[opening(shape)]):
        names = list(shape.names)
        marks = {name for name in names if role_of(name) in ("epoch", "step", "lr")}
        for index, name in enumerate(names):
            if role_of(name) in ("train_loss", "seconds") and name != "timestamp":
                if marks not in (kinds := owners.setdefault(name, [])):
                    kinds.append(marks)
                names[index] += f" ({kinds.index(marks) + 1})" if kinds.index(marks) else ""
        shape.names = names


def finish(table: Table) -> Table:
    """Give each row its epoch and step, which are often printed once, above or below its line."""
    table.is_printed, trains = True, np.zeros(len(table), bool)
    table.texts.clear()
    for name, values in table.values.items():
        trains |= ~np.isnan(values) & (role_of(name) == "train_loss")
    is_measured = np.zeros(len(table), bool)
    for name in table.values.keys() - {"epoch", "step", "timestamp"}:
        is_measured |= ~np.isnan(table.values[name])
    for name in table.values.keys() & {"epoch", "step"}:
        counts = table.values[name]
        known = np.flatnonzero(~np.isnan(counts))
        if len(known) > 1 and counts[known[0]] > counts[known[1]] and not trains[: known[1]].any():
            counts[known[0]] = np.nan  # a setting, such as "epoch: 100"
        is_known = ~np.isnan(counts)
        is_apart = name == "epoch" or not (is_known & trains).any()
        # It is printed below its rows if no more come before the first count than between two.
        earlier = (trains.cumsum() - trains)[is_known]
        first, longest = earlier[:1].sum(), np.diff(earlier).max(initial=0) or np.inf
        is_below = trains & (is_apart and 0 < first <= 2 * longest)
        above = filled(counts, forward=True)
        table.values[name] = np.where(is_below, filled(counts, forward=False), above)
    table.keep(is_measured)
    return table
