"""Compares a run with a baseline by ratios to torch, which carry from one machine to another."""

import json
import math
import statistics
from pathlib import Path
from typing import NamedTuple

from optim.bench.results import SUBJECTS, TORCH_PEERS, YARDSTICK, Cell, Run, title


class Verdict(NamedTuple):
    passed: bool
    regressed: list[str]  # the cells' titles
    lines: list[str]


class Quartiles(NamedTuple):
    low: float
    middle: float
    high: float


def read_baseline(path: Path) -> Run:
    try:
        run: Run = json.loads(path.read_bytes())
        dict(run["arguments"])
        for cell in run["cells"]:
            _key(run, cell)
            if not all(0 < us < math.inf for times in _rounds(cell).values() for us in times):
                raise ValueError("times must be positive")
            for peer in _peers(cell):
                _ratios(cell, peer)
    except OSError as error:
        raise ValueError(f"cannot read the baseline {path}: {error.strerror}") from error
    except (LookupError, StopIteration, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not the output of --format json ({error!r})") from error
    return run


def compare(run: Run, baseline: Run, tolerance: float) -> Verdict:
    """Find the cells that regressed against a baseline.

    A cell regressed if its good rounds fall short of the baseline's bad ones by `tolerance`.

    That must hold against every torch peer: if it holds against only one, that peer has changed.
    """
    earlier = {_key(baseline, cell): cell for cell in baseline["cells"]}
    lines, matched, regressed = [], 0, []
    for cell in run["cells"]:
        old = earlier.get(_key(run, cell))
        shared = [peer for peer in _peers(cell) if old and peer in _peers(old)]
        if not old or not shared:
            lines.append(f"{title(cell)}: not in the baseline")
            continue
        pairs = [(_ratios(old, peer), _ratios(cell, peer)) for peer in shared]
        worse = all(now.high < before.low * (1 - tolerance) for before, now in pairs)
        matched += 1
        if worse:
            regressed.append(title(cell))
        before, now = pairs[0]
        lines.append(
            f"{title(cell)}: {before.middle:.2f}× {shared[0]} before, {now.middle:.2f}× now: "
            + ("REGRESSED" if worse else "ok")
        )
    summary = f"{len(regressed)} of {matched} cells regressed"
    lines.append(summary if matched else "no cell matches the baseline")
    return Verdict(matched > 0 and not regressed, regressed, lines)


def _key(run: Run, cell: Cell) -> str:
    setting = (run["machine"]["device"], run["arguments"]["fresh_gradients"])
    return json.dumps([title(cell), cell["hyperparameters"], setting], sort_keys=True)


def _rounds(cell: Cell) -> dict[str, list[float]]:
    return {timing["implementation"]: timing["round_us"] for timing in cell["timings"]}


def _peers(cell: Cell) -> list[str]:
    return [name for name in (*TORCH_PEERS, YARDSTICK) if name in _rounds(cell)]


def _ratios(cell: Cell, peer: str) -> Quartiles:
    """Return the quartiles, over the rounds, of how many times faster than `peer` ours was."""
    rounds = _rounds(cell)
    subject = next(rounds[name] for name in SUBJECTS if name in rounds)
    ratios = [theirs / ours for ours, theirs in zip(subject, rounds[peer], strict=True)]
    return Quartiles(*statistics.quantiles(ratios, n=4, method="inclusive"))
