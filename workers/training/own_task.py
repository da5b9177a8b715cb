"""The task of a user's `Problem`, whose own functions run the model on each batch."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from app.catalog.info import own_task
from app.catalog.problems.examples import leaves, mapped
from app.catalog.problems.trial import as_loss, as_score, build_model, without_graph
from optbench.schema.job import JobSpec
from workers.training import process
from workers.training.data.batches import Batches
from workers.training.data.problems import ProblemBatches, ProblemData
from workers.training.errors import Obstacle
from workers.training.precision import Arithmetic
from workers.training.tasks import Task


class OwnTask(Task):
    """Its outputs are the batch's loss, followed in an evaluation by the batch's metrics."""

    data: ProblemData

    def __init__(self, data: ProblemData, spec: JobSpec) -> None:
        super().__init__(data, spec)
        self.info = own_task(data.info)
        self._problem, self.notes = data.problem, data.notes
        self.score_names = ("loss", *data.problem.directions)
        self._shares_weights = False
        first, second = self._seeded_model(0), self._seeded_model(1)
        self._shares_weights = bool(_storages(first) & _storages(second))
        self._untrained: dict[str, float] = {}

    @property
    def shapes(self) -> Hashable:
        return self.spec.model, self.batches.size

    @property
    def untrained_loss(self) -> float:
        return self._untrained["val_loss"]

    def make_batches(self) -> Batches:
        return ProblemBatches(self.data, self.spec)

    def make_model(self) -> nn.Module:
        """Build the model. If its function reuses weights, a copy keeps them as they were."""
        model = build_model(self._problem, self.spec.model_options)
        model = copy.deepcopy(model) if self._shares_weights else model
        if any(map(nn.parameter.is_lazy, model.parameters())):
            batch, _ = next(self.batches.validation(2))
            without_graph(self._problem.loss, model.to(self.data.device).eval(), batch)
        return model

    def training_outputs(self, model: nn.Module, arithmetic: Arithmetic, inputs: Any) -> Tensor:
        with _running(model, arithmetic):
            if not torch.is_grad_enabled():
                return as_loss(without_graph(self._problem.loss, model, inputs)).detach()
            # A closure uses the batch again, and the loss may have changed it.
            is_reused = self.spec.implementation == "plugin"
            return as_loss(
                self._problem.loss(model, mapped(torch.clone, inputs) if is_reused else inputs)
            )

    def scored_outputs(self, model: nn.Module, arithmetic: Arithmetic, inputs: Any) -> Tensor:
        scores = [self.training_outputs(model, arithmetic, inputs).double()]
        with _running(model, arithmetic):
            for name, metric in self._problem.metrics.items():
                scores.append(as_score(name, without_graph(metric, model, inputs)))
        return torch.stack([score.to(arithmetic.device) for score in scores])

    def last_layer_output(self, model: nn.Module, arithmetic: Arithmetic, inputs: Any) -> Tensor:
        """Return the model's own output if the loss calls it, as a penalty would hide the head."""
        seen: list[Any] = []
        if isinstance(model, torch.jit.ScriptModule):  # which takes no hooks
            return self.training_outputs(model, arithmetic, inputs)
        with model.register_forward_hook(lambda _, __, output: seen.extend(leaves(output))):
            loss = self.training_outputs(model, arithmetic, inputs)
        return next((each for each in seen if getattr(each, "requires_grad", False)), loss)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs

    def totals(self, outputs: Tensor, targets: Tensor) -> Sequence[Tensor | int]:
        return (outputs * len(targets)).unbind()

    def output_shape(self, targets: Tensor) -> tuple[int, ...]:
        return (len(self.score_names),)

    def _seeded_model(self, seed: int) -> nn.Module:
        process.seed_everything(seed, 0, self.data.device)
        return self.make_model()

    def references(self, tick: Callable[[], None]) -> dict[str, Any]:
        """Score untrained models: the job's own, and two that are the same in every job."""
        by_seed = {
            seed: self._untrained_scores(seed, tick) for seed in sorted({0, 1, self.spec.seed})
        }
        for name in self.score_names:
            both = (by_seed[seed][name] for seed in (0, 1))
            if finite := list(filter(math.isfinite, both)):
                best = max if self._problem.directions.get(name) else min
                self._untrained[f"val_{name}"] = best(finite)
        if "val_loss" not in self._untrained:
            raise Obstacle(
                "The loss is not finite before any training. Look for a NaN in the validation "
                "data, or for a logarithm of zero in the loss."
            )
        first = by_seed[self.spec.seed]
        own = self.data.info.own_metrics.model_copy(update={"untrained": self._untrained})
        return {
            "own_metrics": own,
            "blind_loss": first["loss"],
            "blind_accuracy": first.get("accuracy"),
        }

    @torch.no_grad()
    def _untrained_scores(self, seed: int, tick: Callable[[], None]) -> dict[str, float]:
        arithmetic = Arithmetic("fp32", self.data.device)
        model = arithmetic.place(self._seeded_model(seed)).eval()
        total, count = torch.zeros((), device=arithmetic.device), 0
        for batch, rows in self.batches.validation(self.batches.size):
            tick()
            total = total + self.scored_outputs(model, arithmetic, batch) * len(rows)
            count += len(rows)
        return dict(zip(self.score_names, (total / count).tolist(), strict=True))


@contextmanager
def _running(model: nn.Module, arithmetic: Arithmetic) -> Iterator[None]:
    """Run the user's functions in the job's precision. The model's outputs become float32."""
    with ExitStack() as stack:
        stack.enter_context(arithmetic.products())
        if arithmetic.dtype != torch.float32:
            stack.enter_context(torch.autocast(arithmetic.device.type, arithmetic.dtype))
        if arithmetic.dtype != torch.float32 and not isinstance(model, torch.jit.ScriptModule):
            narrow = partial(mapped, arithmetic.narrowed)
            before = model.register_forward_pre_hook(
                lambda _, *both: narrow(both), with_kwargs=True
            )
            after = model.register_forward_hook(lambda _, __, output: mapped(_widened, output))
            stack.callback(before.remove)
            stack.callback(after.remove)
        yield


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor


def _storages(model: nn.Module) -> set[int]:
    tensors = [*model.parameters(), *model.buffers()]
    return {each.untyped_storage().data_ptr() for each in tensors if not each.is_sparse} - {0}
