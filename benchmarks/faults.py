"""Runs jobs and studies while workers, the API and PostgreSQL are killed, frozen and restarted.

python -m benchmarks.faults sqlite|postgresql [--jobs 200] [--workers 3] [--seed 0] [--device D]

The device is cpu, cuda, or stand-in: a CPU that replays steps and runs trials side by side.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack

from harness.faults import (
    run_with_faults,
)
from harness.postgres import Postgres


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgresql"])
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda", "stand-in"], default="cpu")
    arguments = parser.parse_args()
    home = tempfile.mkdtemp(prefix="optbench-faults-")
    print(f"logs: {home}/processes.log", flush=True)
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if arguments.database == "postgresql" else None
        url = postgres.new_database() if postgres else f"sqlite:///{home}/optbench.db"
        report = run_with_faults(
            home,
            url,
            postgres,
            arguments.jobs,
            arguments.workers,
            arguments.seed,
            arguments.device,
        )
    print("faults:", dict(report.faults))
    print("jobs by attempts:", dict(sorted(report.attempts.items())))
    print("jobs by launch:", dict(report.launches))
    print("the largest cohort that a fault struck:", report.largest_cohort)
    print(
        *report.problems or ["Every job ended once, with the losses of an undisturbed run."],
        sep="\n",
    )
    sys.exit(bool(report.problems))


if __name__ == "__main__":
    main()
