"""Measures what findings compare a run with: its first weights, and a model that ignores inputs."""

from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any

import torch

from app.catalog import plugin_of
from optbench.schema.job import BOOKKEEPING, RECIPE
from workers.training import process
from workers.training.learning.gradients import Penalty
from workers.training.precision import Arithmetic
from workers.training.tasks import Task

MEASURED_EXAMPLES = 32  # or a batch, if that is more: untrained losses vary little by example
FEWEST_TARGETS = 100  # on fewer, one answer for all scores well by luck
BLIND_BATCH = 256
OPTIMIZATION = {*RECIPE, *BOOKKEEPING, "epochs"} - {"precision"}

# The last job's results are kept, since a study's next trial differs only in its optimizer.
_last: dict[Hashable, dict[str, Any]] = {}


@torch.no_grad()
def references(task: Task, arithmetic: Arithmetic, tick: Callable[[], None]) -> dict[str, Any]:
    """Return these measurements, as fields of the `Environment`.

    Call it in the job's first random state, and seed again afterwards.
    """
    spec = task.spec
    problem = spec.model_dump_json(exclude=OPTIMIZATION), task.data.fingerprint, arithmetic.device
    if problem not in _last or plugin_of("model", spec.model):  # whose code may have been edited
        found = {"initial_loss": _initial_loss(task, arithmetic, tick)} | _blind_scores(task, tick)
        found |= task.references(tick)
        _last.clear()
        _last[problem] = found
    return _last[problem]


def _initial_loss(task: Task, arithmetic: Arithmetic, tick: Callable[[], None]) -> float:
    """Measure the first loss on a second model, because a pass can change a model's state."""
    spec, batches = task.spec, task.batches
    model = arithmetic.place(task.make_model())
    model.train()
    first = batches.training(process.data_generator(spec.seed, 1))
    losses = []
    for inputs, targets in islice(first, -(-MEASURED_EXAMPLES // batches.size)):
        tick()
        losses.append(task.loss(task.training_outputs(model, arithmetic, inputs), targets))
    penalty = Penalty(model, spec.l2).value() if spec.l2 else 0.0
    return float(torch.stack(losses).mean() + penalty)


def _blind_scores(task: Task, tick: Callable[[], None]) -> dict[str, float]:
    """Score the best single answer to all held-out examples, such as the commonest class."""
    held_out = task.batches.validation if task.spec.validation_size else task.batches.test
    answer = task.blind_output(targets for _, targets in held_out(BLIND_BATCH))
    if answer is None:
        return {}
    loss, correct, examples, answers = 0.0, 0.0, 0, 0
    for _, targets in held_out(BLIND_BATCH):
        tick()
        outputs = answer.expand(task.output_shape(targets)).contiguous()
        loss += float(task.total_loss(outputs, targets))
        correct += float(task.correct(outputs, targets))
        examples += len(targets)
        answers += outputs.numel() // answer.numel()
    if answers < FEWEST_TARGETS:
        return {}
    accuracy = {"blind_accuracy": correct / examples} if task.info.has_accuracy else {}
    return {"blind_loss": loss / examples} | accuracy
