"""Names that say what sets an entry apart from others of its optimizer."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from optbench.schema.fields import described
from optbench.schema.job import RECIPE, JobSpec, flat
from optbench.schema.typed import assignments, literal, span

# The recipe's fields that a name gives only where they are not as usual.
CHOICES = [name for name in RECIPE if name not in ("optimizer", "hyperparameters", "precision")]
PLUGIN = "implementation", "plugin"
FEW_TRAITS = 3
LATE = ("lr", "trials")  # the rate usually differs only because something else does


def is_usual(name: str, value: Any) -> bool:
    """Tell whether a job's field has the value that it gets when nothing is asked for."""
    return bool(value == described(JobSpec)[name].default or (name, value) == PLUGIN)


def version_of(fingerprint: str) -> tuple[str, str]:
    """Say what a fingerprint is, and shorten it: a plug-in's code, or a built-in's revision."""
    kind, _, number = fingerprint.partition(" ")
    return (kind, number) if number else ("code", fingerprint[:7])


def choices(run: Mapping[str, Any]) -> dict[str, Any]:
    """Give what sets a job or an entry apart, other than its hyperparameters."""
    made = {name: run[name] for name in CHOICES if name in run and not is_usual(name, run[name])}
    return flat(made) | dict([version_of(run["fingerprint"])] if run.get("fingerprint") else [])


def traits(entry: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """List all that may tell an entry from its like. A searched value is given as its range."""
    given = entry["hyperparameters"].items()
    found = choices(entry) | {k: v for k, v in given if k == "lr" or v != defaults.get(k)}
    searched = entry.get("ranges", {})
    for path in searched:
        found.pop(path.partition(".")[0], None)
    found |= {path: span(each) for path, each in searched.items()}
    return found | {"trials": entry.get("tuning_trials") or None}


def distinct_names(entries: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str]:
    """Make names unique, by adding to equal ones the traits in which they differ."""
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
    # A few are all shown, so that no entry with unusual settings passes for the plain one.
    always = differing if len(differing) <= FEW_TRAITS else []
    chosen: list[str] = []
    spelled: list[tuple[str, ...]] = [() for _ in siblings]
    for trait in [*differing, *(trait for trait in LATE if trait in known)]:
        longer = [(*s, value) for s, value in zip(spelled, values[trait], strict=True)]
        if trait in always or len(set(longer)) > len(set(spelled)):
            chosen, spelled = [*chosen, trait], longer
    return chosen
