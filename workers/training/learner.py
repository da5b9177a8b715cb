"""A model with its optimizer: takes training steps, scores batches, and saves its state."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from app.problems import DatasetInfo
from app.spec import JobSpec
from optim.masters import MasterWeights
from optim.registry import recipes
from workers.training.data.batches import Batch
from workers.training.errors import TrainingError
from workers.training.gradients import Penalty, passes_for
from workers.training.models import architecture_of
from workers.training.precision import Arithmetic


class Learner:
    def __init__(self, spec: JobSpec, data: DatasetInfo, arithmetic: Arithmetic) -> None:
        model = architecture_of(spec.model).build(data)
        if not isinstance(model, nn.Module):
            raise TrainingError(f"The model {spec.model} must be a torch.nn.Module, not {model!r}.")
        self.model = arithmetic.place(model)
        self.arithmetic = arithmetic
        self.optimizer = _optimizer(spec, self.model)
        self.passes = passes_for(self.model, arithmetic)
        self.penalty = Penalty(self.model, spec.l2) if spec.l2 else None
        self.scaler = torch.amp.GradScaler(
            arithmetic.device.type, enabled=arithmetic.dtype == torch.float16
        )
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        if self._needs_closure and self.scaler.is_enabled():
            raise TrainingError(
                f"{spec.optimizer} needs a closure, which fp16's scaling rules out."
            )
        self._one = torch.ones((), device=arithmetic.device)
        self._scales: list[Tensor] = []

    @property
    def evaluates_other_weights(self) -> bool:
        """Schedule-Free optimizers swap averaged weights into the model in `eval()`."""
        optimizer = self.optimizer
        if isinstance(optimizer, MasterWeights):
            optimizer = optimizer.inner[0]
        return all(callable(getattr(optimizer, mode, None)) for mode in ("train", "eval"))

    @torch.no_grad()
    def check_output(self, images: Tensor, classes: int) -> None:
        self.model.eval()
        shape = tuple(self.passes.logits(images).shape)
        if shape != (len(images), classes):
            raise TrainingError(
                f"The model must give one logit for each image and class, "
                f"{(len(images), classes)} here, but it gave {shape}."
            )

    def set_training(self, training: bool) -> None:
        self.model.train(training)
        if self.evaluates_other_weights:
            getattr(self.optimizer, "train" if training else "eval")()

    def step(self, images: Tensor, labels: Tensor, mark: Callable[[], None]) -> Tensor | float:
        """Returns the loss. Calls `mark` after the forward pass, the backward and the update."""
        loss = self._differentiate(images, labels, mark)
        if self.scaler.is_enabled():
            self.scaler.step(self.optimizer)
            self.scaler.update()
        elif self._needs_closure:
            optimizer: Any = self.optimizer
            optimizer.step(lambda: self._differentiate(images, labels, lambda: None))
        else:
            self.optimizer.step()
        mark()
        return loss

    def take_skipped_steps(self) -> int | None:
        """How many steps fp16 has skipped since the last call: each one lowered the scale."""
        if not self.scaler.is_enabled():
            return None
        scales = torch.stack([*self._scales, self.scaler.scale(self._one)])
        self._scales.clear()
        return int(((scales[1:] < scales[:-1]) | (scales[1:] == 0)).sum())

    @torch.no_grad()
    def score(self, batches: Iterable[Batch], tick: Callable[[], None]) -> tuple[float, float]:
        """Mean cross-entropy and accuracy."""
        loss = torch.zeros((), dtype=torch.float64, device=self.arithmetic.device)
        correct = torch.zeros_like(loss)
        count = 0
        for images, labels in batches:
            tick()
            logits = self.passes.logits(images)
            loss += functional.cross_entropy(logits, labels, reduction="sum")
            correct += (logits.argmax(1) == labels).sum()
            count += len(labels)
        return loss.item() / count, correct.item() / count

    @torch.no_grad()
    def refresh_norms(self, batches: Iterable[Batch], tick: Callable[[], None]) -> None:
        """Fits batch normalisation's running averages to the weights now in the model."""
        if any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in self.model.modules()):
            self.model.train()
            self.score(batches, tick)
            self.model.eval()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        return {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}

    def _differentiate(
        self, images: Tensor, labels: Tensor, mark: Callable[[], None]
    ) -> Tensor | float:
        loss = self.passes.forward(images, labels)
        if self.penalty:
            loss = loss + self.penalty.value()
        mark()
        scale = None
        if self.scaler.is_enabled():
            scale = self.scaler.scale(self._one)
            self._scales.append(scale)
        self.passes.backward(scale)
        if self.penalty:
            self.penalty.add_gradient(scale)
        mark()
        return loss


def _optimizer(spec: JobSpec, model: nn.Module) -> torch.optim.Optimizer:
    recipe = recipes().get(spec.optimizer)
    if recipe is None:
        raise TrainingError(f"This worker has no optimizer {spec.optimizer!r}.")
    try:
        return recipe.build(model, spec.hyperparameters, spec.implementation)
    except (TypeError, ValueError) as error:
        raise TrainingError(f"{spec.optimizer} cannot be built: {error}") from error
