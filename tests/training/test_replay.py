"""Replayed steps against eager ones: through the stand-in for a graph, and on a GPU if present."""

import functools
import itertools
from typing import get_args

import pytest
import schedulefree
import torch
from torch import nn

import optim
from app.catalog import register_model
from harness import gpu_stand_in, recording
from optbench.schema.job import Precision, Schedule
from optim.registry import recipes
from optim.rules import norm
from tests.training.support import DEVICES, noise, plug_in, prose, results
from workers.training.errors import ReplayError
from workers.training.learning.learner import Learner
from workers.training.models import ARCHITECTURES
from workers.training.stepping.replayed import ReplayedStepper

COSINE = {"schedule": "cosine", "warmup_epochs": 1}


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    if request.param == "cpu":
        gpu_stand_in.install(monkeypatch.setattr)
    # So that some of fp16's steps overflow.
    monkeypatch.setattr(
        torch.amp, "GradScaler", functools.partial(torch.amp.GradScaler, init_scale=2.0**21)
    )
    return request.param


@pytest.fixture
def job(start, device, data_dir):
    """Builds a run of three epochs of four steps. It is eager if `lane_number` is None."""
    images, text = noise() | {"batch_size": 4}, prose(data_dir)

    def build(**fields):
        data = text if fields.get("model", "").startswith("gpt") else images
        return start(device, **data | {"epochs": 3} | fields)

    return build


def outcome(epochs):
    epochs = list(epochs)
    return list(zip(results(epochs), (e.evidence.skipped_steps for e in epochs), strict=True))


def side_by_side(runs):
    for run in runs:
        assert run.can_share
        run.share()
    rounds = list(itertools.zip_longest(*(run.progress() for run in runs)))
    return [outcome(filter(None, column)) for column in zip(*rounds, strict=True)]


def assert_replays_exactly(job, **fields):
    expected = outcome(job(**fields, lane_number=None).epochs())
    run = job(**fields)
    assert run.environment.launch == "replayed"
    assert outcome(run.epochs()) == expected
    assert len(expected) == run.spec.epochs and expected[-1][0][1] is not None
    return expected


class Careless(torch.optim.SGD):
    """Rebinds its weights, clears its gradients, and keeps the old tensors of both."""

    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                weight, gradient = self.state[param].get("last", (param.data, param.grad))
                self.state[param]["last"] = param.data, param.grad
                moved = param.data - group["lr"] * (param.grad + gradient)
                param.data, param.grad = moved + 0.5 * (param.data - weight), None


@pytest.mark.parametrize(
    "fields",
    [
        {"optimizer": "nadam", **COSINE},
        {"optimizer": "lamb", "precision": "fp16-master", "hyperparameters": {"max_grad_norm": 1}},
        {"optimizer": "momentum", "precision": "fp16", "hyperparameters": {"lr": 0.05}},
        {"optimizer": "nadam", "implementation": "torch-foreach", "precision": "fp16", **COSINE},
        {"implementation": "torch-fused", "precision": "bf16-master"},
        {"optimizer": Careless, "hyperparameters": {"lr": 0.02}},
        {"model": "2c2d", "optimizer": "muon", "precision": "tf32", **COSINE},
        {"model": "3c3d", "l2": 0.002, "precision": "fp16", **COSINE},
        {"model": "resnet18", "optimizer": "momentum", "precision": "bf16-master", **COSINE},
        {"model": "vit", "precision": "bf16", "augment": "crop-flip", "label_smoothing": 0.1},
        {"model": "autoencoder", "optimizer": "nadam", "steps_per_epoch": 3, "schedule": "wsd"},
        {"model": "gpt", "optimizer": "muon", "decay_biases": False, "warmup_epochs": 0.5},
        {
            "model": "gpt-mini",
            "implementation": "torch-fused",
            "hyperparameters": {"max_grad_norm": 1},
        },
    ],
    ids=str,
)
def test_alone_and_resumed_a_replayed_job_equals_the_eager_one(job, fields):
    if fields.get("optimizer") is Careless:
        fields = fields | plug_in(Careless)
    if fields.get("model") == "resnet18":  # the stand-in copies its weights many times a step
        fields = fields | {"batch_size": 8, "epochs": 2}
    expected = outcome(job(**fields, lane_number=None).epochs())
    run = job(**fields)
    epochs = run.epochs()
    first = outcome([next(epochs)])
    checkpoint = run.checkpoint()
    assert first + outcome(epochs) == expected
    assert run.environment.launch == "replayed" and not run.diverged

    resumed = job(**fields)
    resumed.restore(checkpoint)
    assert outcome(resumed.epochs()) == expected[1:]
    if "fp16" in run.spec.precision:
        assert 0 < sum(skipped for _, skipped in expected) < 12


