"""Settings as one would type them, and names that say what sets an entry apart from its like."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

USUAL_CHOICES = {
    "implementation": ("fused", "plugin"),
    "schedule": ("constant",),
    "warmup_epochs": (0,),
    "decay_biases": (True,),
}
FEW_TRAITS = 3
LATE = ("lr", "trials")  # the rate usually differs only because something else does


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={literal(value)}" for name, value in values.items())


def literal(value: Any) -> str:
    """A hyperparameter's value as one would type it."""
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def span(searched: Mapping[str, Any]) -> str:
    """A range as the command line takes it."""
    if searched["choices"]:
        return "|".join(map(literal, searched["choices"]))
    usual = "log" if searched["low"] > 0 else "linear"
    scale = "" if searched["scale"] == usual else f"@{searched['scale']}"
    opening = "@open" if searched["open"] else ""
    return f"{literal(searched['low'])}..{literal(searched['high'])}{scale}{opening}"


def choices(run: Mapping[str, Any]) -> dict[str, Any]:
    """What sets a job or an entry apart, other than its hyperparameters."""
    made = {k: run[k] for k, usual in USUAL_CHOICES.items() if k in run and run[k] not in usual}
    return made | ({"code": run["fingerprint"][:7]} if run.get("fingerprint") else {})


def traits(entry: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """All that may tell an entry from another of its optimizer. A searched value is its range."""
    given = entry["hyperparameters"].items()
    found = choices(entry) | {k: v for k, v in given if k == "lr" or v != defaults.get(k)}
    searched = entry.get("ranges", {})
    for path in searched:
        found.pop(path.partition(".")[0], None)
    found |= {path: span(each) for path, each in searched.items()}
    return found | {"trials": entry.get("tuning_trials") or None}


def distinct_names(entries: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str]:
    """From names and traits. Entries of one name get what differs, or enough of it."""
    alike = defaultdict(list)
    for name, own in entries:
        alike[name].append(own)
    telling = {name: _telling(siblings) for name, siblings in alike.items()}
    names = []
    for name, own in entries:
        shown = {trait: own[trait] for trait in telling[name] if own.get(trait) is not None}
        names.append(f"{name} {assignments(shown)}".rstrip())
    uses, seen = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        seen[name] += 1
        names[index] = name if uses[name] == 1 else f"{name} #{seen[name]}"
    return names


def _telling(siblings: Sequence[Mapping[str, Any]]) -> list[str]:
    known = dict.fromkeys(trait for own in siblings for trait in own)
    values = {trait: [literal(own.get(trait)) for own in siblings] for trait in known}
    differing = [trait for trait in known if trait not in LATE and len(set(values[trait])) > 1]
    # Or an Adam on a schedule would be plain "adam" beside one with decay.
    always = differing if len(differing) <= FEW_TRAITS else []
    chosen: list[str] = []
    spelled: list[tuple[str, ...]] = [() for _ in siblings]
    for trait in [*differing, *(trait for trait in LATE if trait in known)]:
        longer = [(*s, value) for s, value in zip(spelled, values[trait], strict=True)]
        if trait in always or len(set(longer)) > len(set(spelled)):
            chosen, spelled = [*chosen, trait], longer
    return chosen
