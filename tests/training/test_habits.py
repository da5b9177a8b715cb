"""Plug-ins with the habits of published optimizers run as they are written, or are refused."""

import copy
import ipaddress
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.nn.functional import cross_entropy

import optim
from app.catalog import register_model
from harness import gpu_stand_in
from optim.registry import forget_plugins, recipes
from optim.registry.build import optimizer_and_scheduler
from optim.registry.habits import set_process_group
from tests.training.support import noise, plug_in, results
from tests.training.test_checkpoints import assert_resumes_exactly
from workers.training import process
from workers.training.errors import ReplayError, TrainingError
from workers.training.learning.observing import DOES_NOT_REPEAT, MOVES_FIRST, PLAIN


def layers(data):
    hidden = nn.Linear(16, 24), nn.Tanh(), nn.Dropout(0.2)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(24, data.classes))


@pytest.fixture
def fields():
    register_model("layers", layers, capturable=True)
    yield noise((1, 4, 4)) | {"model": "layers", "steps_per_epoch": 6}
    forget_plugins()
    set_process_group(False)


def declared(kind, **habits):
    optim.register("declared", kind, **habits)
    return {"optimizer": "declared", "implementation": "plugin"}


def assert_equals_loop(run, make, way="step()", clears=True):
    """Train a copy of the run's model in a textbook loop, with the optimizer that `make` gives."""
    model = copy.deepcopy(run.learner.model).train()
    optimizer, scheduler = made if isinstance(made := make(model), tuple) else (made, None)

    def closure():
        if clears:
            optimizer.zero_grad()
        with torch.enable_grad():
            losses.append(cross_entropy(model(inputs), targets))
            losses[-1].backward()
        return losses[-1].detach()

    means = []
    for epoch in 1, 2:
        process.seed_everything(run.spec.seed, epoch, run.device)
        total = 0.0
        for picks in run.batches.epoch(run.spec.seed, epoch).each_step():
            (inputs, targets), losses = run.batches.batch(picks), []
            if way != "closure only":
                closure()
            optimizer.step() if way == "step()" else optimizer.step(closure)
            total += losses[0].item()
            if scheduler:
                scheduler.step()
        means.append(total / run.batches.steps)
    assert [epoch.train_loss for epoch in run.epochs()] == means
    torch.testing.assert_close(run.learner.model.state_dict(), model.state_dict(), rtol=0, atol=0)


class Base(torch.optim.SGD):
    steps = 0

    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)

    @property
    def params(self):
        return [param for group in self.param_groups for param in group["params"]]


class Sharp(Base):
    """Hands its closure to its base class, at weights that it has shifted through `.data`."""

    start = 0

    def step(self, closure=None):
        self.steps += 1
        shifts = [0.5 * p.data for p in self.params] if self.steps > self.start else []
        for param, shift in zip(self.params, shifts, strict=False):
            param.data.add_(shift)
        super().step(closure if shifts else None)
        for param, shift in zip(self.params, shifts, strict=False):
            param.data.sub_(shift)


class SharpLater(Sharp):
    start = 8


class Nudges(Base):
    """Shifts one weight, which the sample leaves out."""

    def step(self, closure):
        self.params[0].data[0, 1] += 0.1
        super().step(closure)


class Centres(Base):
    def step(self, closure=None):
        self.params[0].grad -= self.params[0].grad.mean()
        self.params[1].grad = None
        return super().step(closure)


class ZeroesFirst(Base):
    def step(self, closure):
        self.zero_grad(set_to_none=False)
        return super().step(closure)


class FadesGradients(Base):
    def zero_grad(self):
        for param in self.params:
            if param.grad is not None:
                param.grad.mul_(0.5)


class Declines(Base):
    def step(self, closure=None):
        assert closure is None
        super().step()

    def backward(self, loss):
        loss.backward()


class AsksWorldSize(Base):
    def step(self):
        for param in self.params:
            distributed.all_reduce(param.grad)
            param.grad /= distributed.get_world_size()
        super().step()


class UpdatesItsHessianLater(Base):
    def step(self):
        self.steps += 1
        if self.steps % 10 == 0:
            self.update_hessian()
        super().step()

    def update_hessian(self):
        self.param_groups[0]["lr"] /= 2


