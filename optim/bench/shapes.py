"""Provides the parameter sets to time: the shapes of real models, and the user's own."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]
MAX_TENSORS = 100_000


def _linear(inputs: int, outputs: int) -> list[Shape]:
    return [(outputs, inputs), (outputs,)]


def _conv_and_norm(inputs: int, outputs: int, kernel: int) -> list[Shape]:
    return [(outputs, inputs, kernel, kernel), (outputs,), (outputs,)]


def _resnet(depths: tuple[int, ...], bottleneck: bool) -> Iterator[Shape]:
    yield from _conv_and_norm(3, 64, 7)
    inputs = 64
    for width, depth in zip((64, 128, 256, 512), depths, strict=True):
        outputs = 4 * width if bottleneck else width
        for _ in range(depth):
            yield from _conv_and_norm(inputs, width, 1 if bottleneck else 3)
            yield from _conv_and_norm(width, width, 3)
            if bottleneck:
                yield from _conv_and_norm(width, outputs, 1)
            if inputs != outputs:
                yield from _conv_and_norm(inputs, outputs, 1)
            inputs = outputs
    yield from _linear(inputs, 1000)


def _vit(width: int, depth: int) -> Iterator[Shape]:
    norm: list[Shape] = [(width,), (width,)]
    yield from [(1, 1, width), (1, 197, width), (width, 3, 16, 16), (width,)]
    for _ in range(depth):
        yield from norm + _linear(width, 3 * width) + _linear(width, width)
        yield from norm + _linear(width, 4 * width) + _linear(4 * width, width)
    yield from norm + _linear(width, 1000)


SETS: dict[str, list[Shape]] = {
    "mlp": [shape for sizes in pairwise((784, 256, 128, 10)) for shape in _linear(*sizes)],
    "small": [(32, 32)] * 200,
    "single-1k": [(32, 32)],
    "single-1m": [(1024, 1024)],
    "single-16m": [(4096, 4096)],
    "resnet18": list(_resnet((2, 2, 2, 2), bottleneck=False)),
    "resnet50": list(_resnet((3, 4, 6, 3), bottleneck=True)),
    "vit-small": list(_vit(384, 12)),
}


def parse(text: str) -> list[Shape]:
    """Read a set's name, or shapes such as `512x256*4,512`, where `*` repeats one."""
    if text in SETS:
        return SETS[text]
    shapes: list[Shape] = []
    for item in text.split(","):
        found = re.fullmatch(
            r"([1-9]\d{0,11}(?:x[1-9]\d{0,11})*)(?:\*([1-9]\d{0,11}))?", item.strip()
        )
        if not found:
            raise ValueError(
                f"{item!r} is neither a shape such as 512x256*4 nor one of {', '.join(SETS)}"
            )
        repeats = int(found[2] or 1)
        if len(shapes) + repeats > MAX_TENSORS:
            raise ValueError(f"a parameter set may hold at most {MAX_TENSORS:,} tensors")
        shapes += [tuple(map(int, found[1].split("x")))] * repeats
    return shapes


def elements(shapes: list[Shape]) -> int:
    return sum(map(math.prod, shapes))
