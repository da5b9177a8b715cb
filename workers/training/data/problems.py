"""Batches of a user's problem: from tensors on the device if that changes nothing, or streamed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from app.catalog.kinds import Tick
from app.catalog.problems.examples import Examples, leaves, mapped, moved, sets_of
from app.catalog.problems.trial import describe
from app.digest import digest
from app.hosting.machine import usable_memory
from optbench.problem import Problem
from optbench.schema.catalog import ProblemInfo
from optbench.schema.job import JobSpec
from workers.training.data.batches import Batch, Batches, Dataset, Picks, fixed_order
from workers.training.data.surveying import Survey
from workers.training.errors import TrainingError

KEPT_SHARE = 0.1  # of a device's memory, for each set: other workers and the model need the rest
DOES_NOT_REPEAT = (
    "The examples of {} differ between two readings with the same seeds, so this job does not "
    "repeat or resume exactly, and a change to them is not noticed. Draw from torch's, NumPy's or "
    "Python's global generator."
)


class Source:
    """Gives batches of one set. It is `kept` unless it is random, ragged or too large."""

    def __init__(
        self, examples: Examples, problem: Problem, device: torch.device, tick: Tick
    ) -> None:
        self._examples, self._device = examples, device
        functions = [problem.loss, *problem.metrics.values()]
        self.survey = Survey(examples, functions, KEPT_SHARE * usable_memory(), tick)
        self.kept, self.home = self.survey.tensors, torch.device("cpu")
        room = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else np.inf
        if self.kept is not None:
            if sum(each.nbytes for each in leaves(self.kept)) <= KEPT_SHARE * room:
                self.home = device
            self.kept = moved(self.kept, self.home)

    def batch(self, rows: Tensor) -> Batch:
        if self.kept is None:
            batch = self._examples.batch(rows.tolist())
        else:
            batch = mapped(partial(torch.index_select, dim=0, index=rows), self.kept)
        return batch if self.home == self._device else moved(batch, self._device), rows

    def rows(self, count: int) -> Tensor:
        """Choose `count` examples: all in their own order, or always the same random ones."""
        total = self._examples.count
        if count > total:
            raise TrainingError(
                f"The job needs {count:,} examples of {self._examples.name}, which now has "
                f"{total:,}. Submit it again."
            )
        rows = np.arange(total) if count == total else np.sort(fixed_order(total)[:count])
        return torch.as_tensor(rows, device=self.home)


@dataclass(frozen=True)
class ProblemData(Dataset):
    info: ProblemInfo
    problem: Problem
    sources: dict[str, Source]
    device: torch.device

    @property
    def notes(self) -> list[str]:
        varying = [name for name, each in self.sources.items() if not each.survey.repeats]
        return [DOES_NOT_REPEAT.format(" and ".join(varying))] if varying else []


def place_problem(name: str, problem: Problem, device: torch.device, tick: Tick) -> ProblemData:
    sources = {part: Source(each, problem, device, tick) for part, each in sets_of(problem).items()}
    hashes = [source.survey.fingerprint for source in sources.values()]
    fingerprint = digest(hashes, list(problem.directions.items()))[:16]
    return ProblemData(describe(name, problem), fingerprint, problem, sources, device)


class ProblemBatches(Batches):
    """Pairs each of the user's batches, which holds its own targets, with its examples' rows."""

    pixels = 1

    def __init__(self, data: ProblemData, spec: JobSpec) -> None:
        super().__init__(data.info, spec.model_copy(update={"validation_size": 0}))
        self._sources, self._train = data.sources, data.sources["train"]
        counts = {"train": spec.train_size, "validation": spec.validation_size}
        counts["test"] = data.info.test_size
        self._rows = {part: each.rows(counts[part]) for part, each in data.sources.items()}

    def shuffle(self, random: np.random.Generator) -> Picks:
        return Picks(self._rows["train"][self._order(random, self._train.home)][:, None])

    def epoch(self, seed: int, number: int) -> Picks:
        self._train.survey.seed_generators(seed, number)
        return super().epoch(seed, number)

    def training(self, random: np.random.Generator) -> Iterator[Batch]:
        self._train.survey.seed_generators(0, 0)
        return super().training(random)

    def batch(self, picks: Picks) -> Batch:
        return self._train.batch(picks.examples[0])

    def validation(self, size: int) -> Iterator[Batch]:
        return self._in_order("validation", size)

    def test(self, size: int) -> Iterator[Batch]:
        return self._in_order("test", size)

    def evaluated(self) -> dict[str, Callable[[int], Iterator[Batch]]]:
        return {"val": self.validation} | ({"test": self.test} if self.info.test_size else {})

    def _in_order(self, part: str, size: int) -> Iterator[Any]:
        """Yield batches of at most the job's size, on which a loss or its memory may depend."""
        source = self._sources[part]
        source.survey.seed_generators(0, 0)
        return map(source.batch, torch.split(self._rows[part], min(size, self.size)))
