"""Train real jobs and save their epochs, for findings_jobs and findings_times to judge.

    python -m benchmarks.findings_record SCENARIO FILE [--runs N] [--epochs N] [--seed N]

`healthy` takes optimizers in turn, `neighbour` does so beside busy processes that start at a random
epoch, and `faults` takes the planted faults in turn. Runs are appended to FILE, one a line.
"""

import argparse
import contextlib
import gc
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

import benchmarks.faulty_optimizers  # noqa: F401
from benchmarks.findings_jobs import FAULTS, Recording
from optbench.schema.job import JobSpec
from workers.training.run import Run, warm_up

HEALTHY = [
    {"optimizer": "adam"},
    {"optimizer": "nadam"},
    {"optimizer": "nadam", "implementation": "torch-foreach"},
    {"optimizer": "momentum", "hyperparameters": {"lr": 0.05}},
    {"optimizer": "lamb", "schedule": "cosine"},
    {"optimizer": "rmsprop", "hyperparameters": {"lr": 0.001}},
    {"optimizer": "adamw", "implementation": "torch-fused"},
    {"optimizer": "lion"},
    {"optimizer": "adam", "precision": "fp16"},
    {"optimizer": "adagrad"},
    {"optimizer": "sgd", "hyperparameters": {"lr": 0.1}},
]
MINI = {"dataset": "mnist-mini", "model": "mlp", "train_size": 5376, "validation_size": 600}
STEPS = 42


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def record(
    scenario: str, spec: JobSpec, threads: int, data_dir: Path, onset: int | None = None
) -> Recording:
    gc.collect()
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as neighbours:
        run = Run(
            spec,
            device="cpu",
            threads=threads,
            data_dir=data_dir,
            cache_dir=Path(cache),
            on_stage=lambda stage: None,
            tick=lambda: None,
        )
        epochs = []
        for epoch in run.epochs():
            epochs.append(epoch)
            if scenario == "neighbour" and epoch.epoch + 1 == onset:
                # One more process than there are free cores.
                for _ in range(len(psutil.Process().cpu_affinity()) - threads + 1):
                    neighbours.enter_context(busy_process())
    return Recording(
        scenario=scenario,
        onset=onset,
        spec=spec,
        environment=run.environment,
        diverged=run.diverged,
        epochs=epochs,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["healthy", "neighbour", "faults"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--runs", type=int, default=len(HEALTHY))
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    warm_up("cpu", args.threads)
    for seed in range(args.seed, args.seed + args.runs):
        scenario, settings = args.scenario, HEALTHY[seed % len(HEALTHY)]
        onset = None
        if scenario != "healthy":
            onset = random.Random(seed).randint(3, max(3, args.epochs * 2 // 3))
        if scenario == "faults":
            scenario = list(FAULTS)[seed % len(FAULTS)]
            settings = {"optimizer": "adam", "hyperparameters": {"lr": 1e-9}}
            if scenario != "tiny-rate":
                settings = {
                    "model": "hookable" if scenario.endswith("hooks") else "mlp",
                    "optimizer": scenario,
                    "implementation": "plugin",
                    "hyperparameters": {"onset": (onset - 1) * STEPS},
                    "precision": "fp16" if scenario == "overflowing" else "fp32",
                }
        spec = JobSpec(**(MINI | settings), epochs=args.epochs, seed=seed)
        recording = record(scenario, spec, args.threads, args.file.parent, onset)
        with args.file.open("a") as file:
            print(recording.model_dump_json(), file=file)


if __name__ == "__main__":
    main()
