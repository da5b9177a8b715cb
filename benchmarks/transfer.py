"""Times the export and import of a study through a real service, and watches that service's memory.

python -m benchmarks.transfer [--postgresql] [JOBSxEPOCHS ...]
"""

import gzip
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from harness.postgres import Postgres
from harness.processes import OPTBENCH, Cluster
from harness.scripted import Scripted
from harness.studies import run
from harness.transfers import export, records_of
from optbench.schema.measures import Evidence

TRIALS = 9
READINGS = [name for name in Evidence.model_fields if name.startswith(("step_", "cpu_seconds"))]


def write_file(home, jobs, epochs):
    """Repeat the searches of a scripted study's one seed, with other numbers in each epoch."""
    api, draws, seeds = Scripted(home / "first"), random.Random(0), jobs // (2 * (TRIALS + 1))
    header, *records = records_of(
        export(api, run(api, {"trials": TRIALS, "seeds": 1, "epochs": epochs})["id"])
    )
    api.close()
    header["jobs"], header["request"]["seeds"] = jobs, seeds
    header["plan"]["seeds"] = list(range(1, seeds + 1))
    with gzip.open(home / "made.optbench", "wt", 1) as file:
        print(json.dumps(header), file=file)
        for search in range(seeds):
            for record in records:
                if job := record.get("job"):
                    job["search"], job["spec"]["seed"] = search, job["spec"]["seed"] + bool(search)
                else:
                    noise = {name: draws.random() for name in ("train_loss", "weight_norm", "lr")}
                    record["epoch"] |= noise
                    record["epoch"]["evidence"] |= {name: draws.random() for name in READINGS}
                print(json.dumps(record), file=file)
    return home / "made.optbench"


def measure(cluster, service, *arguments):
    """Seconds that a command takes, and the MB by which it raises the service's memory at most."""
    process = psutil.Process(service.pid)
    before, began = process.memory_info().rss, time.perf_counter()
    Path(f"/proc/{service.pid}/clear_refs").write_text("5")  # resets the peak
    subprocess.run(
        [OPTBENCH, *map(str, arguments)], env=cluster.env, capture_output=True, check=True
    )
    seconds, status = time.perf_counter() - began, Path(f"/proc/{service.pid}/status").read_text()
    peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return f"{seconds:.1f} s, {(peak - before) / 1e6:.0f} MB"


def main(arguments):
    sizes = [each for each in arguments if "x" in each] or ["1000x10", "10000x10", "1000x100"]
    print("| jobs × epochs | file | import | export | reading the study |\n|---|---|---|---|---|")
    with ExitStack() as stack:
        postgres = "--postgresql" in arguments and stack.enter_context(Postgres())
        for size in sizes:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            made, copy = write_file(home, *map(int, size.split("x"))), home / "copy.optbench"
            with Cluster(
                home, database_url=postgres.new_database() if postgres else None
            ) as cluster:
                service = cluster.serve(workers=0)
                time.sleep(2.5)  # until it has imported SciPy
                commands = ("import", made), ("export", 1, "-o", copy), ("studies", 1, "--json")
                cells = [measure(cluster, service, *command) for command in commands]
            print(f"| {size} | {copy.stat().st_size / 1e6:.1f} MB | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
