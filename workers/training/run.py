"""One job's training: a spec goes in and epochs come out."""

import gc
import io
import itertools
import math
import tempfile
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

import torch

from app.epoch import Environment, Epoch, Evidence
from app.problems import ProblemError, check_fit, plugin_of
from app.spec import JobSpec
from workers.training import process, provenance
from workers.training.clock import Clock, CudaClock, phase_totals, step_quantiles
from workers.training.data.batches import Batches
from workers.training.data.resident import load_dataset
from workers.training.errors import TrainingError
from workers.training.heap import reset_heap
from workers.training.instruments import Instruments
from workers.training.layers import FEWEST_TILED_PIXELS
from workers.training.learner import Learner
from workers.training.models import Perceptron, architecture_of
from workers.training.precision import Arithmetic
from workers.training.schedule import Scheduler
from workers.training.subnormals import subnormal_share

__all__ = ["Run", "TrainingError", "warm_up"]

NORM_REFRESH_BATCHES = 50  # as Schedule-Free's authors advise

_rehearsed: set[Hashable] = set()


class Run:
    def __init__(
        self,
        spec: JobSpec,
        *,
        device: str,
        threads: int,
        data_dir: Path,
        cache_dir: Path,
        on_stage: Callable[[str], None],
        tick: Callable[[], None],
    ) -> None:
        self.spec = spec
        self.device = torch.device(device)
        self.threads = threads
        self.tick = tick
        self.diverged = False
        self.finished_epochs = 0
        self._resumed = False

        self._start_afresh(seed=0)  # a plug-in's loader may draw numbers: the same for every job
        try:
            self.data = load_dataset(spec.dataset, self.device, data_dir, cache_dir, on_stage, tick)
            check_fit(spec.model, self.data.info, spec.precision, spec.batch_size, spec.train_size)
        except ProblemError as error:
            raise TrainingError(str(error)) from error
        self.batches = Batches(self.data, spec, architecture_of(spec.model).inputs)
        self.arithmetic = Arithmetic(spec.precision, self.device)
        if (kernels := self._kernels()) not in _rehearsed:
            on_stage("compiling")
            self._rehearse()
            if spec.implementation != "plugin" and not plugin_of("model", spec.model):
                _rehearsed.add(kernels)
        reset_heap()

        self._start_afresh(spec.seed)
        self.instruments = Instruments(self.device)
        self.clock = CudaClock() if self.device.type == "cuda" else Clock()
        self.learner = Learner(spec, self.data.info, self.arithmetic)
        self.scheduler = Scheduler(self.learner.optimizer, spec, self.batches.steps)
        self.environment = Environment(
            hardware=provenance.hardware(self.device, threads),
            versions=provenance.versions(self.device),
            fingerprints={"data": self.data.fingerprint},
            emulated=self.arithmetic.emulated,
            classes=self.data.info.classes,
            steps_per_epoch=self.batches.steps,
        )

    def epochs(self) -> Iterator[Epoch]:
        """The remaining epochs. One whose loss is not finite is the last, and sets `diverged`."""
        while self.finished_epochs < self.spec.epochs and not self.diverged:
            epoch = self.train_epoch()
            scores = self._evaluate() if epoch.train_loss is not None else None
            self.diverged = scores is None
            self.finished_epochs += 1
            self._resumed = False
            yield epoch.model_copy(update=scores)

    def checkpoint(self) -> bytes:
        """Call it between epochs."""
        buffer = io.BytesIO()
        state = {
            "job": self._identity(),
            "epochs": self.finished_epochs,
            "diverged": self.diverged,
            "learner": self.learner.state_dict(),
        }
        torch.save(state, buffer)
        return buffer.getvalue()

    def restore(self, blob: bytes) -> None:
        """Call it before `epochs()`. If it raises, this run is spoilt: build another."""
        state = torch.load(io.BytesIO(blob), map_location="cpu", weights_only=True)
        if state["job"] != self._identity():
            raise TrainingError("The checkpoint comes from another job, or from other data.")
        self.learner.load_state_dict(state["learner"])
        self.finished_epochs, self.diverged = state["epochs"], state["diverged"]
        self._resumed = True

    def _identity(self) -> list[object]:
        settings = self.spec.model_dump(mode="json", exclude={"device", "priority", "label"})
        return [settings, self.data.fingerprint]

    def _start_afresh(self, seed: int) -> None:
        process.reset_flags(self.device, self.threads, tf32=self.spec.precision == "tf32")
        process.seed_everything(seed, 0, self.device)

    def _kernels(self) -> Hashable:
        """What decides which kernels a job needs. Of a number, only whether it is zero does."""
        spec = self.spec
        options = frozenset(
            (name, value if isinstance(value, str) else bool(value))
            for name, value in spec.hyperparameters.items()
        )
        optimizer = spec.optimizer, spec.implementation, options
        return self.device, self.data.info, self.batches.size, spec.model, spec.precision, optimizer

    def _rehearse(self) -> None:
        """Takes a step with a throwaway model, so that no epoch pays for compilation."""
        self.tick()
        learner = Learner(self.spec, self.data.info, self.arithmetic)
        images, labels = next(self.batches.training(process.seed_everything(0, 0, self.device)))
        # cuDNN plans for each shape, and the dense layers choose their kernels by it.
        if self.device.type == "cpu" and not isinstance(learner.model, Perceptron):
            enough = 2 + FEWEST_TILED_PIXELS // images[0, 0].numel()
            images, labels = images[:enough], labels[:enough]
        learner.check_output(images, self.data.info.classes)
        learner.set_training(True)
        learner.step(images, labels, self.tick)

    def train_epoch(self) -> Epoch:
        """The next epoch's steps and evidence, without its evaluation."""
        learner, mark = self.learner, self.clock.mark
        number = self.finished_epochs + 1
        batches = self.batches.training(
            process.seed_everything(self.spec.seed, number, self.device)
        )
        total_loss: torch.Tensor | float = 0.0
        learner.set_training(True)

        self.instruments.start()
        mark()
        for step, (images, labels) in enumerate(batches, self.finished_epochs * self.batches.steps):
            self.tick()
            self.scheduler.prepare(step)
            mark()
            total_loss += learner.step(images, labels, mark)
        seconds = self.clock.take()
        readings = self.instruments.stop() | step_quantiles(seconds)

        evidence = Evidence(
            steps=self.batches.steps,
            threads=self.threads,
            resumed=self._resumed or None,
            subnormal_weights=subnormal_share(learner.model.parameters()),
            subnormal_state=subnormal_share(learner.optimizer.state.values()),
            skipped_steps=learner.take_skipped_steps(),
            **readings,
        )
        return Epoch(
            epoch=number,
            seconds=seconds.sum(),
            train_loss=float(total_loss) / self.batches.steps,
            phases=phase_totals(seconds),
            evidence=evidence,
        )

    def _evaluate(self) -> dict[str, float] | None:
        """None if a loss is not finite."""
        learner = self.learner
        learner.set_training(False)
        if learner.evaluates_other_weights:
            batches = self.batches.training(process.seed_everything(self.spec.seed, 0, self.device))
            learner.refresh_norms(itertools.islice(batches, NORM_REFRESH_BATCHES), self.tick)
        # Batches that fit the caches, and need no more memory than training does.
        size = 512 if isinstance(learner.model, Perceptron) else max(self.batches.size, 32)
        test_loss, test_accuracy = learner.score(self.batches.test(size), self.tick)
        scores = {"test_accuracy": test_accuracy}
        if self.spec.validation_size:
            validation = learner.score(self.batches.validation(size), self.tick)
            scores["val_loss"], scores["val_accuracy"] = validation
        return scores if all(map(math.isfinite, [test_loss, *scores.values()])) else None


def warm_up(device: str, threads: int) -> None:
    """Pays a new process's imports and first calls, so that its first job starts at once."""
    spec = JobSpec(
        dataset="mnist-mini",
        model="mlp",
        optimizer="adam",
        epochs=1,
        validation_size=128,
        train_size=256,
    )
    with tempfile.TemporaryDirectory() as name:
        run = Run(
            spec,
            device=device,
            threads=threads,
            data_dir=Path(name),
            cache_dir=Path(name),
            on_stage=lambda stage: None,
            tick=lambda: None,
        )
        list(run.epochs())
    del run
    # A full collection over torch's modules takes a tenth of a second, which would land in epochs.
    gc.collect()
    gc.freeze()
