"""On fake tensors of the meta device, one that is left on the CPU raises, as does any read."""

import contextlib
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

from app.problems import register_model
from app.spec import JobSpec
from tests.training.support import load, noise
from workers.training.data.batches import Batches
from workers.training.learner import Learner
from workers.training.models import ARCHITECTURES, architecture_of
from workers.training.precision import Arithmetic
from workers.training.schedule import Scheduler
from workers.training.stepping.replayed import ReplayedStepper


def step_and_evaluate(data_dir, **fields):
    # Ours needs real addresses, so torch's optimizer stands in. test_replay.py has ours.
    optimizer = {"optimizer": "momentum", "implementation": "torch-loop"}
    spec = JobSpec(**noise() | optimizer | fields, l2=0.1, schedule="cosine")
    device, data = torch.device("meta"), load("noise", data_dir)
    learner = Learner(spec, data.info, Arithmetic(spec.precision, device))
    tensors = {name: v.to(device) for name, v in vars(data).items() if isinstance(v, torch.Tensor)}
    batches = Batches(
        dataclasses.replace(data, **tensors), spec, architecture_of(spec.model).inputs
    )
    lane = SimpleNamespace(stamp=lambda _: None, current=contextlib.nullcontext)
    stepper = ReplayedStepper(learner, batches, Scheduler(learner.optimizer, spec, 2), lane)
    stepper._load(batches.shuffle(np.random.default_rng(0)), range(2))
    with FakeTensorMode(allow_non_fake_inputs=True):
        stepper._recorded_part()
        learner.update()
        learner.set_training(False)
        scores = [
            learner.score(part(4), lambda: None) for part in (batches.test, batches.validation)
        ]
    return [stepper.loss, *scores, *(param.grad for param in learner.model.parameters())]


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