class ReadsNames(Base):
    def step(self):
        for name, param in zip(self.param_groups[0]["param_names"], self.params, strict=True):
            param.data -= 0.01 * len(name) * param.grad


@pytest.mark.parametrize(
    ("kind", "way", "note"),
    [
        (Sharp, "both", MOVES_FIRST),
        (SharpLater, "both", None),
        (Nudges, "both", PLAIN),
        (Centres, "step()", None),
        (ZeroesFirst, "closure only", PLAIN),
        (FadesGradients, "step()", None),
        (Declines, "step()", "The optimizer gets no closure"),
        (AsksWorldSize, "step()", None),
        (UpdatesItsHessianLater, "step()", None),
        (ReadsNames, "step()", None),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_job_gives_its_own_loops_results(start, fields, kind, way, note):
    run = start(**fields | plug_in(kind))
    assert [each[: len(note)] for each in run.environment.notes] == ([note] if note else [])
    assert_equals_loop(run, lambda model: kind(model.named_parameters()), way)


class MomentumInGrad(Base):
    def step(self):
        super().step()
        torch._foreach_mul_([param.grad for param in self.params], 0.9)


class RebindsItsMomentum(Base):
    def step(self):
        super().step()
        for param in self.params:
            param.grad = 0.9 * param.grad


@pytest.mark.parametrize("kind", [MomentumInGrad, RebindsItsMomentum])
def test_momentum_in_the_gradients_is_refused_until_it_is_declared(start, fields, kind):
    with pytest.raises(TrainingError, match="keeps_gradients=True"):
        start(**fields | plug_in(kind))
    for keeps in False, True:
        job = fields | declared(kind, keeps_gradients=keeps)
        assert_equals_loop(start(**job), lambda m: kind(m.parameters()), clears=not keeps)
    assert_resumes_exactly(start, **job, precision="bf16-master")


def test_a_method_that_is_left_to_the_loop_is_refused_unless_it_is_declared(start, fields):
    class Leaves(Base):
        def update_hessian(self):
            pass

    with pytest.raises(TrainingError, match=r"loop to call update_hessian.*self_contained=True"):
        start(**fields | plug_in(Leaves))
    assert not start(**fields | declared(Leaves, self_contained=True)).environment.notes
    with pytest.raises(TypeError, match="can declare closure"):
        declared(Leaves, closures=True)


def test_a_closure_is_not_withdrawn_to_get_round_a_refusal(start, fields):
    with pytest.raises(TrainingError, match="choose bf16"):
        start(**fields | plug_in(Sharp), precision="fp16")


def test_gradients_that_are_kept_under_masters_are_not_overwritten(start, fields):
    kept = []

    class Keeps(Base):
        def step(self):
            kept.append((self.params[0].grad, self.params[0].grad.clone()))

    next(start(**fields | plug_in(Keeps), precision="bf16-master").epochs())
    assert len(kept) > 6 and all(torch.equal(*pair) for pair in kept)


def test_a_rate_that_is_a_tensor_is_filled_as_torch_fills_it(start, fields):
    class TensorRate(Base):
        def __init__(self, params, lr=0.1):
            self.rate = torch.tensor(lr)
            super().__init__(params, self.rate)

        def step(self):
            for param in self.params:
                param.data -= self.rate * param.grad

    def make(model):
        made = TensorRate(model.parameters())
        return made, torch.optim.lr_scheduler.LambdaLR(made, lambda step: 1 - step / 12)

    assert_equals_loop(start(**fields | plug_in(TensorRate), schedule="linear"), make)


class RatesInGroups(Base):
    def __init__(self, param_groups):
        for group in param_groups:
            assert set(group) == {"params", "use_muon"}
            group.update(lr=0.1 if group["use_muon"] else 0.025, momentum=0.5)
        super().__init__(param_groups)


class TwoLists(Base):
    def __init__(self, lr=0.1, muon_params=None, adamw_params=None):
        super().__init__([{"params": muon_params}, {"params": adamw_params, "lr": lr / 4}], lr)


@pytest.mark.parametrize(
    ("kind", "values", "other"),
    [
        (RatesInGroups, {"momentum": 0, "adamw_momentum": 0}, 0.05),
        (RatesInGroups, {"momentum": 0, "adamw_momentum": 0, "adamw_lr": 0.01}, 0.01),
        (TwoLists, {}, 0.05),
    ],
)
def test_a_muon_gets_its_split_and_a_rate_to_search(start, fields, kind, values, other):
    def make(model):
        hidden, *rest = model.parameters()
        return torch.optim.SGD([{"params": [hidden]}, {"params": rest, "lr": other}], 0.2)

    run = start(**fields | plug_in(kind), hyperparameters=values | {"lr": 0.2})
    assert recipes()[run.spec.optimizer].ranges == {"lr": (0.005, 5.0)}
    assert_equals_loop(run, make)


def test_a_muon_that_takes_no_filters_gets_them_as_matrices(start, fields):
    class Flat(TwoLists):
        def step(self):
            assert all(param.ndim == 2 for param in self.param_groups[0]["params"])
            super().step()

    register_model("filters", lambda data: nn.Sequential(nn.Conv2d(1, 4, 3), *layers(data)))
    fields["model"] = "filters"
    flat, whole = (results(start(**fields | plug_in(kind)).epochs()) for kind in (Flat, TwoLists))
    assert flat == whole


def test_a_class_for_matrices_gets_them_and_adamw_the_rest(start, fields):
    class Matrices(Base):
        def step(self):
            assert all(param.ndim == 2 for param in self.params)
            super().step()

    job = fields | plug_in(Matrices) | {"hyperparameters": {"lr": 0.2}}
    run = start(**job)
    own, adamw = run.learner.optimizer.inner
    assert own.params == [run.learner.model[1].weight] and "AdamW" in run.environment.notes[0]
    assert (len(adamw.param_groups[0]["params"]), adamw.defaults["lr"]) == (3, 6e-4)
    values = {"steps": 12, "hyperparameters": {"lr": 0.2}}
    assert_equals_loop(run, lambda m: optimizer_and_scheduler(job["optimizer"], m, **values))
    assert_resumes_exactly(start, **job)
    with pytest.raises(TrainingError, match="this model has none"):
        start(**job | {"model": "logreg"})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_group_of_one_listens_only_on_loopback_and_ends_with_its_job(start, fields, monkeypatch):
    def listening():
        own = {str(fd.resolve()).rpartition(":")[2] for fd in Path("/proc/self/fd").iterdir()}
        tables = [table for name in ("tcp", "tcp6") if (table := Path("/proc/net", name)).exists()]
        rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        return {row[1] for row in rows if row[3] == "0A" and f"[{row[9]}]" in own}

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "a-clusters-interface")
    before = listening()
    start(**fields | plug_in(AsksWorldSize))
    assert distributed.get_world_size() == 1
    for local in listening() - before:
        words = bytes.fromhex(local.partition(":")[0])
        address = b"".join(words[at : at + 4][::-1] for at in range(0, len(words), 4))
        assert ipaddress.ip_address(address).is_loopback
    start(**fields)
    assert not distributed.is_initialized() and listening() == before


def test_state_without_operators_fails_no_reading(start, fields):
    class Packed(torch.Tensor):
        @staticmethod
        def __new__(cls, shape):
            packed = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32)
            packed.codes = torch.zeros(shape, dtype=torch.uint8)
            return packed

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            raise NotImplementedError

    class Quantised(Base):
        def step(self):
            self.state[self.params[0]]["average"] = Packed((100,))

    run = start(**fields | plug_in(Quantised))
    assert next(run.epochs()).evidence.optimizer_state_bytes == 100
    with pytest.raises(TrainingError, match="Packed, which a checkpoint cannot hold"):
        run.checkpoint()


