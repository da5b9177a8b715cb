"""Reads through a user's examples once, to hash them and to see whether they can be kept."""

import hashlib
import pickle
import random
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from app.catalog.kinds import Tick
from app.catalog.problems.examples import Examples, leaves, mapped
from workers.training import process

AT_ONCE = 64  # examples
HASHED_BYTES = 1 << 30  # of a larger Dataset, only a sample is hashed
SAMPLED = 1024
SEARCHED_DEPTH, SEARCHED_ITEMS = 6, 200  # for generators: a longer container holds data
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
CPU = torch.device("cpu")


class Survey:
    """Holds a set's `fingerprint`, and its `tensors` if they can stand in for reading it.

    They can if they fit in `room` bytes, no reading drew a random number, and a second reading
    gave the same examples.
    """

    def __init__(self, examples: Examples, functions: list[Any], room: float, tick: Tick) -> None:
        """`functions` are those that will be called with its batches."""
        self._examples, self._tick = examples, tick
        self.tensors, self.repeats = examples.tensors, True
        self._generators = _generators_in([examples.given, examples.collate_fn, *functions])
        if self.tensors is not None:
            self.fingerprint = _hash(self.tensors)
        else:
            self._read_through(room)

    def _read_through(self, room: float) -> None:
        examples, first = self._examples, list[Any]()
        rows = examples.spread(AT_ONCE)
        is_random, parts = self._read(rows, first)[1], leaves(first)
        size = examples.count / len(rows) * sum(getattr(each, "nbytes", 8) for each in parts)
        is_fixed = not (is_random or examples.collate_fn)
        is_fixed = is_fixed and all(isinstance(each, Tensor) for each in parts)
        # Only data that may be kept repays a whole reading. This machine's memory must not decide
        # which examples are hashed.
        is_whole = is_fixed and size <= HASHED_BYTES
        rows = examples.spread(examples.count if is_whole else SAMPLED)
        kept: list[Any] | None = [] if is_fixed and size <= room else None
        hashes, has_drawn = self._read(rows, kept if is_whole else None)
        again = self._read(rows[: SAMPLED if is_fixed else AT_ONCE])[0]
        self.repeats = again == hashes[: len(again)]
        self.fingerprint = _hash([examples.count, hashes if self.repeats else None])
        if kept is not None and self.repeats and not has_drawn:
            has_drawn = not is_whole and self._read(examples.spread(examples.count), kept)[1]
            self.tensors = None if has_drawn else _joined(kept)

    def seed_generators(self, seed: int, epoch: int) -> None:
        """Seed the generators of the user's code, so that a checkpoint need not save them."""
        for place, generator in enumerate(self._generators):
            number = int(np.random.SeedSequence([seed, epoch, place]).generate_state(1)[0])
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(number).state
            elif isinstance(generator, torch.Generator):
                generator.manual_seed(number)
            else:
                generator.seed(number)

    def _read(self, rows: list[int], kept: list[Any] | None = None) -> tuple[list[str], bool]:
        """Hash these examples in batches, and tell whether that drew any random number."""
        process.seed_everything(0, 0, CPU)
        self.seed_generators(0, 0)
        before, hashes = self._random_state(), []
        for start in range(0, len(rows), AT_ONCE):
            self._tick()
            hashes.append(_hash(batch := self._examples.batch(rows[start : start + AT_ONCE])))
            if kept is not None:
                kept.append(batch)
        return hashes, self._random_state() != before

    def _random_state(self) -> str:
        own = [
            each.get_state() if isinstance(each, torch.Generator) else each
            for each in self._generators
        ]
        return _hash([torch.get_rng_state(), np.random.get_state(), random.getstate(), own])


def _joined(batches: list[Any]) -> Any:
    """Join batches into one, or return None if their shapes or their types differ."""
    parts = [leaves(batch) for batch in batches]
    if len({tuple((each.shape[1:], each.dtype) for each in part) for part in parts}) > 1:
        return None
    whole = (torch.cat(each).detach() for each in zip(*parts, strict=True))
    is_dense = all(each.layout == torch.strided for each in parts[0])
    return mapped(lambda _: next(whole), batches[0]) if is_dense else None


def _hash(value: Any) -> str:
    """Hash a batch by its contents. An object that cannot be pickled counts by its class."""
    hasher = hashlib.sha256()

    class Hashing(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if not isinstance(part, Tensor):
                return NotImplemented
            flat = part.detach().to_dense().cpu().contiguous().reshape(-1)
            hasher.update(flat.as_strided([len(flat)], [1]).view(torch.uint8).numpy().data)
            return str, (f"{part.dtype}{tuple(part.shape)}",)

    pickler = Hashing(SimpleNamespace(write=hasher.update), protocol=4)
    pickler.fast = True  # or the hash would depend on which equal objects are one object
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError):
        parts = leaves(value)
        return _hash([e if isinstance(e, Tensor | str) else type(e).__name__ for e in parts])
    return hasher.hexdigest()[:16]


def _generators_in(level: list[Any]) -> list[Any]:
    """Find the random generators that these objects hold, or that their code names."""
    seen: dict[int, Any] = {}
    for _ in range(SEARCHED_DEPTH):
        new = {id(each): each for each in level if id(each) not in seen}
        seen |= new
        level = [part for each in new.values() for part in _parts(each)]
    found = (each for each in seen.values() if isinstance(each, GENERATORS))
    return [each for each in found if not isinstance(each, random.SystemRandom)]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        if len(value) <= SEARCHED_ITEMS:
            yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, FunctionType):
        yield from (value.__globals__.get(name) for name in value.__code__.co_names)
        with suppress(ValueError):  # a variable that has no value yet
            yield from (cell.cell_contents for cell in value.__closure__ or ())
    elif not isinstance(value, Tensor | type | ModuleType):
        yield from getattr(value, "__dict__", {}).values()
        yield from (getattr(type(value), name, None) for name in ("__getitem__", "__call__"))
