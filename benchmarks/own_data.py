"""Times the reading of large tables beside pandas, and jobs on token files of two sizes.

Run it as `python -m benchmarks.own_data tables` or `python -m benchmarks.own_data tokens`.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from app.catalog import Catalog, describe_dataset
from app.jobs.resolving import resolve
from optbench.schema.job import JobRequest


def tables(folder: Path, rows: int = 300_000) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 20)).round(4)).add_prefix("x")
    frame["city"] = random.choice(["Oslo", "Lima", "Pune"], rows)
    frame["y"] = frame["x0"] + frame["x1"]
    with_gaps = frame.mask(random.random(frame.shape) < 0.02)
    cases = {"clean": (frame, ",", "."), "gaps": (with_gaps, ",", "."), "commas": (frame, ";", ",")}
    for name, (table, delimiter, mark) in cases.items():
        path = folder / f"{name}.csv"
        table.to_csv(path, sep=delimiter, decimal=mark, index=False)
        times = [time.perf_counter()]
        for _ in range(2):
            describe_dataset(name, folder)
            times.append(time.perf_counter())
        pd.read_csv(path, sep=delimiter, decimal=mark).nunique()
        ours, again, theirs = np.diff([*times, time.perf_counter()])
        print(
            f"{name}, {path.stat().st_size / 1e6:.0f} MB: {ours:.2f} s, then {again * 1e3:.1f} ms; "
            f"pandas reads it and counts its values in {theirs:.2f} s"
        )


def tokens(folder: Path) -> None:
    block = (np.random.default_rng(0).zipf(1.2, 50_000_000) % 50_257).astype(np.uint16)
    for copies in 2, 20:
        (folder / "web").mkdir(exist_ok=True)
        block[:1_000_000].tofile(folder / "web/val.bin")
        with (folder / "web/train.bin").open("wb") as file:
            for _ in range(copies):
                block.tofile(file)
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
            print(f"{copies * block.nbytes / 1e6:,.0f} MB:", fresh.submit(_job, folder).result())


def _job(folder: Path) -> str:
    import torch

    from workers.training.data.resident import load_dataset
    from workers.training.run import Run

    times = {}

    def timed(name, work):
        began = time.perf_counter()
        result = work()
        times[name] = time.perf_counter() - began
        return result

    request = JobRequest(dataset="web", optimizer="adamw", epochs=1, batch_size=8)
    catalog, quiet = Catalog.of_this_process(folder), lambda *_: None
    spec = timed("listing", lambda: resolve(request, catalog, gpu_is_live=False))
    places = {"data_dir": folder, "cache_dir": folder / ".cache", "on_stage": quiet, "tick": quiet}
    timed("first hash", lambda: load_dataset("web", torch.device("cpu"), **places))
    run = Run(spec, device="cpu", threads=1, **places)
    timed("shuffle", lambda: run.batches.epoch(0, 1))
    epoch = timed("epoch and evaluation", lambda: next(run.epochs()))
    times["data phase"] = epoch.phases.data
    peak = epoch.evidence.peak_memory_bytes / 1e6
    return ", ".join(f"{name} {each:.3f} s" for name, each in times.items()) + f", {peak:.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["tables", "tokens"])
    with tempfile.TemporaryDirectory() as scratch:
        {"tables": tables, "tokens": tokens}[parser.parse_args().part](Path(scratch))