def test_a_weight_that_is_frozen_in_a_dense_model_stays_as_it_is(start, fields):
    class Freezes(Base):
        def step(self):
            super().step()
            self.steps += 1
            self.params[0].requires_grad_(self.steps < 6)

    run = start(**fields | plug_in(Freezes) | {"model": "mlp"})
    first, second = (run.learner.model[0].weight.clone() for _ in run.epochs())
    assert torch.equal(first, second)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, Centres, FadesGradients])
def test_a_free_closure_leaves_the_passes_replayed(start, fields, monkeypatch, kind):
    gpu_stand_in.install(monkeypatch.setattr)
    job = fields | plug_in(kind) | {"schedule": "cosine", "lr_multipliers": {"head": 3}}
    expected, run = results(start(**job, lane_number=None).epochs()), start(**job)
    assert (run.environment.launch, results(run.epochs())) == ("replayed", expected)


def test_a_replayed_job_notices_a_late_second_pass(start, fields, monkeypatch):
    gpu_stand_in.install(monkeypatch.setattr)
    epochs = start(**fields | plug_in(SharpLater)).epochs()
    next(epochs)
    with pytest.raises(ReplayError):
        next(epochs)


def test_a_plugin_model_gets_deterministic_kernels_where_there_are_any(start, fields, monkeypatch):
    gpu_stand_in.install(monkeypatch.setattr)
    modes, calls = set(), []

    class Model(nn.Linear):
        def forward(self, images):
            modes.add(torch.get_deterministic_debug_mode())
            if habit == "puts":
                torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
            calls.append(habit == "varies")
            return super().forward(images.flatten(1)) / (1 + sum(calls))

    register_model("model", lambda data: Model(16, 3), capturable=True)
    found = {}
    for habit in "none", "puts", "varies":
        with pytest.warns(match="deterministic") if habit == "puts" else torch.enable_grad():
            run = start(**fields | {"model": "model"})
            modes.clear()
            next(run.epochs())
        found[habit] = *modes, run.environment.launch, run.environment.notes
    note = "put_ has no deterministic kernel, so this job may not repeat exactly."
    assert found == {
        "none": (2, "replayed", []),
        "puts": (1, "replayed", [note]),
        "varies": (2, "eager", [DOES_NOT_REPEAT]),
    }


