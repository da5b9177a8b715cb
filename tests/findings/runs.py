"""Made-up runs with consistent evidence."""

import numpy as np

from app.findings import diagnose
from optbench.schema.job_results import Environment, Hardware
from optbench.schema.measures import Epoch, Evidence, Phases

SHARES = {"data": 0.05, "forward": 0.35, "backward": 0.4, "optimizer": 0.2}
MIB = 2**20


def environment(**changes):
    return Environment(
        hardware=Hardware(device="cpu", name="EPYC", threads=1),
        versions={"torch": "2.9.0"},
        fingerprints={"data": "a"},
        emulated=False,
        classes=10,
        steps_per_epoch=400,
    ).model_copy(update=changes)


def plain(**columns):
    rows = zip(*columns.values(), strict=True)
    return [Epoch(epoch=i, **dict(zip(columns, row, strict=True))) for i, row in enumerate(rows, 1)]


def job(count=12, *, seconds=1.0, machine=1.0, waiting=0.0, accuracy=0.97, seed=0, **columns):
    """Epochs of `seconds`. A phase's name scales it, and any other name is a reading."""
    random = np.random.default_rng(seed)
    epochs = []
    for index in range(count):

        def at(value, index=index):
            return value[index] if isinstance(value, list | np.ndarray) else value

        pace = seconds * at(machine)
        work = {
            phase: share * at(columns.get(phase, 1)) * pace * random.normal(1, 0.01)
            for phase, share in SHARES.items()
        }
        cpu = sum(work.values())
        readings = {
            "threads": 1,
            "steps": 400,
            "cpu_seconds": cpu,
            "run_queue_wait_seconds": cpu * at(waiting),
            "memory_bytes": 500 * MIB,
        } | {name: at(value) for name, value in columns.items() if name not in SHARES}
        stretch = 1 + at(waiting)
        epochs.append(
            Epoch(
                epoch=index + 1,
                seconds=cpu * stretch,
                train_loss=0.5 / (index + 1),
                val_accuracy=at(accuracy),
                phases=Phases(**{phase: seconds * stretch for phase, seconds in work.items()}),
                evidence=Evidence(**readings),
            )
        )
    return epochs


def step(before, after, at=7, count=12):
    return [before] * (at - 1) + [after] * (count - at + 1)


def kinds(epochs, **options):
    return [finding.kind for finding in diagnose(epochs, **options).findings]


def only(epochs, **options):
    [finding] = diagnose(epochs, **options).findings
    return finding
