"""Runs one job's training, epoch by epoch."""

import gc
import io
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing
from pathlib import Path

import safetensors.torch
import torch

from app.catalog import Catalog, ProblemError, check_fit, models, plugin_of
from app.identity import work
from app.ranking.summary import Problem
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import METRICS, Epoch, Evidence
from optim.registry import recipes
from workers.training import process
from workers.training.data.resident import Dataset, Text, load_dataset
from workers.training.errors import Obstacle, TrainingError
from workers.training.learning import untrained
from workers.training.learning.evaluation import evaluate
from workers.training.learning.learner import Learner
from workers.training.machine import provenance
from workers.training.machine.heap import gauge_for
from workers.training.machine.instruments import Instruments, subnormal_share
from workers.training.models import architecture_of
from workers.training.precision import Arithmetic
from workers.training.stepping import lanes
from workers.training.stepping.clock import phase_totals, step_quantiles
from workers.training.stepping.rehearsal import Rehearsal, Rehearsed
from workers.training.stepping.replayed import ReplayedStepper
from workers.training.stepping.steppers import EagerStepper
from workers.training.tasks import task_of

__all__ = ["Run", "TrainingError", "warm_up"]

EXPLODED = 10  # times the first loss

_rehearsed: dict[Hashable, Rehearsed] = {}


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
        lane_number: int | None = 0,
        data: Dataset | None = None,
        is_trial: bool = False,
    ) -> None:
        """Load the data, and build the model and the optimizer.

        Without a `lane_number` the steps are eager, even where they could be replayed. Pass another
        run's `data` to avoid checking each of a folder's files again. With `is_trial`, the run
        stops as soon as it has plainly diverged.
        """
        self.spec = spec
        self.device = torch.device(device)
        self.threads = threads
        self.tick = tick
        self.diverged, self._is_trial = False, is_trial
        self.finished_epochs = 0
        self._resumed = False
        self.lane = None if lane_number is None else lanes.lane_of(self.device, lane_number)

        self._start_afresh(seed=0)  # so that a plug-in's loader draws the same numbers for each job
        try:
            self.data = data or load_dataset(
                spec.dataset, self.device, data_dir, cache_dir, on_stage, tick
            )
            catalog, sizes = Catalog.of_this_process(data_dir), (spec.batch_size, spec.train_size)
            check_fit(catalog, spec.model, self.data.info, spec.precision, *sizes)
            self.task = task_of(spec.model)(self.data, spec)
        except Obstacle:
            raise
        except (ProblemError, TrainingError) as error:
            raise Obstacle(str(error)) from error
        self.batches = self.task.batches
        has_attention = architecture_of(spec.model).has_attention
        self.arithmetic = Arithmetic(spec.precision, self.device, has_attention)
        is_plugin_optimizer = (recipe := recipes().get(spec.optimizer)) and recipe.plugin
        has_plugin = is_plugin_optimizer or plugin_of("model", spec.model)
        kind = None if has_plugin else self._kind()
        self.rehearsed = _rehearsed.get(kind) or self._rehearse(kind, on_stage)
        if not self.rehearsed.replays:
            self.lane = None
        self._start_afresh(spec.seed)
        references = untrained.references(self.task, self.arithmetic, tick)
        gauge = gauge_for(kind)

        self._start_afresh(spec.seed)
        self.instruments = Instruments(self.device, gauge)
        self.learner = learner = Learner(self.task, self.arithmetic)
        self.stepper = ReplayedStepper(learner, self.lane) if self.lane else EagerStepper(learner)
        self.stepper.gives_up = is_trial
        self.environment = Environment(
            hardware=provenance.hardware(self.device, threads),
            versions=provenance.versions(self.device),
            fingerprints={"data": self.data.fingerprint} | provenance.revisions(spec),
            emulated=self.arithmetic.emulated,
            classes=self.task.classes,
            steps_per_epoch=self.batches.steps,
            launch="replayed" if self.lane else "eager",
            task=models()[spec.model].task,
            objective=self.task.info.objective,
            untrained_loss=self.task.untrained_loss,
            notes=learner.notes(),
            **references,
        )

    @property
    def can_share(self) -> bool:
        """Whether the whole step is captured, so that this run can share a GPU with others."""
        return self.lane is not None and self.learner.optimizer_is_capturable

    def share(self) -> None:
        """Note that other runs will be on the device. Call it before `progress()`."""
        self.environment.launch = "shared"

    def epochs(self) -> Iterator[Epoch]:
        """Yield the remaining epochs. A loss that is not finite ends them, and sets `diverged`."""
        return (epoch for epoch in self.progress() if epoch)

    def progress(self) -> Iterator[Epoch | None]:
        """Yield the remaining epochs, and None wherever another run may take a turn."""
        while self.finished_epochs < self.spec.epochs and not self.diverged:
            yield from self.take_steps()
            epoch = self.describe_epoch()
            self._restore_process_state()
            scores = evaluate(self.learner, self.tick) if epoch.train_loss is not None else None
            epoch = epoch.model_copy(update=scores)
            self.diverged = scores is None or (self._is_trial and self._has_exploded(epoch))
            self.finished_epochs += 1
            self._resumed = False
            yield epoch

    def _has_exploded(self, epoch: Epoch) -> bool:
        """Tell whether both losses are far above the first, and the accuracy shows no learning."""
        job = self.environment
        limit = EXPLODED * max(job.untrained_loss, job.initial_loss or 0)
        problem = Problem.of(self.spec, job)
        has_learnt = problem.shows_learning(METRICS["val_accuracy"], epoch.val_accuracy)
        return 0 < limit < min(epoch.train_loss or 0, epoch.val_loss or 0) and not has_learnt

    def checkpoint(self) -> bytes:
        """Return the state from which `restore` can resume. Call it between epochs."""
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
        """Resume from a checkpoint, before `epochs()`. If it raises, build a new run."""
        state = torch.load(io.BytesIO(blob), map_location="cpu", weights_only=True)
        if state["job"] != self._identity():
            raise TrainingError("The checkpoint comes from another job, or from other data.")
        self.learner.load_state_dict(state["learner"])
        self.finished_epochs, self.diverged = state["epochs"], state["diverged"]
        self._resumed = True

    def weights(self) -> bytes:
        """Return the model as it was last evaluated, as a safetensors file."""
        tensors = {  # copies, since the format refuses tied weights
            name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, value in self.learner.model.state_dict().items()
            if isinstance(value, torch.Tensor)
        }
        metadata = {"spec": self.spec.model_dump_json()}
        if isinstance(self.data, Text):
            metadata["alphabet"] = self.data.alphabet
        return safetensors.torch.save(tensors, metadata)

    def _identity(self) -> list[object]:
        return [work(self.spec), self.data.fingerprint]

    def _start_afresh(self, seed: int) -> None:
        if self.lane:
            self.lane.use_own_random_state()
        process.reset_flags(self.device, self.threads, tf32=self.spec.precision == "tf32")
        process.seed_everything(seed, 0, self.device)

    def _restore_process_state(self) -> None:
        """Restore this run's random state and precision, which a run beside it may have set."""
        if self.lane and self.environment.launch == "shared":
            self.lane.use_own_random_state()
            process.set_fp32_products(tf32=self.spec.precision == "tf32")

    def _kind(self) -> Hashable:
        """Return a key that is equal for jobs that need the same kernels.

        For a numeric setting, all that matters is whether it is zero.
        """
        spec = self.spec
        options = frozenset(
            (name, value if isinstance(value, str) else bool(value))
            for name, value in spec.hyperparameters.items()
        )
        optimizer = spec.optimizer, spec.implementation, options
        extras = spec.augment, spec.decay_biases, bool(spec.label_smoothing), bool(spec.l2)
        scheduled = spec.schedule != "constant" or bool(spec.warmup_epochs)
        model = spec.model, spec.precision, self.data.info, self.batches.size
        return self.device, self.lane is None, model, optimizer, extras, scheduled

    def _rehearse(self, kind: Hashable | None, on_stage: Callable[[str], None]) -> Rehearsed:
        on_stage("compiling")
        rehearsed = Rehearsal(self.task, self.arithmetic, self.tick).run(self.lane)
        if self.lane:
            self.lane.release_memory()
        if kind is not None:
            _rehearsed[kind] = rehearsed
        return rehearsed

    def take_steps(self) -> Iterator[None]:
        """Take the next epoch's steps, and yield now and then."""
        self._restore_process_state()
        first, steps = self.finished_epochs * self.batches.steps, self.batches.steps
        process.seed_everything(self.spec.seed, self.finished_epochs + 1, self.device)
        picks = self.batches.epoch(self.spec.seed, self.finished_epochs + 1)
        self.learner.set_training(True)
        if self.environment.launch != "shared":
            self.instruments.start()
        with closing(self.stepper.take(picks, range(first, first + steps))) as taking:
            for _ in taking:
                self.tick()
                yield

    def describe_epoch(self) -> Epoch:
        """Return the times and evidence of the steps just taken, without evaluating the model."""
        learner, seconds = self.learner, self.stepper.seconds
        readings = {}
        if self.environment.launch != "shared":  # shared runs cannot be measured apart
            readings = self.instruments.stop() | step_quantiles(seconds)
            readings["subnormal_weights"] = subnormal_share(learner.model.parameters())
            readings["subnormal_state"] = subnormal_share(learner.optimizer.state.values())
        evidence = Evidence(
            steps=len(seconds),
            threads=self.threads,
            resumed=self._resumed or None,
            **learner.take_readings(),
            **readings,
        )
        return Epoch(
            epoch=self.finished_epochs + 1,
            seconds=seconds.sum(),
            train_loss=float(self.stepper.loss) / self.batches.steps,
            phases=phase_totals(seconds),
            evidence=evidence,
        )


def warm_up(device: str, threads: int) -> None:
    """Run a tiny job, so that a new process's first real job does not wait for imports."""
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
            lane_number=None,  # eager, so that a worker starts even if its device cannot replay
        )
        list(run.epochs())
    del run
    # A full collection over torch's modules takes a tenth of a second, and would slow some epoch.
    gc.collect()
    gc.freeze()