@pytest.mark.parametrize(("turn", "optimizer"), list(enumerate(recipes())))
def test_every_optimizer_precision_and_schedule_replays(job, turn, optimizer):
    precisions, schedules = get_args(Precision), get_args(Schedule)
    fields = {"precision": precisions[turn % 6], "schedule": schedules[turn % 5]}
    assert_replays_exactly(job, optimizer=optimizer, model=("mlp", "logreg")[turn % 2], **fields)


@pytest.mark.parametrize("model", ARCHITECTURES)
@pytest.mark.parametrize("precision", get_args(Precision))
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_every_model_replays_in_every_precision_on_a_gpu(start, model, precision):
    text = {"dataset": "shakespeare", "train_size": 50_000, "batch_size": 128, "steps_per_epoch": 3}
    data = text if model.startswith("gpt") else noise((3, 32, 32))
    fields = data | {"model": model, "precision": precision, **COSINE}
    assert_replays_exactly(functools.partial(start, "cuda:0"), **fields)


def test_an_epoch_of_one_step_replays(job):
    assert_replays_exactly(job, batch_size=16, **COSINE)


def test_schedule_free_swaps_its_weights_between_replays(job):
    assert_replays_exactly(job, **plug_in(schedulefree.AdamWScheduleFree))


@pytest.mark.parametrize("precision", ["fp32", "fp16-master"])
def test_a_registered_rule_is_captured_whole_and_soap_steps_between_replays(job, precision):
    class Mine(optim.Rule):
        lr: float = 1e-3

        def update(self, w, g, s):
            s.step += 1
            return w - self.lr / s.step * g / norm(g)

    optim.register("replayed-rule", Mine)
    for name, is_whole in ("replayed-rule", True), ("schedulefreeadamw", True), ("soap", False):
        assert job(optimizer=name).can_share == is_whole
        assert_replays_exactly(job, optimizer=name, precision=precision, **COSINE)


def with_dropout(data):
    hidden = nn.Linear(432, 16), nn.BatchNorm1d(16), nn.Dropout(0.5)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(16, data.classes))


@pytest.mark.parametrize("model", ["mlp", "dropout", "gpt-mini"])
def test_side_by_side_each_job_equals_itself_alone(job, model):
    register_model("dropout", with_dropout, capturable=True)
    variants = [
        {"optimizer": "nadam", "precision": "tf32", **COSINE},
        {"optimizer": "nadam", "seed": 1, "epochs": 2},
        {"optimizer": "lamb", "precision": "fp16", "hyperparameters": {"max_grad_norm": 1}},
        {"optimizer": "sgd", "hyperparameters": {"lr": 1e38}},  # diverges
    ]
    alone = [outcome(job(model=model, **each, lane_number=None).epochs()) for each in variants]
    runs = [job(model=model, **each, lane_number=lane) for lane, each in enumerate(variants)]
    assert side_by_side(runs) == alone
    assert [run.diverged for run in runs] == [False, False, False, True]


def test_all_four_phases_are_timed(job):
    for implementation in "fused", "torch-foreach":
        for epoch in job(implementation=implementation).epochs():
            phases = epoch.phases.model_dump().values()
            assert min(phases) > 0 and sum(phases) == pytest.approx(epoch.seconds)


