"""Batches from token files, which are mapped and never held: memory does not grow with them."""

import hashlib
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from app.catalog.kinds import Tick
from app.catalog.kinds.tokens import TokenFiles, check_largest
from optbench.schema.job import JobSpec
from workers.training.data.batches import Batch, Batches, Dataset, Picks
from workers.training.data.locking import OnStage, locked
from workers.training.data.text import EVALUATED_WINDOWS, spread_windows
from workers.training.errors import TrainingError

HASHED_BYTES = 1 << 20  # at a time
MAPPED_WINDOWS = 8  # at a time. The system maps up to 2 MiB around each.
PREVIEWED_STEPS = 64
SHUFFLE_ROUNDS = 6
# With a large vocabulary, the logits take nearly all of an evaluation's time and memory.
LARGE_VOCABULARY, EVALUATED_TOKENS, FEWEST_WINDOWS = 4096, 1 << 14, 64
LOGITS_AT_ONCE = 1 << 22
COUNTED_WINDOWS, COUNTED_LENGTH = 1024, 1024


class TokenFile:
    def __init__(self, path: Path, dtype: str) -> None:
        self._path = path
        with path.open("rb") as file:
            self._status = os.fstat(file.fileno())
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._map.madvise(mmap.MADV_RANDOM)
        self._tokens = np.frombuffer(self._map, dtype)

    def windows(self, starts: NDArray[Any], length: int) -> NDArray[Any]:
        """Copy out `length` tokens from each start, and give the file's pages back."""
        with suppress(OSError):  # a file that was removed or replaced stays mapped as it was
            now, then = self._path.stat(), self._status
            if now.st_ino == then.st_ino and now.st_mtime_ns != then.st_mtime_ns:
                raise TrainingError(f"{self._path} was written to while the job read it.")
        found = np.empty((len(starts), length), np.int64)
        for number, start in enumerate(starts.tolist(), 1):
            found[number - 1] = self._tokens[start : start + length]
            if number % MAPPED_WINDOWS == 0 or number == len(starts):
                self._map.madvise(mmap.MADV_DONTNEED)
        return found


@dataclass(frozen=True)
class MappedTokens(Dataset):
    train: TokenFile  # jobs train on its start, and validate on its end
    test: TokenFile
    device: torch.device


def map_tokens(
    files: TokenFiles, device: torch.device, record: Path, on_stage: OnStage, tick: Tick
) -> MappedTokens:
    """Map the files. They are read through only once on a machine, and `record` keeps the hash."""
    parts = [TokenFile(path, files.dtype) for path in (files.train, files.test)]
    with locked(record.with_suffix(".lock"), on_stage, tick):
        if not (record.exists() and (fingerprint := record.read_text())):
            on_stage("decoding")
            fingerprint = _check_and_hash(files, tick)
            with suppress(OSError):  # on a full disk this job can still run
                record.write_text(fingerprint)
    return MappedTokens(files.info, fingerprint, parts[0], parts[1], device)


def _check_and_hash(files: TokenFiles, tick: Tick) -> str:
    info = files.info
    digest = hashlib.sha256(f"{info.classes} {info.train_size} {info.test_size}".encode())
    for path in files.train, files.test:
        with path.open("rb") as file:
            while block := file.read(HASHED_BYTES):
                tick()
                check_largest(path, int(np.frombuffer(block, files.dtype).max()), info.classes)
                digest.update(block)
    return digest.hexdigest()[:16]


class TokenBatches(Batches):
    """On a CPU a step reads its own windows. A GPU's replay cannot, so its picks hold them."""

    def __init__(self, data: MappedTokens, spec: JobSpec, context: int) -> None:
        super().__init__(data.info, spec)
        self._data, self._spec, self._context = data, spec, context
        self.pixels = context * max(1, data.info.classes // 32)
        self._reads_ahead = data.device.type != "cpu"

    def shuffle(self, random: np.random.Generator) -> Picks:
        """Draw only the first steps of a pass, since a whole one may not fit in memory."""
        return self._draw(random, slice(0, PREVIEWED_STEPS))

    def _draw(self, random: np.random.Generator, steps: slice) -> Picks:
        first, last, _ = steps.indices(self.steps_per_pass)
        shift = int(random.integers(self._spec.train_size - self.count * self._context))
        order = shuffled(np.arange(first * self.size, last * self.size), self.count, random)
        starts = (shift + self._context * order).reshape(-1, self.size)
        if not self._reads_ahead:
            return Picks(torch.from_numpy(starts)[:, None])
        read = (self._data.train.windows(each, self._context + 1).T for each in starts)
        tokens = np.stack([each.astype(np.int32) for each in read])
        return Picks(torch.as_tensor(tokens, device=self._data.device))

    def batch(self, picks: Picks) -> Batch:
        if self._reads_ahead:
            return _shifted(picks.examples.T.long().contiguous())
        return self._read(self._data.train, picks.examples[0].numpy(), self._context)

    def validation(self, size: int) -> Iterator[Batch]:
        held_out = self._spec.validation_size
        return self._spread(self._data.train, self._data.info.train_size - held_out, held_out, size)

    def test(self, size: int) -> Iterator[Batch]:
        return self._spread(self._data.test, 0, self._data.info.test_size, size)

    def counts(self) -> Tensor:
        """Count each token in a sample of the training set."""
        starts, length = spread_windows(self._spec.train_size, COUNTED_LENGTH, COUNTED_WINDOWS)
        sample = self._data.train.windows(starts, length).ravel()
        counts = np.bincount(sample, minlength=self._data.info.classes)
        return torch.as_tensor(counts, device=self._data.device)

    def _spread(self, file: TokenFile, first: int, tokens: int, size: int) -> Iterator[Batch]:
        most, classes = EVALUATED_WINDOWS, self._data.info.classes
        if classes > LARGE_VOCABULARY:
            most = min(most, max(FEWEST_WINDOWS, EVALUATED_TOKENS // self._context))
        starts, length = spread_windows(tokens, self._context, most)
        size = min(size, max(1, LOGITS_AT_ONCE // (length * classes)))
        for at in range(0, len(starts), size):
            yield self._read(file, first + starts[at : at + size], length)

    def _read(self, file: TokenFile, starts: NDArray[Any], length: int) -> Batch:
        return _shifted(torch.as_tensor(file.windows(starts, length + 1), device=self._data.device))


def shuffled(places: NDArray[Any], count: int, random: np.random.Generator) -> NDArray[Any]:
    """Give what stands at these places in a random order of `count` numbers, which is never built.

    A Feistel network permutes the numbers below a power of four. Repeating it on those that land
    beyond `count` leaves a permutation of the rest.
    """
    half = np.uint64((count.bit_length() + 1) // 2)
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = random.integers(1 << 63, size=(SHUFFLE_ROUNDS, 3), dtype=np.uint64) | np.uint64(1)
    found, outside = places.astype(np.uint64), np.arange(len(places))
    while len(outside):
        left, right = found[outside] >> half, found[outside] & mask
        for offset, first, second in keys:
            mixed = (right + offset) * first
            mixed = (mixed ^ (mixed >> np.uint64(32))) * second
            left, right = right, left ^ ((mixed >> np.uint64(32)) & mask)
        found[outside] = (left << half) | right
        outside = outside[found[outside] >= count]
    return found.astype(np.int64)


def _shifted(tokens: Tensor) -> Batch:
    return tokens[:, :-1], tokens[:, 1:]
