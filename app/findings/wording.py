"""Writes the numbers in findings, with the digits that matter."""

from collections.abc import Iterator

from optbench.schema.findings import Finding

# A detector yields its findings, and a string for each thing that it could not judge.
Report = Iterator[Finding | str]


class Unchecked(str):
    """A note that says why learning or speed could not be checked at all."""


def figure(value: float) -> float:
    """Round a measurement to the digits worth reporting."""
    return float(f"{value:.4g}")


def apart(one: float, other: float) -> tuple[str, str]:
    """Write two numbers with enough digits to tell them apart."""
    digits = next((n for n in range(3, 9) if f"{one:.{n}g}" != f"{other:.{n}g}"), 3)
    return written(one, digits), written(other, digits)


def written(value: float, digits: int = 3) -> str:
    """Write a number to `digits` significant digits, or in full if it is in the thousands."""
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e6 else f"{value:.{digits}g}"


def against(now: float, was: float) -> str:
    """Compare two times in words: "50% longer: 3 s against 2 s"."""
    ratio = now / was
    if ratio >= 2:
        change = f"{written(ratio)} times as long"
    elif abs(ratio - 1) < 0.005:
        change = "as long as before"
    else:
        change = f"{abs(ratio - 1):.0%} {'longer' if ratio > 1 else 'less time'}"
    return f"{change}: {written(now)} s against {written(was)} s"
