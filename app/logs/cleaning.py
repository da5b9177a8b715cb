"""Removes what is not training from a log: repeats after a resume, placeholders, closing rows."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from app.findings.series import ENOUGH_EPOCHS, Floats, column, last_stretch
from app.logs.epochs import LoggedEpoch, ReadEpoch
from optbench.schema.measures import Evidence

SCORES = (("val_loss", "val_accuracy"), ("test_loss", "test_accuracy"))


def surviving(positions: Floats) -> NDArray[np.bool_]:
    """Mark the rows to keep: those that no later resume went back to and trained again."""
    lowest_later = np.minimum.accumulate(np.append(positions, np.inf)[::-1])[::-1][1:]
    kept: NDArray[np.bool_] = positions < lowest_later
    return kept


def repeats_note(kept: NDArray[np.bool_]) -> str:
    dropped = len(kept) - int(kept.sum())
    rows = "1 row was" if dropped == 1 else f"{dropped:,} rows were"
    return f"{rows} logged again, as after a resume, and only the later reading was kept."


def without_repeats(entries: Sequence[LoggedEpoch], notes: list[str]) -> list[LoggedEpoch]:
    """Copy the entries, leaving out those that were trained again after a resume.

    A row that only adds other readings to its epoch is merged into that epoch.
    """
    merged: list[LoggedEpoch] = []
    for entry in entries:
        given = {name: value for name, value in entry if value is not None}
        is_rest = merged and merged[-1].epoch == entry.epoch and entry.train_loss is None
        if is_rest and (merged[-1].train_loss is not None or entry.seconds is None):
            merged[-1] = merged[-1].model_copy(update=given)
        else:
            merged.append(entry.model_copy())
    kept = surviving(column(entry.epoch for entry in merged))
    if not kept.all():
        notes.append(repeats_note(kept))
    for index in np.flatnonzero(kept[1:] & ~kept[:-1]) + 1:
        evidence = merged[index].evidence or Evidence()
        merged[index].evidence = evidence.model_copy(update={"resumed": True})
    return [entry for entry, keep in zip(merged, kept, strict=True) if keep]


def clear_placeholders(entries: Sequence[LoggedEpoch], notes: list[str]) -> None:
    """Clear the 0 or −1 that tools write for what they did not measure, in place."""
    cleared = set()
    for loss_name, accuracy_name in SCORES:
        losses, accuracies = (_readings(entries, name) for name in (loss_name, accuracy_name))
        no_loss = (losses == 0) | ((losses == -1) & ~(np.abs(losses + 0.5) < 0.5).any())
        no_accuracy = accuracies == 0
        # Zero accuracies that end a run, for longer than ever before, may be a real collapse. Keep
        # them, unless the loss beside them is a placeholder too.
        if accuracies.max(initial=0, where=~np.isnan(accuracies)) > 0:
            start = lost_from(no_accuracy, np.zeros_like(no_accuracy))
            no_accuracy[start:] &= no_loss[start:]
        for name, unmeasured in ((loss_name, no_loss), (accuracy_name, no_accuracy)):
            for index in np.flatnonzero(unmeasured).tolist():
                _forget(entries[index], name)
                cleared.add(name)
    if cleared:
        notes.append(f"Zeros in {' and '.join(sorted(cleared))} were read as not measured.")
    _clear_zero_losses(entries, notes)


def _clear_zero_losses(entries: Sequence[LoggedEpoch], notes: list[str]) -> None:
    """Read a training loss that drops to exactly 0 from far above as unmeasured, or as NaN."""
    trained = [entry for entry in entries if entry.train_loss is not None]
    losses = _readings(trained, "train_loss")
    real = losses[np.isfinite(losses) & (losses != 0)]
    if not len(real) or (losses != 0).all() or not real.min() > 0.02 * real[0] > 0:
        return
    if any(real.min() < 3 * 0.1**n and (real == real.round(n)).all() for n in (1, 2, 3, 4)):
        return  # it has sunk to the last digit that is printed
    start = last_stretch(losses == 0)
    # Hugging Face's trainer logs 0 once every step's loss is NaN.
    is_lost = len(trained) - start > 1 and not any(_was_scored(e) for e in trained[start + 1 :])
    for index in np.flatnonzero(losses == 0):
        if is_lost and index >= start:
            trained[index].train_loss = math.nan
        else:
            _forget(trained[index], "train_loss")
    meaning = "not finite, which some trainers log as 0" if is_lost else "not measured"
    notes.append(f"Training losses of exactly 0 were read as {meaning}.")


def lost_from(absent: NDArray[np.bool_], not_finite: NDArray[np.bool_]) -> int:
    """Return the index from which a reading is gone for good, or the length if it is not.

    A reading that is logged only now and then also ends in a gap, so the last gap counts only if
    it is longer than all the earlier ones.
    """
    gone = absent | not_finite
    start = last_stretch(gone)
    edges = np.flatnonzero(np.diff(gone[:start], prepend=False, append=False))
    gaps = edges[1::2] - edges[::2]
    is_longest = len(gone) - start > gaps.max(initial=0)
    if not_finite[start:].any():
        is_filler = not_finite[:start].sum() > max(1, start / 4)
        return start if is_longest or not is_filler else len(gone)
    return start if start and is_longest else len(gone)


def has_diverged(entries: Sequence[LoggedEpoch], notes: list[str]) -> bool:
    """Tell whether the log ends in losses that are not finite, which JSON writes as null."""
    if all(e.train_loss is None and e.val_loss is None and e.test_loss is None for e in entries):
        return _never_had_a_loss(entries, notes)
    trained = any(entry.train_loss is not None for entry in entries)
    name = "train_loss" if trained else "val_loss"
    logged = [entry for entry in entries if name in entry.model_fields_set]
    while logged and getattr(logged[-1], name) is None and _is_closing(logged):
        logged.pop()
    absent = np.array([getattr(entry, name) is None for entry in logged], bool)
    not_finite = ~absent & ~np.isfinite(np.array([getattr(e, name) for e in logged], float))
    return lost_from(absent, not_finite) < len(logged)


def lost_validation(entries: Sequence[LoggedEpoch]) -> str | None:
    """Say so if the log ends in validation or test losses that are not finite."""
    for name, what in ("val_loss", "validation"), ("test_loss", "test"):
        scored = [entry for entry in entries if getattr(entry, name) is not None]
        losses = np.array([getattr(entry, name) for entry in scored], float)
        if (start := last_stretch(~np.isfinite(losses))) < len(scored):
            return f"The {what} loss is not finite from epoch {scored[start].epoch} on."
    return None


def _never_had_a_loss(entries: Sequence[LoggedEpoch], notes: list[str]) -> bool:
    """Tell whether a log whose every loss is null has diverged.

    Null is read as NaN, unless the accuracy moved or the tool writes null for every measure.
    """
    given = [entry.model_fields_set for entry in entries]
    if len(entries) < 2 or not all(fields & {"train_loss", "val_loss"} for fields in given):
        return False
    accuracies = _readings(entries, "val_accuracy")
    if np.isnan(accuracies).all():
        accuracies = _readings(entries, "test_accuracy")
    accuracies = accuracies[~np.isnan(accuracies)]
    if len(accuracies):
        is_unlogged = bool(np.ptp(accuracies) > 0.02)
    else:
        is_unlogged = bool(given[0] & {"val_accuracy", "test_accuracy"})
    if is_unlogged or len(entries) < ENOUGH_EPOCHS:
        notes.append("Every loss is null or empty. If that stands for NaN, the run diverged.")
        return False
    notes.append(
        "Every loss is null or empty, which was read as NaN. If none was logged, leave it out."
    )
    return True


def _is_closing(entries: Sequence[LoggedEpoch]) -> bool:
    """Tell whether the last row is an evaluation after training, such as Lightning's test."""
    is_first_test = entries[-1].test_accuracy is not None and all(
        entry.test_accuracy is None for entry in entries[:-1]
    )
    return _was_scored(entries[-1]) or is_first_test


def _was_scored(entry: LoggedEpoch) -> bool:
    return any(x is not None and math.isfinite(x) for x in (entry.val_loss, entry.test_loss))


def _readings(entries: Sequence[LoggedEpoch], name: str) -> Floats:
    return column(getattr(entry, name) for entry in entries)


def _forget(entry: LoggedEpoch, name: str) -> None:
    setattr(entry, name, None)
    entry.model_fields_set.discard(name)


def as_epoch(entry: LoggedEpoch) -> ReadEpoch:
    evidence = entry.evidence or Evidence()
    if entry.steps:
        evidence = evidence.model_copy(update={"steps": entry.steps})
    return ReadEpoch.model_validate(vars(entry) | {"evidence": evidence})
