"""Names jobs, entries and problems, by the settings in which they are unusual."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from optbench.schema.job import PROBLEM, flat, own_augment
from optbench.schema.names import CHOICES, choices, distinct_names, is_usual, traits, version_of
from optbench.schema.typed import assignments, literal
from optbench.views.wording import Json, count, words

Defaults = Mapping[str, Mapping[str, Any]]  # each optimizer's hyperparameters
ALWAYS_SAID = (
    "dataset",
    "model",
    "epochs",
    "batch_size",
    "steps_per_epoch",
    "train_size",
    "validation_size",
)
TEXT_NOTE = "A text's classes are its different characters or tokens, which its sizes also count."


def defaults_in(catalog: Json) -> Defaults:
    return {each["name"]: each["hyperparameters"] for each in catalog["optimizers"]}


def short_name(run: Json) -> str:
    """Give an entry's own name, or else its optimizer with any precision other than fp32."""
    return run.get("name") or f"{run['optimizer']} {run['precision']}".removesuffix(" fp32")


def entry_names(entries: Sequence[Json], defaults: Defaults) -> list[str]:
    """Name each entry by what sets it apart from the others of its optimizer."""
    return distinct_names(
        [(short_name(e), traits(e, defaults.get(e["optimizer"], {}))) for e in entries]
    )


def hidden_optimizer(entry: Json) -> str:
    """Give an entry's optimizer if its label does not name it, and otherwise nothing."""
    word = rf"(?<![a-z]){re.escape(entry['optimizer'].lower())}(?![a-z])"
    return "" if re.search(word, short_name(entry).lower()) else str(entry["optimizer"])


def variant(run: Json) -> str:
    return f"{short_name(run)} {assignments(choices(run))}".rstrip()


def settings(run: Json, defaults: Defaults) -> Json:
    """Pick the settings to show: the rate, what was tuned, and what differs from the defaults."""
    usual = defaults.get(run["optimizer"], {})
    tuned = [path.partition(".")[0] for path in run.get("chosen", ())]
    shown = {
        name: value
        for name, value in run["hyperparameters"].items()
        if name in ("lr", *tuned) or name not in usual or value != usual[name]
    }
    searched = {name: run[name] for name in CHOICES if name in tuned and name in run}
    return shown | flat(searched) | choices(run)


def code_versions(fingerprints: Mapping[str, str], *, short: bool = False) -> dict[str, str]:
    """Name a job's fingerprints, as in `{"data hash": "3fa9c01", "model revision": "2"}`."""
    found = {}
    for part, fingerprint in fingerprints.items():
        kind, version = version_of(fingerprint)
        if kind == "code":
            kind, version = "hash", version if short else fingerprint
        found[f"{part} {kind}"] = version
    return found


def examples(dataset: Json) -> str:
    """Give the shape of a data set's images, or else its kind."""
    if dataset["kind"] != "images":
        return str(dataset["kind"])
    return f"{dataset['channels']}×{dataset['height']}×{dataset['width']}"


def problem(fields: Json) -> str:
    """Say what a job, a study or a board trains."""
    return ", ".join([trained(fields), *problem_details(fields)])


def trained(fields: Json) -> str:
    """Name a model and its data. A `Problem` has one name for both."""
    return " on ".join(dict.fromkeys([fields["model"], fields["dataset"]]))


def problem_details(fields: Json) -> list[str]:
    """List a problem's other fields. A study in a list has only epochs and a batch size."""
    epochs, batch_size = count(fields["epochs"], "epoch"), fields["batch_size"]
    if "train_size" not in fields:
        return [epochs, f"batch {batch_size}"]
    if fields["steps_per_epoch"] not in (None, max(1, fields["train_size"] // batch_size)):
        epochs += f" of {count(fields['steps_per_epoch'], 'step')}"
    split = f"{fields['train_size']:,} + {fields['validation_size']:,} held out"
    details = [epochs, f"batch {batch_size}", split]
    if fields.get("task", "problem") not in ("classification", "problem"):
        details.append(f"{fields['task']} task")
    for name in PROBLEM:
        is_own = name == "augment" and fields[name] == own_augment(fields["model"])
        if not (name in ALWAYS_SAID or is_own or is_usual(name, fields[name])):
            named = fields[name] if name == "model_options" else {words(name): fields[name]}
            details += [f"{key} {literal(value)}" for key, value in named.items()]
    code = fields.get("fingerprints", {})
    return details + [" ".join([p, *version_of(code[p])]) for p in ("model", "task") if p in code]
