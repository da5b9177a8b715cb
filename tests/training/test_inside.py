"""The norms, the trace, logged numbers, and the place where a run stopped being finite."""

import math
import time
from itertools import zip_longest

import pytest
import torch

import optbench
from harness import gpu_stand_in
from optbench.schema import inside
from optbench.schema.inside import NORMS
from tests.training.support import plug_in, results
from workers.training import run as run_module
from workers.training.inside import watch

STEPS = 4  # in an epoch of the small job


@pytest.fixture(params=["eager", "replayed"])
def launch(request, monkeypatch):
    if request.param == "replayed":
        gpu_stand_in.install(monkeypatch.setattr)
        monkeypatch.setattr(run_module, "_rehearsed", {})
    return request.param


def norm(tensors):
    return math.hypot(*(tensor.double().norm().item() for tensor in tensors))


def traced(run):
    return [(epoch, run.trace) for epoch in run.epochs()]


class Spy(torch.optim.SGD):
    """Logs what it sees, and then spoils the gradients."""

    @torch.no_grad()
    def step(self):
        params = self.param_groups[0]["params"]
        before, gradient = [p.clone() for p in params], norm(p.grad for p in params)
        super().step()
        moved = norm(p - old for p, old in zip(params, before, strict=True))
        self.seen = [self.param_groups[0]["lr"], gradient, norm(params), moved]
        self.count = getattr(self, "count", 0) + 1
        optbench.log("count", self.count)
        for param in params:
            param.grad.zero_()


def test_an_epoch_has_the_readings_of_its_last_step_and_the_means_of_what_was_logged(start, launch):
    run = start(**plug_in(Spy), schedule="cosine", hyperparameters={"lr": 0.1, "momentum": 0.9})
    assert run.environment.launch == launch
    for epoch, mean in zip(run.epochs(), [2.5, 6.5], strict=True):
        found = [getattr(epoch, name) for name in ("lr", *NORMS)]
        assert found == pytest.approx(run.learner.optimizer.seen, rel=1e-6)
        assert epoch.logged == {"count": mean}
    assert run.trace is None


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16-master", "fp16-master"])
@pytest.mark.parametrize("implementation", ["fused", "torch-loop"])
def test_sgd_moves_by_the_rate_times_the_gradient(start, launch, precision, implementation):
    fields = {"precision": precision, "implementation": implementation, "model": "logreg"}
    fields |= {"optimizer": "sgd", "hyperparameters": {"lr": 1e-3}, "schedule": "linear"}
    run = start(**fields, trace_every=1, epochs=1)
    [(epoch, trace)] = traced(run)
    assert run.environment.launch == launch
    assert trace.lr == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4])
    expected = [rate * size for rate, size in zip(trace.lr, trace.gradient_norm, strict=True)]
    assert trace.update_norm == pytest.approx(expected, rel=2e-3)
    assert sum(trace.loss) / STEPS == pytest.approx(epoch.train_loss)


def test_readings_change_no_loss_and_are_the_same_in_runs_that_share_a_device(
    start, launch, monkeypatch
):
    fields = {"hyperparameters": {"max_grad_norm": 0.1}, "trace_every": 3}
    alone = [traced(start(**fields, seed=seed, lane_number=None)) for seed in (0, 1)]
    assert [trace.steps for _, trace in alone[0]] == [[3], [6]]
    assert alone[0][0][0].gradient_norm > 0.1  # before clipping
    runs = [start(**fields, seed=seed, lane_number=seed) for seed in (0, 1)]
    shared = [[], []]
    for run in runs:
        run.share()
    for epochs in zip_longest(*(run.progress() for run in runs)):
        for own, epoch, run in zip(shared, epochs, runs, strict=True):
            own += [(epoch.update_norm, run.trace)] if epoch else []
    assert shared == [[(epoch.update_norm, trace) for epoch, trace in own] for own in alone]

    def fail(tensors):
        raise RuntimeError

    monkeypatch.setattr(watch, "_norms", fail)
    unread = list(start(**fields).epochs())
    assert results(unread) == results(epoch for epoch, _ in alone[0])
    assert unread[0].gradient_norm is None


def test_the_clock_stops_for_a_reading(start, launch, monkeypatch):
    run, now = start(trace_every=1, epochs=1, model="logreg"), [0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "perf_counter_ns", lambda: now[0])

    def slow(tensors, norms=watch._norms):
        now[0] += 1
        return norms(tensors)

    monkeypatch.setattr(watch, "_norms", slow)
    assert [epoch.seconds for epoch in run.epochs()] == [0] and now == [3 * STEPS]


def test_a_long_trace_takes_fewer_steps_and_goes_on_after_a_resume(start, monkeypatch):
    monkeypatch.setattr(inside, "MAX_TRACE_NUMBERS", 100)  # four steps of six tensors
    whole = [trace for _, trace in traced(start(trace_every=1, epochs=3))]
    assert [(trace.every, trace.steps) for trace in whole] == [(3, [3]), (3, [6]), (3, [9, 12])]
    first, second = (start(trace_every=1, epochs=3) for _ in range(2))
    next(first.epochs())
    second.restore(first.checkpoint())
    assert [trace for _, trace in traced(second)] == whole[1:]


class Spoiler(torch.optim.SGD):
    def __init__(self, params, lr=0.01, at=7):
        super().__init__(params, lr)
        self.at, self.count = at, 0

    def step(self):
        super().step()
        self.count += 1
        if self.count == self.at:
            self.param_groups[0]["params"][2].data[0, 0] = math.nan


@pytest.mark.parametrize("step", [4, 7, 9])
def test_a_breakdown_names_its_step_and_tensor(start, launch, step):
    run = start(**plug_in(Spoiler), hyperparameters={"at": step}, epochs=3)
    saved = []
    run._last_checkpoint = lambda: saved[0] if saved else None
    for epoch in run.epochs():
        saved.append(run.checkpoint())
        found = epoch.breakdown
    assert (found.step, found.part, found.tensors) == (step, "weights", ["1.weight"])
    assert max(found.gradient_norms) == step


def test_a_run_that_does_not_repeat_and_a_trial_name_only_the_step(start):
    class Once(Spoiler):
        is_spent = False

        def step(self):
            self.at = 1 if Once.is_spent else 7
            super().step()
            Once.is_spent |= self.count == 7

    for run in start(**plug_in(Once)), start(**plug_in(Spoiler), is_trial=True):
        found = list(run.epochs())[-1].breakdown
        assert (found.step, found.part, found.tensors) == (8, "loss", [])
