"""Runs one job's training, epoch by epoch."""

import copy
import gc
import io
import operator
import tempfile
from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

import torch

from app.catalog import Catalog, ProblemError, check_fit, plugin_of
from app.identity import work
from app.ranking.summary import Problem
from optbench.schema.inside import Trace
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import METRICS, Breakdown, Epoch, Evidence
from optim.logbook import Logbook
from optim.registry import recipes
from workers.output import muted
from workers.training import process
from workers.training.data.resident import Dataset, load_dataset
from workers.training.errors import Obstacle, TrainingError
from workers.training.inside import breakdown
from workers.training.learning import untrained
from workers.training.learning.evaluation import evaluate
from workers.training.learning.learner import Learner
from workers.training.machine import provenance
from workers.training.machine.heap import gauge_for
from workers.training.machine.instruments import Instruments, subnormal_share
from workers.training.models import architecture_of
from workers.training.precision import Arithmetic
from workers.training.state.weights import write_weights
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
        around_rehearsal: Callable[[Callable[[], Rehearsed]], Rehearsed] = operator.call,
        last_checkpoint: Callable[[], bytes | None] = lambda: None,
    ) -> None:
        """Load the data, and build the model and the optimizer.

        Without a `lane_number` the steps are eager, even where they could be replayed. Pass another
        run's `data` to avoid checking each of a folder's files again. With `is_trial`, the run
        skips the test set, and stops once it has plainly diverged. Any other run examines its
        divergence, by training again from its `last_checkpoint`.
        """
        self.spec = spec
        self.device = torch.device(device)
        self.threads = threads
        self.tick = tick
        self.diverged, self._is_trial = False, is_trial
        self.finished_epochs = 0
        self._resumed, self._last_checkpoint = False, last_checkpoint
        self.trace: Trace | None = None  # of the last epoch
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
        self.rehearsed = _rehearsed.get(kind) or around_rehearsal(
            lambda: self._rehearse(kind, on_stage)
        )
        if not self.rehearsed.replays:
            self.lane = None
        self._start_afresh(spec.seed)
        references = untrained.references(self.task, self.arithmetic, tick)
        gauge = gauge_for(kind)

        self._start_afresh(spec.seed)
        self.instruments = Instruments(self.device, gauge)
        self._build_learner()
        self.environment = Environment(
            hardware=provenance.hardware(self.device, threads),
            versions=provenance.versions(self.device),
            fingerprints={"data": self.data.fingerprint} | provenance.revisions(spec),
            emulated=self.arithmetic.emulated,
            classes=self.task.classes,
            steps_per_epoch=self.batches.steps,
            launch="replayed" if self.lane else "eager",
            task=self.task.name,
            objective=self.task.info.objective,
            untrained_loss=self.task.untrained_loss,
            output_layer=self.learner.output_layer(),
            notes=self.learner.notes(),
            **references,
        )

    def _build_learner(self) -> None:
        self.learner = learner = Learner(self.task, self.arithmetic, self.rehearsed.habits)
        self.stepper = ReplayedStepper(learner, self.lane) if self.lane else EagerStepper(learner)
        self.stepper.gives_up = self._is_trial
        self._logbook = Logbook()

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
            scores = None
            if epoch.train_loss is not None:
                scores = evaluate(self.learner, self.tick, is_trial=self._is_trial)
            epoch = epoch.model_copy(update=scores or {"breakdown": self._find_breakdown()})
            self.diverged = scores is None or (self._is_trial and self._has_exploded(epoch))
            self.finished_epochs += 1
            self._resumed = False
            yield epoch

    def _find_breakdown(self) -> Breakdown | None:
        """Say where the epoch just trained stopped being finite. A trial gives only the step."""
        place = breakdown.first_bad(self.stepper.losses)
        if not self._is_trial:
            with suppress(Exception), muted():  # a reading must never fail a job
                if found := copy.copy(self)._train_again(place):
                    return found
        return None if place is None else Breakdown(step=self._numbers[place] + 1)

    def _train_again(self, place: int | None) -> Breakdown | None:
        """Repeat the steps up to the loss at `place` in this epoch, and watch the last of them.

        Training repeats to the bit, so a healthy run need pay nothing for this.
        """
        epoch, self.finished_epochs, self.lane = self.finished_epochs, 0, None
        self._start_afresh(self.spec.seed)
        self._build_learner()
        if checkpoint := self._last_checkpoint():
            self.restore(checkpoint)
        while self.finished_epochs < epoch:
            list(self.take_steps())
            evaluate(self.learner, self.tick)  # which may swap the weights
            self.finished_epochs += 1
        numbers = self._numbers[: None if place is None else place + 1]
        watched, start = numbers[-breakdown.WATCHED_STEPS :], self.stepper.watch.weight_norms()
        list(self._take(numbers, watched))
        if breakdown.first_bad(self.stepper.losses) != place:
            return None  # a plug-in that does not repeat itself
        return breakdown.locate(self.stepper.watch, start, watched, place is None)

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
        self.write_checkpoint(buffer)
        return buffer.getvalue()

    def write_checkpoint(self, file: IO[bytes]) -> None:
        state = {
            "job": self._identity(),
            "epochs": self.finished_epochs,
            "diverged": self.diverged,
            "learner": self.learner.state_dict(),
        }
        torch.save(state, file)

    def restore(self, blob: bytes) -> None:
        """Resume from a checkpoint, before `epochs()`. If it raises, build a new run."""
        state = torch.load(io.BytesIO(blob), map_location="cpu", weights_only=True)
        if state["job"] != self._identity():
            raise TrainingError("The checkpoint comes from another job, or from other data.")
        self.learner.load_state_dict(state["learner"])
        self.finished_epochs, self.diverged = state["epochs"], state["diverged"]
        self._resumed = True

    def write_weights(self, file: IO[bytes]) -> None:
        """Write the model as it was last evaluated, as a safetensors file."""
        state = self.learner.model.state_dict()
        tensors = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
        write_weights(file, tensors, {"spec": self.spec.model_dump_json()} | self.task.metadata)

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

        For a numeric setting, all that matters is whether it is zero, but for the state's width.
        """
        spec = self.spec
        options = frozenset(
            (name, value if isinstance(value, str) or name == "state_bits" else bool(value))
            for name, value in spec.hyperparameters.items()
        )
        optimizer = spec.optimizer, spec.implementation, options
        extras = spec.augment, spec.decay_biases, bool(spec.label_smoothing), bool(spec.l2)
        scheduled = spec.schedule != "constant" or bool(spec.warmup_epochs)
        model = self.task.shapes, spec.precision, tuple(spec.lr_multipliers)
        return self.device, self.lane is None, model, optimizer, extras, scheduled

    def _rehearse(self, kind: Hashable | None, on_stage: Callable[[str], None]) -> Rehearsed:
        on_stage("compiling")
        with Logbook().collecting():  # what is logged is compiled and captured too
            rehearsed = Rehearsal(self.task, self.arithmetic, self.tick).run(self.lane)
        if self.lane:
            self.lane.release_memory()
        if kind is not None:
            _rehearsed[kind] = rehearsed
        return rehearsed

    def take_steps(self) -> Iterator[None]:
        """Take the next epoch's steps, and yield now and then."""
        return self._take(self._numbers, self.stepper.watch.usual_steps(self._numbers))

    @property
    def _numbers(self) -> range:
        """The numbers of the present epoch's steps, which count from 0."""
        first = self.finished_epochs * self.batches.steps
        return range(first, first + self.batches.steps)

    def _take(self, numbers: range, watched: Container[int]) -> Iterator[None]:
        self._restore_process_state()
        self.stepper.watch.choose(watched)
        process.seed_everything(self.spec.seed, self.finished_epochs + 1, self.device)
        picks = self.batches.epoch(self.spec.seed, self.finished_epochs + 1)
        self.learner.set_training(True)
        if self.environment.launch != "shared":
            self.instruments.start()
        with closing(self.stepper.take(picks, numbers)) as taking:
            while True:
                with self._logbook.collecting():  # not across a yield, as other runs then log
                    if next(taking, "ended"):
                        return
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
        self.trace = self.stepper.watch.trace(self._numbers, self.stepper.losses)
        return Epoch(
            epoch=self.finished_epochs + 1,
            seconds=seconds.sum(),
            train_loss=float(self.stepper.loss) / self.batches.steps,
            **self.stepper.watch.totals(self._numbers[-1]),
            logged=self._logbook.take(),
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
