"""Keeps state in 8 bits. This is written in symbols, so that every back end runs the same code.

Each group of elements has a float32 scale, and an element's code counts steps of a root of its
value, which gives small elements finer steps. Rounding up or down is at random, and in proportion,
so that changes of less than a step still add up.
"""

import math

from optim.rules.symbols import at_least, sqrt
from optim.rules.values import Value, apply, as_number, where

GROUP = 128  # elements that lie side by side in memory
CODES = {"signed": "int8", "sizes": "uint8", "squares": "uint8"}  # for each kind of state
GROUPING = ":grouping"  # in the state: the order of the dimensions along which the groups run
ROUNDINGS = ":roundings"  # a counter, from which the random numbers follow
# Element i's random number at rounding t is the top 16 of the 32 bits of i·ALONG + t·ONWARD. With
# these irrational shares of 2**32, any few steps and any few neighbours are spread evenly.
ALONG, ONWARD = 0x6A09E667, 0x61C88647
# Just short of the last code, so that neither rounding nor the random number can pass it.
SIGNED_STEPS, POSITIVE_STEPS = 126.99, 254.99


def buffers(name: str, kind: str) -> dict[str, str]:
    """Name the tensors that hold this state, with their types: its codes, and then its scales."""
    scales = ("unit",) if kind == "signed" else ("unit", "least")
    return {f"{name}:{kind}": CODES[kind]} | {f"{name}:{scale}": "float32" for scale in scales}


def is_scale(name: str) -> bool:
    """Tell whether this buffer has a number for each group, and not for each element."""
    return name.endswith((":unit", ":least"))


def noise() -> tuple[Value, Value]:
    """Return a random number from 0 to 1 for each element, and the counter's next value."""
    count = Value("counter", (), ROUNDINGS)
    return apply("noise", as_number(count, per_element=True)), (count + 1) % 2**23


def unpacked(name: str, kind: str) -> Value:
    codes, unit, *least = (Value("load", (), each, True) for each in buffers(name, kind))
    if kind == "signed":
        root = codes * unit
        return root * abs(root)
    square = (codes * unit + least[0]) ** 2
    return square**2 if kind == "squares" else square


def packed(name: str, kind: str, value: Value, dither: Value) -> dict[str, Value]:
    """Return what to store in each of the state's buffers."""
    root = sqrt(abs(value) if kind == "signed" else sqrt(value) if kind == "squares" else value)
    root = where(root < math.inf, root, 0)  # or one NaN would spoil its whole group
    most = apply("largest", root, detail=f"most {name}")
    if kind == "signed":
        offset = apply("kept", where(value < 0, -root, root), detail=name)
        scales = [most / SIGNED_STEPS]
    else:
        # A divisor stays above a signed state's finest step, whose rounding it would magnify.
        least = at_least(-apply("largest", -root, detail=f"least {name}"), most / 128)
        offset = at_least(apply("kept", root, detail=name) - least, 0)
        scales = [(most - least) / POSITIVE_STEPS, least]
    codes = apply("floor", offset * (1 / at_least(scales[0], 1e-30)) + dither)
    return dict(zip(buffers(name, kind), [codes, *scales], strict=True))
