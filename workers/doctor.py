"""`optbench doctor`: tries each device on real work, in a training child as a worker would."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from app.catalog.info import STANDARD_MODELS
from app.hosting import gpus, machine
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import Epoch
from workers import messages
from workers.child_process import TrainingProcess, device_name

SILENT_SECONDS = 300  # a first start compiles kernels
LEAST_ACCURACY = 0.85  # a sound device reaches 0.92
SHORT_JOB = {
    "dataset": "mnist-mini",
    "model": "mlp",
    "optimizer": "adam",
    "epochs": 3,
    "train_size": 5400,
    "validation_size": 600,
}
FEW_STEPS = {"epochs": 1, "train_size": 64, "batch_size": 16, "schedule": "cosine"}
TEXT = {"dataset": "shakespeare", "train_size": 5000}


class CheckError(Exception):
    """A check has failed. The message says what is wrong and what to do."""


@dataclass
class Result:
    environment: Environment
    epochs: list[Epoch] = field(default_factory=list)

    def microseconds(self, seconds: float | None) -> str:
        return f"{1e6 * (seconds or 0) / self.environment.steps_per_epoch:,.0f} µs"


class Examination:
    def __init__(self, device: str, folder: Path) -> None:
        self._device, self._folder = device, folder
        self._threads = machine.threads_per_worker(machine.usable_cores())
        self._child = TrainingProcess(device, self._threads)

    def run(self) -> bool:
        """Print a line for each check, and return whether all have passed."""
        print(self._device, flush=True)
        try:
            return _report("start", self._start) and all([_report(*c) for c in self._checks()])  # noqa: C419
        finally:
            self._child.kill()

    def _checks(self) -> Iterator[tuple[str, Callable[[], str]]]:
        yield "short job", self._short_job
        if self._device != "cpu":
            for model in STANDARD_MODELS:
                yield f"replay {model}", partial(self._replay, model)
            yield "side by side", self._side_by_side
        yield "step", self._step_benchmark
        yield "plug-ins", self._plugins

    def _start(self) -> str:
        self._child.send(messages.Check())
        self._ready = self._receive()
        return "torch and the fused kernels run"

    def _plugins(self) -> str:
        if errors := self._ready.plugin_errors:
            raise CheckError(
                "; ".join(f"{name} fails to import: {e}" for name, e in errors.items())
            )
        return ", ".join(self._ready.plugins) or "none"

    def _short_job(self) -> str:
        [job] = self._train({})
        environment, last = job.environment, job.epochs[-1]
        summary = (
            f"{last.val_accuracy or 0:.1%} on mnist-mini, {environment.launch}, on "
            f"{environment.hardware.name} with torch {environment.versions['torch']}"
        )
        if (last.val_accuracy or 0) < LEAST_ACCURACY:
            raise CheckError(f"only {summary}. It computes wrongly: try another torch or driver.")
        if last.evidence.gpu_other_processes:
            return f"{summary}. Another process is on this GPU, so no time would be ranked"
        return summary

    def _replay(self, model: str) -> str:
        data = TEXT if STANDARD_MODELS[model].context else {}
        for precision in "fp32", "fp16":  # which every card has
            self._train(FEW_STEPS | data | {"model": model, "precision": precision})
        return "equals eager steps to the last bit, in fp32 and fp16"

    def _side_by_side(self) -> str:
        trials = [{"seed": seed} for seed in range(4)]
        alone = [job for trial in trials for job in self._train(trial)]
        together = self._train(*trials)
        if _losses(together) != _losses(alone):
            raise CheckError("trials give other losses together than alone: do not tune on it")
        shared = sum(job.environment.launch == "shared" for job in together)
        return (
            f"{shared} of {len(trials)} trials shared the device, with the losses they have alone"
        )

    def _step_benchmark(self) -> str:
        times = []
        for name, implementation in ("ours", "fused"), ("torch's", "torch-fused"):
            [job] = self._train({"implementation": implementation})
            best = min(job.epochs, key=lambda epoch: epoch.seconds or 0)
            update = job.microseconds(best.phases.optimizer if best.phases else None)
            times.append(f"{job.microseconds(best.seconds)} with {name} (the update: {update})")
        return f"Adam on the mlp takes {' and '.join(times)}"

    def _train(self, *changes: dict[str, Any]) -> list[Result]:
        if not self._child.alive:
            self._child = TrainingProcess(self._device, self._threads)
        specs = (JobSpec.model_validate(SHORT_JOB | change).model_dump() for change in changes)
        jobs = [messages.Job(number, spec) for number, spec in enumerate(specs, 1)]
        self._child.send(messages.Train(jobs, set(), float("inf"), self._folder, self._folder))
        results = {}
        while not isinstance(message := self._receive(), messages.Finished):
            if isinstance(message, messages.Started):
                results[message.job_id] = Result(Environment(**message.environment))
            elif isinstance(message, messages.EpochDone):
                results[message.job_id].epochs.append(Epoch(**message.epoch))
        return [results[job.id] for job in jobs]

    def _receive(self) -> Any:
        message = self._child.receive(SILENT_SECONDS)
        message = message or messages.Failed(f"training hung for {SILENT_SECONDS} s")
        if not isinstance(message, messages.Failed):
            return message
        self._child.kill()
        if message.eager_kind:
            raise CheckError(
                f"{message.eager_kind}: {message.error}. Workers will run it eagerly, which is "
                "right but slower. Another torch or driver may mend it."
            )
        raise CheckError(message.error)


def _losses(jobs: list[Result]) -> list[tuple[float | None, float | None]]:
    return [(epoch.train_loss, epoch.val_loss) for job in jobs for epoch in job.epochs]


def _report(name: str, check: Callable[[], str]) -> bool:
    try:
        passed, outcome = True, check()
    except CheckError as error:
        passed, outcome = False, str(error)
    print(f"  {'ok' if passed else 'FAILED':6} {name}: {outcome}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="optbench doctor", description=__doc__)
    parser.add_argument("--device", type=partial(device_name, parser))
    chosen = parser.parse_args().device
    devices = [chosen] if chosen else [*gpus.visible(), "cpu"]
    if devices == ["cpu"] and not chosen:
        print(
            "No NVIDIA GPU is visible. If there is one, check nvidia-smi and CUDA_VISIBLE_DEVICES."
        )
    with tempfile.TemporaryDirectory() as folder:
        faulty = [device for device in devices if not Examination(device, Path(folder)).run()]
    print(f"Something is wrong on {', '.join(faulty)}." if faulty else "All is well.")
    return 1 if faulty else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
