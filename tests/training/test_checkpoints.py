import io
import pickle
import random
from collections import defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_optimizer
import schedulefree
import timm.optim
import torch
from torch import nn

from app.catalog import register_dataset, register_model
from tests.training.support import DEVICES, noise, plug_in, results
from workers.training.errors import TrainingError
from workers.training.state.packing import pack, unpack


def with_dropout(data):
    features = data.channels * data.height * data.width
    hidden = nn.Linear(features, 16), nn.BatchNorm1d(16), nn.Dropout(0.5)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(16, data.classes))


def assert_resumes_exactly(start, **fields):
    fields |= {"epochs": 3}
    expected = list(start(**fields).epochs())
    interrupted = start(**fields)
    next(interrupted.epochs())
    blob = interrupted.checkpoint()
    assert results(interrupted.epochs()) == results(expected[1:])

    resumed = start(**fields)
    resumed.restore(blob)
    rest = list(resumed.epochs())
    assert results(rest) == results(expected[1:])
    assert [epoch.evidence.resumed for epoch in rest] == [True, None]
    assert [e.evidence.skipped_steps for e in rest] == [
        e.evidence.skipped_steps for e in expected[1:]
    ]
    return expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "fields",
    [
        {"optimizer": "nadam", "schedule": "cosine", "warmup_epochs": 1},
        {"model": "3c3d", "l2": 0.002, "threads": 2},
        {"model": "dropout"},
        {"precision": "bf16-master"},
        {"precision": "fp16-master", "implementation": "torch-foreach", "schedule": "linear"},
        {"optimizer": "muon", "model": "2c2d"},
    ],
    ids=str,
)
def test_a_resumed_run_has_exactly_the_same_losses(start, device, fields):
    register_model("dropout", with_dropout)
    assert_resumes_exactly(start, device=device, **noise() | fields)


def test_the_loss_scale_is_resumed(start):
    epochs = assert_resumes_exactly(start, **noise(), precision="fp16-master", l2=20.0)
    assert epochs[0].evidence.skipped_steps > 0


@pytest.mark.parametrize("precision", ["fp32", "bf16-master"])
def test_schedule_free_resumes_exactly(start, precision):
    register_model("dropout", with_dropout)
    optimizer = plug_in(schedulefree.AdamWScheduleFree)
    assert_resumes_exactly(start, **noise(), **optimizer, model="dropout", precision=precision)


class Motley(torch.optim.Optimizer):
    """Each step depends on every kind of state, in `state` and in attributes."""

    def __init__(self, params, lr=0.01):
        super().__init__(params, {"lr": lr})
        self.helper, self.by_id = SimpleNamespace(steps=0), defaultdict(lambda: 1.0)
        self.flat = torch.ones(4)
        self.view = self.flat[:2]
        self.draws = [np.random.default_rng(1), np.random.RandomState(2), random.Random(3)]
        self.generator = torch.Generator()

    @torch.no_grad()
    def step(self):
        self.helper.steps += 1
        self.flat *= 0.9
        for param in self.param_groups[0]["params"]:
            state = self.state[param]
            if not state:
                state.update(scalar=np.float32(1), array=np.ones(2), recent=deque(maxlen=2))
                state.update(wide=torch.tensor(1 / 3, dtype=torch.float64), word="four")
            state["scalar"] *= np.float32(0.9)
            state["array"] *= 0.9
            state["recent"].append(param.grad.norm())
            self.by_id[id(param)] *= 0.9
            factors = [
                *(state["scalar"], state["array"][0], sum(state["recent"]), len(state["word"])),
                *(state["wide"] * 1e9 % 1, self.helper.steps, self.by_id[id(param)], self.view[0]),
                *(draw.random() for draw in self.draws),
                torch.rand((), generator=self.generator),
            ]
            param.sub_(param.grad, alpha=self.defaults["lr"] * sum(map(float, factors)))


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        (Motley, "fp32"),
        (Motley, "bf16-master"),
        (timm.optim.Lookahead, "bf16-master"),  # its state_dict leaves out the slow weights
        (timm.optim.Adahessian, "fp32"),  # has a generator
        (pytorch_optimizer.Magma, "fp32"),  # looks up its state by id()
    ],
)
def test_all_of_a_plugins_state_resumes(start, kind, precision):
    register_model("dropout", with_dropout)
    assert_resumes_exactly(start, **noise(), **plug_in(kind), model="dropout", precision=precision)


def test_a_plugins_checkpoint_with_only_its_state_dict_resumes(start):
    fields = noise() | plug_in(torch.optim.Adam)
    first, second = start(**fields), start(**fields)
    next(first.epochs())
    parts = {name: getattr(first.learner, name) for name in ("model", "optimizer", "scaler")}
    state = torch.load(io.BytesIO(first.checkpoint()))
    state["learner"] = {name: part.state_dict() for name, part in parts.items()}
    torch.save(state, buffer := io.BytesIO())
    second.restore(buffer.getvalue())
    assert results(second.epochs()) == results(first.epochs())


def test_a_models_extra_state_resumes(start):
    class Warming(nn.Linear):
        calls = np.int64(0)

        def forward(self, images):
            self.calls += self.training
            return super().forward(images.flatten(1)) * float(self.calls)

        def get_extra_state(self):
            return self.calls

        def set_extra_state(self, state):
            self.calls = state

    register_model("warming", lambda data: Warming(432, 3))
    assert_resumes_exactly(start, **noise(), model="warming")


@pytest.mark.parametrize("in_state", [True, False])
def test_an_object_that_could_not_be_loaded_is_not_saved(start, in_state):
    class Tracker:
        pass

    class Tracking(torch.optim.SGD):
        def step(self):
            (self.state if in_state else vars(self))["tracker"] = Tracker()

    run = start(**noise(), **plug_in(Tracking))
    next(run.epochs())
    with pytest.raises(TrainingError, match=r"class .*Tracker, which a checkpoint cannot hold"):
        run.checkpoint()


def test_packed_state_may_name_nothing_but_containers():
    packed = pack([1]) | {"containers": pickle.dumps(SimpleNamespace())}
    with pytest.raises(pickle.UnpicklingError, match="SimpleNamespace"):
        unpack(packed, torch.device("cpu"))


def test_a_checkpoint_of_another_job_or_other_data_is_refused(start):
    fields = noise()
    blob = start(**fields).checkpoint()
    start(**fields, label="renamed", priority=3).restore(blob)
    with pytest.raises(TrainingError, match="another job"):
        start(**fields, seed=1).restore(blob)
    blank = torch.zeros(24, 3, 12, 12), torch.arange(24) % 3
    register_dataset("noise", lambda: (blank, blank))
    with pytest.raises(TrainingError, match="other data"):
        start(**fields).restore(blob)


def test_a_checkpoint_holds_nothing_but_data(start):
    buffer = io.BytesIO()
    torch.save({"job": nn.Linear(1, 1)}, buffer)
    with pytest.raises(pickle.UnpicklingError):
        start().restore(buffer.getvalue())


def test_a_checkpoint_that_was_cut_short_is_refused(start):
    run = start()
    with pytest.raises(RuntimeError):
        run.restore(run.checkpoint()[:100_000])
