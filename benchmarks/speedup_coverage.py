"""Measures how often a speed-up's interval holds the truth, on curves where that is known.

python -m benchmarks.speedup_coverage [STUDIES]
"""

import sys
from collections import defaultdict

import numpy as np

from harness.simulated_speedups import DESIGNS, cases, coverage


def main(studies: int) -> None:
    print("| design | estimate | covered | worst shape and noise | both ends | high / low |")
    print("|---|---|---|---|---|---|")
    for design in DESIGNS:
        for at in [None] if design == "one horizon" else [None, 0]:
            found = {case: coverage(case, studies, at) for case in cases(design)}
            groups = defaultdict(list)
            for case, own in found.items():
                groups[case.shape, case.noise].append(own.covered)
            least, (shape, noise) = min((np.mean(own), key) for key, own in groups.items())
            covered, closed, widths = np.array(list(found.values())).T
            print(
                f"| {design} | {'overall' if at is None else 'at the shortest'} "
                f"| {covered.mean():.1%} | {least:.1%} ({shape}, {noise}) "
                f"| {closed.mean():.0%} | {np.nanmedian(widths):.2f} |"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
