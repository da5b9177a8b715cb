"""On fake tensors of the meta device, one that is left on the CPU raises, as does any read."""

import dataclasses
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

from app.catalog import models, register_model
from optbench.schema.job import JobSpec
from tests.training.support import load, noise, prose
from workers.training.learning.learner import Learner
from workers.training.models import ARCHITECTURES
from workers.training.precision import Arithmetic
from workers.training.stepping.replayed import ReplayedStepper
from workers.training.tasks import task_of


def step_and_evaluate(data_dir, **fields):
    # Ours needs real addresses, so torch's optimizer stands in. test_replay.py has ours.
    optimizer = {"optimizer": "momentum", "implementation": "torch-loop"}
    data = (
        prose(data_dir) if models()[fields["model"]].context else noise() | {"augment": "deepobs"}
    )
    spec = JobSpec(**data | optimizer | fields, l2=0.1, schedule="cosine")
    device, data = torch.device("meta"), load(spec.dataset, data_dir)
    tensors = {name: v.to(device) for name, v in vars(data).items() if isinstance(v, torch.Tensor)}
    task = task_of(spec.model)(dataclasses.replace(data, **tensors), spec)
    learner, batches = Learner(task, Arithmetic(spec.precision, device)), task.batches
    stepper = ReplayedStepper(learner, SimpleNamespace(stamp=lambda _: None))
    stepper._load(batches.epoch(0, 1), range(batches.steps))
    with FakeTensorMode(allow_non_fake_inputs=True):
        stepper._recorded_part()
        learner.update()
        learner.set_training(False)
        scores = [
            learner.score(part(4), lambda: None) for part in (batches.test, batches.validation)
        ]
    return [stepper._losses, *scores, *(param.grad for param in learner.model.parameters())]


@pytest.mark.parametrize("precision", ["fp32", "bf16-master"])
@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_step_and_an_evaluation_stay_on_the_device(data_dir, model, precision):
    found = step_and_evaluate(data_dir, model=model, precision=precision)
    assert {tensor.device.type for tensor in found} == {"meta"}


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda logits: logits + torch.ones(3), RuntimeError, "device"),
        (lambda logits: logits / logits.max().item(), DataDependentOutputException, "scalar"),
    ],
)
def test_the_check_catches_a_stray_tensor_and_a_read(data_dir, mistake, error, message):
    class Faulty(nn.Linear):
        def forward(self, images):
            return mistake(super().forward(images.flatten(1)))

    register_model("faulty", lambda data: Faulty(432, 3))
    with pytest.raises(error, match=message):
        step_and_evaluate(data_dir, model="faulty")