MULTIPLIERS = {"head": 4, "vectors": 0.5, "1.w*": 0.25, "embedding": 9}


class OnlyAList(Base):
    def __init__(self, params, lr=0.1):
        assert isinstance(params[0], nn.Parameter)
        super().__init__(params, lr)


class Whole(Base):
    def __init__(self, model, lr=0.1):
        super().__init__(model.parameters(), lr)


@pytest.mark.parametrize("choice", [Base, OnlyAList, Whole, "torch-loop"])
def test_multipliers_give_the_groups_that_a_user_would_write(start, fields, choice):
    def make(model):
        pairs = zip(model.parameters(), (0.25, 0.5, 4, 2), strict=True)
        return torch.optim.SGD([{"params": [p], "lr": 0.1 * factor} for p, factor in pairs])

    built_in = {"optimizer": "sgd", "implementation": choice}
    fields |= built_in if isinstance(choice, str) else plug_in(choice)
    run = start(**fields, lr_multipliers=MULTIPLIERS, hyperparameters={"lr": 0.1})
    assert_equals_loop(run, make)


@pytest.mark.parametrize(
    "choice",
    [
        {"optimizer": "adamw", "schedule": "cosine", "min_lr_ratio": 0.1, "decay_biases": False},
        {"optimizer": "muon", "schedule": "wsd", "implementation": "fused"},
        {"optimizer": "muon", "schedule": "linear", "implementation": "torch-loop"},
    ],
    ids=str,
)
def test_the_optimizer_and_scheduler_give_a_jobs_results_in_a_plain_loop(start, fields, choice):
    choice = choice | {"lr_multipliers": MULTIPLIERS, "warmup_epochs": 0.5, "epochs": 2}
    run = start(**fields | choice)
    rates = {p: g["lr"] for g in run.learner.optimizer.param_groups for p in g["params"]}
    first, *others = (rates[param] for param in run.learner.model.parameters())
    assert [rate / first for rate in others] == [2, 16, 8]
    assert_equals_loop(run, lambda model: optimizer_and_scheduler(model=model, steps=12, **choice))
    assert_resumes_exactly(start, **fields | choice)


def test_multipliers_that_would_do_nothing_are_refused(start, fields):
    class OneRate(Base):
        def step(self):
            for param in self.params:
                param.data -= self.param_groups[0]["lr"] * param.grad

    with pytest.raises(TrainingError, match=r"'body\.\*'.*matches no parameter.*1\.weight"):
        start(**fields, lr_multipliers={"body.*": 2})
    with pytest.raises(TrainingError, match="lr_multipliers would not work"):
        start(**fields | plug_in(OneRate), lr_multipliers={"head": 2})
