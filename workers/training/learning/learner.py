"""A model with its optimizer: takes training steps, scores batches, and saves its state."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from optbench.schema.job import JobSpec
from optim import capture
from optim.registry import recipes
from optim.registry.build import notes, optimizer_and_scheduler
from optim.registry.habits import Habits, asks_for_group, set_process_group
from optim.registry.plugin_build import count_hooks
from optim.registry.roles import unusual_output_layer
from optim.schedule import Scheduler
from workers.training import process
from workers.training.data.batches import Batch
from workers.training.errors import TrainingError, first_line
from workers.training.learning.gradients import Penalty, WithGraph, passes_for
from workers.training.learning.loop import Loop
from workers.training.precision import Arithmetic
from workers.training.state.checkpoints import Checkpoints
from workers.training.state.holdings import state_bytes, unwrapped
from workers.training.tasks import Task

# The job's fields that `optimizer_and_scheduler` takes.
OPTIMIZER_FIELDS = JobSpec.model_fields.keys() & (optimizer_and_scheduler.__kwdefaults__ or {})


class Learner:
    def __init__(self, task: Task, arithmetic: Arithmetic, habits: Habits | None = None) -> None:
        """Build the model and its optimizer. A plug-in's `habits` come from its rehearsal."""
        self.task, spec = task, task.spec
        self.habits = habits or Habits()
        model = task.make_model()
        if not isinstance(model, nn.Module):
            raise TrainingError(f"The model {spec.model} must be a torch.nn.Module, not {model!r}.")
        self.model = arithmetic.place(model)
        self.arithmetic = arithmetic
        self.loop = Loop(self.model, self.habits) if spec.implementation == "plugin" else None
        if not self.habits.process_group:  # an earlier job may have had one
            set_process_group(False)
        self._was_sampled = False
        self.optimizer, self.scheduler = self._build_optimizer(spec)
        self._has_graph = self._needs_graph()
        self.passes = (WithGraph if self._has_graph else passes_for)(self.model, arithmetic, task)
        self.penalty = Penalty(self.model, spec.l2) if spec.l2 and not self._has_graph else None
        self.scaler = torch.amp.GradScaler(
            arithmetic.device.type, enabled=arithmetic.dtype == torch.float16
        )
        self._steps = self._extra_evaluations = 0
        self._checkpoints = Checkpoints(
            self.model,
            self.optimizer,
            self.scaler,
            arithmetic.device,
            spec.implementation == "plugin",
        )
        self._one = torch.ones((), device=arithmetic.device)
        self._skipped = torch.zeros((), dtype=torch.int64, device=arithmetic.device)
        self.implementation = spec.implementation
        self._recipe_is_capturable = recipes()[spec.optimizer].capturable

    @property
    def optimizer_is_capturable(self) -> bool:
        """Whether a graph can record the optimizer's step.

        Other optimizers may count their steps in Python, and would replay wrongly without an error.
        """
        return self.implementation == "fused" and self._recipe_is_capturable

    @property
    def needs_python(self) -> bool:
        """Whether a step has further passes, a graph or a hook, which a replay would skip."""
        if self._has_graph or self.habits.plain or (self.loop and self.loop.needs_passes):
            return True
        return count_hooks(self.model) > 0 or any(process.global_hooks())

    @property
    def evaluates_other_weights(self) -> bool:
        """Whether `eval()` swaps other weights into the model, as Schedule-Free's does."""
        optimizer = unwrapped(self.optimizer)[0]
        return all(callable(getattr(optimizer, mode, None)) for mode in ("train", "eval"))

    def output_layer(self) -> list[str]:
        """Name the output layer's weights, if the optimizer needed them and they are unusual."""
        return unusual_output_layer(self.model, self._sample_output) if self._was_sampled else []

    def notes(self) -> list[str]:
        recipe = recipes()[self.task.spec.optimizer]
        of_recipe = notes(recipe, self.model, self._sample_output)
        return [*of_recipe, *self.habits.notes, *self.task.notes]

    @torch.no_grad()
    def check_output(self, inputs: Tensor, targets: Tensor) -> None:
        self.model.eval()
        shape, wanted = tuple(self.passes.outputs(inputs).shape), self.task.output_shape(targets)
        if shape != wanted:
            what = (
                "one logit for each target and class"
                if self.task.info.has_labels
                else "outputs like its targets"
            )
            raise TrainingError(f"The model must give {what}, {wanted} here, but it gave {shape}.")

    def set_training(self, training: bool) -> None:
        self.model.train(training)
        if self.evaluates_other_weights:
            getattr(self.optimizer, "train" if training else "eval")()

    def differentiate(
        self, inputs: Tensor, targets: Tensor, mark: Callable[[], None]
    ) -> Tensor | float:
        """Compute the gradients and return the loss. Calls `mark` after each of the two passes."""
        self._batch = inputs, targets
        if self.loop and capture.underway():
            self.loop.is_replayed = True
        loss = self.passes.forward(inputs, targets)
        if self.penalty:
            with torch.no_grad():
                loss = loss + self.penalty.value()
        mark()
        scale = self.scaler.scale(self._one) if self.scaler.is_enabled() else None
        self.passes.backward(scale)
        if self.penalty:
            self.penalty.add_gradient(scale)
        if isinstance(self.passes, WithGraph):
            self.passes.on_each_product(self._count_evaluation)
        mark()
        self._loss = loss
        return loss

    def update(self) -> None:
        """Take the optimizer's step, on the gradients that the parameters have."""
        if not self.loop:
            self._step()
            return
        self._steps += 1
        self.loop.loss = self._last_loss
        try:
            self._step(self._repeat)
        except Exception as error:
            if habit := missing_habit(error):
                name, cause = self.task.spec.optimizer, first_line(error)
                if not getattr(self.habits, habit):
                    raise TrainingError(
                        f"{name} raised: {cause}. Register it with {habit}=True."
                    ) from error
            if not _is_divergence(error, self._loss):
                raise
            for param in self.model.parameters():  # as an optimizer that does not raise would
                param.detach().fill_(torch.nan)
        finally:
            self.loop.loss = None
            if isinstance(self.passes, WithGraph):
                self.passes.release()

    def _step(self, *closure: Any) -> None:
        if self.scaler.is_enabled():
            before = self.scaler.scale(self._one)
            self.scaler.step(self.optimizer, *closure)
            self.scaler.update()
            after = self.scaler.scale(self._one)
            self._skipped += (after < before) | (after == 0)  # each skip lowers the scale
        else:
            self.optimizer.step(*closure)

    def _repeat(self) -> Tensor:
        """Compute this step's loss and gradients again, for a closure."""
        if self.scaler.is_enabled():
            raise TrainingError(
                f"{self.task.spec.optimizer} evaluates the loss again through a closure, "
                "which fp16's scaling rules out: choose bf16 or bf16-master."
            )
        self._count_evaluation()
        self.differentiate(*self._batch, lambda: None)
        return self._last_loss()

    def _last_loss(self) -> Tensor:
        if isinstance(self.passes, WithGraph):
            return self.passes.loss_for_optimizer()
        return torch.as_tensor(self._loss, dtype=torch.float32)

    def _count_evaluation(self) -> None:
        self._extra_evaluations += 1

    def take_readings(self) -> dict[str, Any]:
        """Return the optimizer's part of the evidence, for the steps since the last call."""
        steps, extra = self._steps, self._extra_evaluations
        self._steps = self._extra_evaluations = 0
        return {
            "skipped_steps": self.take_skipped_steps(),
            "gradient_evaluations": steps + extra if extra else None,
            "optimizer_state_bytes": state_bytes(self.optimizer, self.model),
        }

    def take_skipped_steps(self) -> int | None:
        """Count the steps that fp16 has skipped since the last call."""
        if not self.scaler.is_enabled():
            return None
        skipped = int(self._skipped)
        self._skipped.zero_()
        return skipped

    @torch.no_grad()
    def score(self, batches: Iterable[Batch], tick: Callable[[], None]) -> Tensor:
        """Return the mean of each of the task's scores, as a tensor on the device."""
        task, device = self.task, self.arithmetic.device
        totals = torch.zeros(len(task.score_names), dtype=torch.float64, device=device)
        sums, count = totals.unbind(), 0
        for inputs, targets in batches:
            tick()
            scores = task.totals(self.passes.outputs(inputs), targets)
            for total, score in zip(sums, scores, strict=True):
                total.add_(score)
            count += len(targets)
        # A GPU divides by a plain number as a product with its reciprocal, which rounds twice.
        return totals / totals.new_full((), count)

    @torch.no_grad()
    def refresh_norms(self, batches: Iterable[Batch], tick: Callable[[], None]) -> None:
        """Fit batch normalisation's running averages to the weights now in the model."""
        if any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in self.model.modules()):
            self.model.train()
            self.score(batches, tick)
            self.model.eval()

    def state_dict(self) -> dict[str, Any]:
        return self._checkpoints.save()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._checkpoints.load(state)

    def _build_optimizer(self, spec: JobSpec) -> tuple[torch.optim.Optimizer, Scheduler]:
        if spec.optimizer not in recipes():
            raise TrainingError(f"This worker has no optimizer {spec.optimizer!r}.")
        try:
            return optimizer_and_scheduler(
                spec.optimizer,
                self.model,
                steps=spec.epochs * self.task.batches.steps,
                **{name: getattr(spec, name) for name in OPTIMIZER_FIELDS},
                forward=self._sample_output,
                habits=self.habits,
                attach=self.loop.attach if self.loop else None,
            )
        except (TypeError, ValueError) as error:
            raise TrainingError(f"{spec.optimizer} cannot be built: {error}") from error

    def _needs_graph(self) -> bool:
        spec, first = self.task.spec, unwrapped(self.optimizer)[0]
        needs = self.habits.second_order or getattr(first, "is_second_order", False)  # as in timm
        if needs and spec.precision in ("fp16", "fp16-master", "bf16-master"):
            raise TrainingError(
                f"{spec.optimizer} differentiates its gradients, which it cannot do through "
                f"{spec.precision}'s loss scaling or float32 masters: choose fp32 or bf16."
            )
        return bool(needs)

    def _sample_output(self) -> Tensor:
        """Run the model in eval mode on two examples, so that its output layer can be found."""
        self._was_sampled = True
        inputs, _ = next(self.task.batches.unseen(2))
        return self.task.last_layer_output(self.model.eval(), self.arithmetic, inputs)


def missing_habit(error: BaseException) -> str | None:
    """Name the habit whose lack an optimizer's error complains of."""
    if re.search("does not require grad|create_graph|grad_fn", str(error)):
        return "second_order"
    return "process_group" if asks_for_group(error) else None


def _is_divergence(error: Exception, loss: Tensor | float) -> bool:
    """Tell whether an error only means that the numbers overflowed, as Shampoo's can."""
    is_linear_algebra = isinstance(error, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
    return is_linear_algebra and ("non-finite" in str(error) or not math.isfinite(loss))
