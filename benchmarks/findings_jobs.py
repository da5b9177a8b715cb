"""How often real jobs, with their evidence, get the right findings, beside asv's step detector.

    python -m benchmarks.findings_jobs FILE ...

The files come from `findings_record`.
"""

import argparse
import timeit
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from app.findings import Baseline, diagnose
from benchmarks import findings_times
from optbench.schema.findings import Diagnosis
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import Epoch

# The kind, phase and cause that each planted fault must be given.
FAULTS = {
    "growing-work": ("slowdown", "optimizer", "unknown"),
    "extra-work": ("slowdown", "optimizer", "unknown"),
    "rereading": ("slowdown", "optimizer", "memory_growth"),
    "backward-hooks": ("slowdown", "backward", "unknown"),
    "forward-hooks": ("slowdown", "forward", "unknown"),
    "hoarding": ("memory_growth", None, None),
    "rate-blow-up": ("divergence", None, None),
    "rate-jump": ("loss_regression", None, None),
    "overflowing": ("overflow", None, None),
    "tiny-rate": ("stalled", None, None),
}


class Recording(BaseModel):
    scenario: str
    onset: int | None  # the first epoch of the fault, or of the neighbour
    spec: JobSpec
    environment: Environment
    diverged: bool
    epochs: list[Epoch]

    def diagnose(self, *baselines: "Recording") -> Diagnosis:
        return diagnose(
            self.epochs,
            environment=self.environment,
            diverged=self.diverged,
            ended=not self.diverged,
            baselines=[Baseline("earlier", b.epochs, b.environment) for b in baselines],
        )

    def seconds(self) -> np.ndarray:
        return np.array([epoch.seconds for epoch in self.epochs])


def load(files: list[Path]) -> list[Recording]:
    lines = [line for file in files for line in file.read_text().splitlines()]
    return [Recording.model_validate_json(line) for line in lines]


def print_healthy(groups: dict[str, list[Recording]]) -> None:
    print("| runs | count | slowdown blamed on the run | on the machine | any regression | asv |")
    print("|---" * 6 + "|")
    for scenario in ("healthy", "neighbour"):
        diagnoses = [run.diagnose() for run in groups[scenario]]
        blames = [f.blame for d in diagnoses for f in d.findings if f.kind == "slowdown"]
        print(
            f"| {scenario} | {len(diagnoses)} | {blames.count('run')} | {blames.count('machine')} "
            f"| {sum(d.regression for d in diagnoses)} "
            f"| {sum(findings_times.asv(run.seconds()) for run in groups[scenario])} |"
        )


def print_faults(groups: dict[str, list[Recording]]) -> None:
    print("\n| fault | expected | runs | right | onset within an epoch | asv flags |")
    print("|---" * 6 + "|")
    for fault, expected in FAULTS.items():
        runs = groups[fault]
        errors = [
            finding.first_epoch - (1 if fault == "tiny-rate" else run.onset)
            for run in runs
            for finding in run.diagnose().findings
            if finding.blame == "run" and (finding.kind, finding.phase, finding.cause) == expected
        ]
        timed = expected[0] == "slowdown"
        print(
            f"| {fault} | {', '.join(filter(None, expected))} | {len(runs)} | {len(errors)} "
            f"| {sum(abs(error) <= 1 for error in errors)} "
            f"| {sum(findings_times.asv(run.seconds()) for run in runs) if timed else ''} |"
        )


def print_baselines(runs: list[Recording]) -> None:
    """Every healthy run against every other that differs only in its seed."""
    alike = defaultdict(list)
    for run in runs:
        alike[run.spec.model_dump_json(exclude={"seed"}), run.environment.hardware.threads] += [run]
    pairs = [(a, b) for group in alike.values() for a in group for b in group if a is not b]
    kinds = [finding.kind for a, b in pairs for finding in a.diagnose(b).findings]
    print(
        f"\nOf {len(pairs)} pairs of healthy runs, {kinds.count('slower_than_baseline')} were "
        f"called slower and {kinds.count('worse_than_baseline')} worse."
    )


def print_cost(run: Recording) -> None:
    for count in (20, 1_000, 10_000):
        epochs = [
            run.epochs[i * len(run.epochs) // count].model_copy(update={"epoch": i + 1})
            for i in range(count)
        ]
        call = partial(diagnose, epochs, environment=run.environment)
        print(f"{count} epochs are judged in {1e3 * min(timeit.repeat(call, number=1)):.1f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    groups = defaultdict(list)
    for recording in load(parser.parse_args().files):
        groups[recording.scenario].append(recording)
    print_healthy(groups)
    print_faults(groups)
    print_baselines(groups["healthy"] + groups["neighbour"])
    for run in groups["growing-work"][:1]:
        print_cost(run)


if __name__ == "__main__":
    main()
