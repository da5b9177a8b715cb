"""Reads a problem's data, in whichever form it was given, as batches of chosen examples."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate

from app.catalog.info import ProblemError
from optbench.problem import Problem

FORMS = "a Dataset with __len__ and __getitem__, or a tuple or dict of tensors"


class Examples:
    """One of a problem's sets. `tensors` is all of it as one batch, if it was given like that."""

    def __init__(self, name: str, given: Any, collate_fn: Callable[[Any], Any] | None) -> None:
        self.name, self.given, self.collate_fn = name, given, collate_fn
        self.tensors: Any = None
        if isinstance(given, DataLoader):
            raise ProblemError(f"{name} is a DataLoader: give its .dataset, and any collate_fn.")
        is_short_list = isinstance(given, list) and len(given) in (2, 3) and not collate_fn
        if is_short_list and all(isinstance(each, Tensor | np.ndarray) for each in given):
            raise ProblemError(
                f"{name} is a list, which holds examples: give whole tensors as a tuple."
            )
        if type(given) is TensorDataset:
            given = given.tensors
        if isinstance(given, Tensor | np.ndarray):
            given = _as_column(given)
            self.tensors = given if isinstance(given, Tensor) else None
        self._dataset = given
        if isinstance(given, tuple | Mapping):
            self._dataset = columns = Columns(name, given)
            self.tensors = columns.whole if columns.are_tensors else None
        if collate_fn:
            self.tensors = None
        is_indexed = all(hasattr(self._dataset, each) for each in ("__len__", "__getitem__"))
        if not is_indexed or isinstance(given, IterableDataset | str) or hasattr(given, "iloc"):
            raise ProblemError(f"{name} must be {FORMS}, not {type(given).__name__}.")
        self.count = len(self._dataset)
        if not self.count:
            raise ProblemError(f"{name} has no examples.")

    def batch(self, rows: list[int]) -> Any:
        """Read and collate these examples, as a DataLoader does."""
        if several := getattr(self._dataset, "__getitems__", None):
            items = several(rows)
        else:
            items = [self._dataset[row] for row in rows]
        if self.collate_fn:
            return self.collate_fn(items)
        try:
            return default_collate(items)
        except (RuntimeError, TypeError, KeyError) as error:
            raise ProblemError(
                f"The examples of {self.name} cannot be stacked into a batch: {error}. Give the "
                "Problem a collate_fn."
            ) from None

    def spread(self, count: int) -> list[int]:
        """Choose at most so many examples, from the first to the last."""
        rows: list[int] = np.linspace(0, self.count - 1, min(count, self.count), dtype=int).tolist()
        return rows


class Columns:
    """A tuple or dict of equally long sequences, as a Dataset of their rows."""

    def __init__(self, name: str, given: Any) -> None:
        self._keys = list(given) if isinstance(given, Mapping) else None
        self._kind = getattr(given, "_make", tuple)
        self._columns = [
            Columns(name, each) if isinstance(each, Mapping) else _as_column(each)
            for each in (given.values() if self._keys else given)
        ]
        try:
            lengths = [len(column) for column in self._columns]
        except TypeError:
            raise ProblemError(f"Each part of {name} must have a row for each example.") from None
        if len(set(lengths)) != 1:
            raise ProblemError(
                f"The parts of {name} must be equally long, and have {lengths} rows."
            )
        parts = [each.whole if isinstance(each, Columns) else each for each in self._columns]
        self.whole: Any = self._joined(parts)
        self.are_tensors: bool = all(
            each.are_tensors if isinstance(each, Columns) else isinstance(each, Tensor)
            for each in self._columns
        )

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, row: int) -> Any:
        return self._joined([column[row] for column in self._columns])

    def _joined(self, parts: Sequence[Any]) -> Any:
        return dict(zip(self._keys, parts, strict=True)) if self._keys else self._kind(parts)


def _as_column(given: Any) -> Any:
    """Turn an array of numbers into a tensor. A mapped file stays one, since it may be huge."""
    if isinstance(given, Tensor):
        return given.detach()
    if isinstance(given, np.memmap) or not hasattr(given, "__array__"):
        return given
    array = np.asarray(given)
    if array.dtype.kind not in "biufc":
        return array
    return torch.from_numpy(np.require(array, None, ["C", "W"]))


def sets_of(problem: Problem) -> dict[str, Examples]:
    names = ("train", "validation") if problem.test is None else ("train", "validation", "test")
    return {name: Examples(name, getattr(problem, name), problem.collate_fn) for name in names}


def mapped(
    change: Callable[[Tensor], Any], value: Any, other: Callable[[Any], Any] = lambda each: each
) -> Any:
    """Copy a batch's containers, with `change` applied to its tensors and `other` to the rest."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)([mapped(change, each, other) for each in value])
    if isinstance(value, MutableMapping):
        made = copy.copy(value)
        for key, each in value.items():
            made[key] = mapped(change, each, other)
        return made
    if hasattr(value, "to"):  # such as a packed sequence, some of which must stay on the CPU
        return other(value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(mapped(change, each, other) for each in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for name in (each.name for each in dataclasses.fields(value)):
            object.__setattr__(record, name, mapped(change, getattr(value, name), other))
        return record
    return other(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value, found.append)
    return found


def moved(batch: Any, device: torch.device) -> Any:
    def move(each: Any) -> Any:
        return each.to(device) if hasattr(each, "to") else each

    return mapped(move, batch, move)


def outline(value: Any) -> str:
    """Describe a batch in a few words, as in `(float32[4, 3], int64[4])`."""
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {outline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(outline, value[:6]))})"
    return type(value).__name__
