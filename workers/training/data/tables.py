"""Batches of a table's rows, encoded with what the job's training rows alone show."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from app.catalog.tables.columns import Column
from app.catalog.tables.targets import predicting
from optbench.schema.catalog import TableInfo
from optbench.schema.job import JobSpec
from workers.training.data.batches import Batch, Batches, Dataset, Picks, fixed_order


class Encoded(NamedTuple):
    """The rows that have a target, in a fixed shuffle: training, then validation, then test."""

    inputs: Tensor
    targets: Tensor  # the numbers of classes, or N × 1 standardised values
    recipe: list[dict[str, Any]]  # how each column was encoded; the target is last


@dataclass(frozen=True)
class Table(Dataset):
    info: TableInfo
    columns: list[Column]
    device: torch.device
    _last: dict[Hashable, Encoded] = field(default_factory=dict)  # a study's jobs share it

    def encoded(self, info: TableInfo, train_size: int) -> Encoded:
        if (key := (info.target, info.task, train_size)) not in self._last:
            self._last.clear()
            self._last[key] = self._encode(info, train_size)
        return self._last[key]

    def _encode(self, info: TableInfo, train_size: int) -> Encoded:
        target = next(each for each in self.columns if each.info.name == info.target)
        rows = np.flatnonzero(~np.isnan(target.values))
        rows = rows[fixed_order(len(rows))]
        by_input = np.zeros((info.inputs, len(rows)), np.float32)
        at, recipe = 0, []
        for column in self.columns:
            if column is not target and (width := column.info.inputs):
                recipe.append(_fill(by_input[at : at + width], column, rows, train_size))
                at += width
        targets: NDArray[Any]
        if info.task == "classification":
            values, targets = np.unique(target.values[rows], return_inverse=True)
            how = {"classes": list(target.categories) or values.tolist()}
        else:
            standard, how = _standardised(target.values[rows], train_size, if_constant=1.0)
            targets = standard.astype(np.float32)[:, None]
        return Encoded(
            torch.from_numpy(by_input).T.contiguous().to(self.device),
            torch.as_tensor(targets, device=self.device),
            [*recipe, {"column": info.target, **how}],
        )


def _fill(inputs: NDArray[Any], column: Column, rows: NDArray[Any], known: int) -> dict[str, Any]:
    """Write a column's inputs, of which the first `known` rows are trained on, and say how."""
    values, has_flag = column.values[rows], bool(column.info.missing)
    is_missing = np.isnan(values)
    if column.categories:
        width, present = len(inputs) - has_flag, np.flatnonzero(~is_missing)
        inputs[np.minimum(values[present], width - 1).astype(int), present] = 1
        how: dict[str, Any] = {"categories": column.categories[:width]}
    else:
        inputs[0], how = _standardised(values, known, if_constant=0.0)
    if has_flag:
        inputs[-1] = is_missing
    # An input that training never sees would meet weights that are still random.
    unseen = np.flatnonzero(~inputs[:, :known].any(1))
    inputs[unseen] = 0
    return {"column": column.info.name, **how, "flags_missing": has_flag, "zero": unseen.tolist()}


def _standardised(
    values: NDArray[Any], known: int, if_constant: float
) -> tuple[NDArray[Any], dict[str, Any]]:
    """Scale values by the first `known` of them. A missing one becomes their mean."""
    trained = values[:known][~np.isnan(values[:known])]
    mean = float(trained.mean()) if len(trained) else 0.0
    scale = 1 / float(trained.std()) if len(trained) and np.ptp(trained) else if_constant
    return np.nan_to_num((values - mean) * scale), {"mean": mean, "scale": scale}


class TableBatches(Batches):
    def __init__(self, data: Table, spec: JobSpec) -> None:
        super().__init__(info := predicting(data.info, spec.predict), spec)
        self.encoded, self.pixels = data.encoded(info, spec.train_size), info.inputs
        self._validation = slice(info.train_size - spec.validation_size, info.train_size)

    def shuffle(self, random: np.random.Generator) -> Picks:
        return Picks(self._order(random, self.encoded.inputs.device)[:, None])

    def batch(self, picks: Picks) -> Batch:
        rows, (inputs, targets, _) = picks.examples[0], self.encoded
        return inputs.index_select(0, rows), targets.index_select(0, rows)

    def validation(self, size: int) -> Iterator[Batch]:
        return self._in_order(self._validation, size)

    def test(self, size: int) -> Iterator[Batch]:
        return self._in_order(slice(self._validation.stop, None), size)

    def _in_order(self, rows: slice, size: int) -> Iterator[Batch]:
        """Yield copies, since a plug-in's model may change its inputs."""
        inputs, targets = (torch.split(part[rows], size) for part in self.encoded[:2])
        return ((x.clone(), y.clone()) for x, y in zip(inputs, targets, strict=True))
