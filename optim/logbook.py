"""Collects the numbers that an optimizer, a rule, a model or a loss logs. It needs no torch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import Any

from optim.rules.checks import refusal

MOST_NAMES = 64
LONGEST_NAME = 64

# What a rule logs while it is traced. Its kernels work these out later.
traced: ContextVar[list[tuple[str, Any]] | None] = ContextVar("traced", default=None)
_current: "Logbook | None" = None  # not for each thread, since a GPU's backward pass has its own


def log(name: str, value: Any) -> None:
    """Record a number or a one-element tensor under `name`. Outside a job, this does nothing.

    A replayed step runs no Python. It goes on recording tensors on the GPU, and all that a rule
    logs, but a plain number counts only in the steps that Python runs.
    """
    if (symbols := traced.get()) is not None:
        symbols.append((_checked(name), value))
    elif _current is not None:
        _current.add(name, value)


def current() -> "Logbook | None":
    """Return the logbook that is collecting, if any is."""
    return _current


def _checked(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise refusal("a logged name", f"text of 1 to {LONGEST_NAME} characters", name)
    return name


class Logbook:
    """Keeps a total and a count for each name. Those of tensors stay on their device."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}
        self._numbers: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._tables: dict[object, tuple[Sequence[str], Any]] = {}

    @contextmanager
    def collecting(self) -> Iterator["Logbook"]:
        """Send what is logged inside this block here. It may be entered again and again."""
        global _current
        previous, _current = _current, self
        try:
            yield self
        finally:
            _current = previous

    def add(self, name: str, value: Any) -> None:
        """Add one value to its name's total, without waiting for a device."""
        is_tensor = hasattr(value, "detach")
        is_array = not is_tensor and getattr(value, "size", None) == 1
        if not (value.numel() == 1 if is_tensor else is_array or isinstance(value, Real)):
            expected = "one number, such as a tensor's norm() or mean()"
            raise refusal(f"what is logged as {name!r}", expected, value)
        self._admit(name)
        if not is_tensor:
            self._tally(name, float(value.item() if is_array else value), 1)
            return
        value, key = value.detach().reshape(()), (name, value.device)
        if key not in self._tables:
            import torch

            with torch.inference_mode(False):  # or only inference could add to it
                self._tables[key] = [name], value.new_zeros((1, 2), dtype=torch.float64)
        total, count = self._tables[key][1][0]
        total.add_(value)  # in place, so that a replay adds to it too
        count.add_(1)

    def follow(self, names: Sequence[str], table: Any) -> None:
        """Include a tensor that kernels add to. A row has each name's total, and then a count."""
        if id(table) not in self._tables:
            for name in names:
                self._admit(name)
            self._tables[id(table)] = names, table

    def take(self) -> dict[str, float]:
        """Return each name's mean since the last call. This waits for the device."""
        for names, table in self._tables.values():
            *totals, count = table.double().sum(0).tolist()
            table.zero_()
            for name, total in zip(names, totals, strict=True):
                self._tally(name, total, count)
        tallies = {name: self._numbers.pop(name, (0, 0)) for name in self._names}
        return {name: total / count for name, (total, count) in tallies.items() if count}

    def _tally(self, name: str, total: float, count: float) -> None:
        tally = self._numbers[name]
        tally[0] += total
        tally[1] += count

    def _admit(self, name: str) -> None:
        if _checked(name) not in self._names and len(self._names) == MOST_NAMES:
            raise ValueError(
                f"{name!r} is one more than the {MOST_NAMES} names that can be logged: "
                "use the same names at every step"
            )
        self._names[name] = None
