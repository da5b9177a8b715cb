"""Words the verdict on a run, for every medium. Only a run that was checked in full is good."""

from typing import Literal, NamedTuple

from optbench.views.wording import Json

Tone = Literal["good", "warn", "bad"]
SPEED_KINDS = ("slowdown", "slower_than_baseline", "memory_growth")


class Answer(NamedTuple):
    text: str
    tone: Tone


def verdict(diagnosis: Json) -> Answer:
    """Sum up a diagnosis in a few words."""
    if diagnosis["regression"]:
        return Answer("regression", "bad")
    unchecked = [aspect for aspect, is_checked in diagnosis["checked"].items() if not is_checked]
    if not unchecked:
        return Answer("no regression", "good")
    return Answer(f"{' and '.join(unchecked)} not checked", "warn")


def answers(diagnosis: Json) -> dict[str, Answer]:
    """Say of learning and of speed whether it is fine, flagged, or not checked and why."""
    found = {}
    for aspect, is_checked in diagnosis["checked"].items():
        is_speed = aspect == "speed"
        own = [f for f in diagnosis["findings"] if (f["kind"] in SPEED_KINDS) == is_speed]
        kinds = ", ".join(dict.fromkeys(finding["kind"].replace("_", " ") for finding in own))
        is_grave = any(f["blame"] == "run" and f["kind"] != "overfitting" for f in own)
        if is_grave or (own and is_checked):
            found[aspect] = Answer(f"flagged: {kinds}.", "bad" if is_grave else "warn")
        elif is_checked:
            found[aspect] = Answer("fine.", "good")
        else:
            found[aspect] = Answer(f"not checked. {diagnosis['unchecked'][aspect]}", "warn")
    return found


def other_notes(diagnosis: Json) -> list[str]:
    """List the notes that `answers` does not already quote."""
    quoted = " ".join(answer.text for answer in answers(diagnosis).values())
    return [note for note in diagnosis["notes"] if note not in quoted]