def test_a_shared_epoch_has_no_readings_of_the_whole_process(job):
    run = job(epochs=1)
    run.share()
    (epoch,) = run.epochs()
    assert set(epoch.evidence.model_dump()) == {"steps", "threads", "optimizer_state_bytes"}


class Hooked(torch.optim.SGD):
    def step(self):
        if not self.state:
            param = self.param_groups[0]["params"][0]
            self.state[param]["hook"] = param.register_hook(lambda gradient: 2 * gradient).id
        super().step()


def watched(data):
    model = with_dropout(data)
    model[1].register_forward_hook(lambda *_: None)
    return model


def test_closures_hooks_and_plugin_models_run_eagerly(job):
    register_model("plain", with_dropout)
    register_model("watched", watched, capturable=True)
    for fields in (
        plug_in(torch.optim.LBFGS),
        plug_in(Hooked),
        {"model": "plain"},
        {"model": "watched"},
    ):
        run = job(**fields)
        assert (run.environment.launch, run.can_share) == ("eager", False), fields
    assert not job(implementation="torch-foreach").can_share


def test_a_weight_that_is_frozen_after_capture_is_noticed(job):
    class Freezer(torch.optim.SGD):
        steps = 0

        def step(self):
            self.steps += 1
            self.param_groups[0]["params"][0].requires_grad_(self.steps < 6)

    epochs = job(**plug_in(Freezer)).epochs()
    next(epochs)
    with pytest.raises(ReplayError, match="froze a weight"):
        next(epochs)


class Counting(nn.Linear):
    def __init__(self, data):
        super().__init__(432, data.classes)
        self.calls = 0

    def forward(self, images):
        self.calls += self.training
        return super().forward(images.flatten(1)) / (1 + self.calls)


def test_a_counter_kept_in_python_is_caught(job):
    register_model("counting", Counting, capturable=True)
    with pytest.raises(ReplayError, match="other results"):
        job(model="counting")


def test_an_optimizer_that_counts_its_steps_in_python_is_caught_if_it_is_captured(job, monkeypatch):
    class Decaying(torch.optim.SGD):
        steps = 0

        def step(self):
            self.steps += 1
            for param in self.param_groups[0]["params"]:
                param.data.sub_(param.grad, alpha=0.1 / self.steps)

    assert_replays_exactly(job, **plug_in(Decaying))
    monkeypatch.setattr(Learner, "optimizer_is_capturable", True)
    with pytest.raises(ReplayError, match="other results"):
        job(**plug_in(Decaying))


def test_a_rate_kept_in_python_is_caught(job, monkeypatch):
    def set_in_python(stepper, next_picks=ReplayedStepper._next_picks):
        picks, scheduler = next_picks(stepper), stepper.scheduler
        scheduler.step()
        return picks

    register_model("dropout", with_dropout, capturable=True)  # a plug-in is rehearsed every time
    assert_replays_exactly(job, model="dropout", **COSINE)
    monkeypatch.setattr(ReplayedStepper, "_next_picks", set_in_python)
    with pytest.raises(ReplayError, match="other results"):
        job(model="dropout", **COSINE)


@pytest.mark.parametrize(
    "read",
    [torch.Tensor.item, bool, float, torch.Tensor.tolist, torch.Tensor.numpy, lambda x: x[x > 0]],
)
def test_the_stand_in_refuses_a_read_by_the_host(read):
    value = torch.ones(1)
    with recording.stream(), pytest.raises(recording.HostReadError):
        recording.Graph(lambda: read(value + 1))


def test_the_stand_in_runs_nothing_at_capture_and_no_python_at_replay():
    total, calls = torch.zeros(()), []

    def work():
        calls.append("python")
        total.add_(torch.ones(()) * len(calls))
        recording.launch(lambda: total.mul_(2))

    with recording.stream():
        graph = recording.Graph(work)
    assert total == 0
    graph.replay()
    graph.replay()
    assert (total, calls) == (6, ["python"])
