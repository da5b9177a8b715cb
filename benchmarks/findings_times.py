"""How often slowdowns are found from epoch times alone, beside asv's step detector.

    pip install asv
    python -m benchmarks.findings_times [FILE ...]

Each file holds a JSON list of healthy runs, each a list of seconds. The runs are laid end to end
and cut into stretches that do not overlap. Every stretch is judged as it is, and with slowdowns
planted in it that end 30% above where it began.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from app.findings import diagnose
from app.findings.series import Floats
from optbench.schema.measures import Epoch

DATA = Path(__file__).parents[1] / "harness/data"
LENGTHS = (5, 10, 20, 100)
HEIGHT = 0.3
ASV_THRESHOLD = 0.05  # its default

# Each maps the progress of a run, from 0 to 1, to the share of the slowdown that has arrived.
SHAPES: dict[str, Callable[[Floats], Floats]] = {
    "healthy": np.zeros_like,
    "ramp from the start": lambda x: x,
    "ramp from a quarter": lambda x: ((x - 0.25) / 0.75).clip(0),
    "ramp from halfway": lambda x: (2 * x - 1).clip(0),
    "ramp that steepens": lambda x: x**2,
    "ramp that levels off": lambda x: 1 - (1 - x) ** 2,
    "step at a quarter": lambda x: 1.0 * (x > 0.25),
    "step at halfway": lambda x: 1.0 * (x > 0.5),
    "step at three quarters": lambda x: 1.0 * (x >= 0.75),
}


def ours(seconds: Floats) -> bool:
    return diagnose([Epoch(epoch=i, seconds=s) for i, s in enumerate(seconds, 1)]).regression


def asv(seconds: Floats) -> bool:
    from asv import step_detect  # only the comparisons need it

    steps = step_detect.detect_steps(seconds.tolist())
    return bool(step_detect.detect_regressions(steps, ASV_THRESHOLD)[2])


def stretches(runs: list[list[float]], length: int) -> list[Floats]:
    seconds = np.concatenate(runs)
    return [seconds[end - length : end] for end in range(length, len(seconds) + 1, length)]


def print_rates(runs: list[list[float]]) -> None:
    cut = {length: found for length in LENGTHS if (found := stretches(runs, length))}
    print("| % flagged: ours / asv |", *(f"{n} epochs ({len(cut[n])}) |" for n in cut))
    print("|---" * (len(cut) + 1) + "|")
    for name, shape in SHAPES.items():
        cells = []
        for length, healthy in cut.items():
            factors = 1 + HEIGHT * shape(np.linspace(0, 1, length))
            rates = [np.mean([judge(s * factors) for s in healthy]) for judge in (ours, asv)]
            cells.append(f"{100 * rates[0]:.0f} / {100 * rates[1]:.0f} |")
        print(f"| {name} |", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    for file in parser.parse_args().files or sorted(DATA.glob("epoch-seconds*.json")):
        print(f"\n{file.name}\n")
        print_rates(json.loads(file.read_text()))


if __name__ == "__main__":
    main()
