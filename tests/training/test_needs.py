"""Jobs whose optimizer needs a closure, a graph or an inner optimizer, against plain loops."""

import copy
import runpy
from functools import partial
from pathlib import Path

import pytest
import pytorch_optimizer as theirs
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from app.catalog import register_model
from optim import registry
from tests.training.support import noise, plug_in
from tests.training.test_checkpoints import assert_resumes_exactly
from workers.training import cpu, process
from workers.training.errors import TrainingError

EXAMPLE = Path(__file__).parents[2] / "examples/more_than_gradients.py"
PLAIN = {
    "sam": partial(theirs.SAM, base_optimizer=torch.optim.SGD, lr=0.05, momentum=0.9),
    "lookahead": lambda params: theirs.Lookahead(torch.optim.AdamW(params)),
    "sophia": theirs.SophiaH,
    "shampoo": partial(theirs.Shampoo, lr=0.1, matrix_eps=1e-2, preconditioning_compute_steps=10),
    "training-lbfgs": partial(torch.optim.LBFGS, max_iter=3),
}
REFUSED = {
    "sam": ("fp16", "fp16-master"),
    "training-lbfgs": ("fp16", "fp16-master"),
    "sophia": ("fp16", "fp16-master", "bf16-master"),
}


def small(data):
    hidden = nn.Linear(16, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(8, data.classes))


@pytest.fixture
def fields():
    runpy.run_path(EXAMPLE)
    register_model("small", small)
    yield noise((1, 4, 4)) | {"model": "small", "implementation": "plugin", "steps_per_epoch": 6}
    registry.forget_plugins()


def plain_epoch(run, name):
    """The model after an epoch, its mean loss, and how many backward passes it took."""
    model, arithmetic = copy.deepcopy(run.learner.model).train(), run.arithmetic
    params, losses, passes = list(model.parameters()), [], []
    has_masters = arithmetic.weight_dtype != torch.float32
    masters = [nn.Parameter(p.detach().float()) for p in params] if has_masters else params
    optimizer, scale = PLAIN[name](masters), 2**16 if arithmetic.dtype == torch.float16 else 1

    def write_weights():
        for param, master in zip(params, masters, strict=True):
            param.data.copy_(master.data)

    def closure():
        write_weights()
        model.zero_grad()
        model[2].track_running_stats = len(losses) == step
        loss = functional.cross_entropy(arithmetic.outputs(model, inputs), targets)
        with arithmetic.products():
            (loss * scale).backward(create_graph=name == "sophia")
        for param, master in zip(params, masters, strict=True):
            master.grad = param.grad.float() / scale
        losses[step:] = losses[step:] or [loss.item()]
        passes.append(step)
        return loss

    process.seed_everything(run.spec.seed, 1, run.device)
    for step, picks in enumerate(run.batches.epoch(run.spec.seed, 1).each_step()):  # noqa: B007
        inputs, targets = run.batches.batch(picks)
        if name != "training-lbfgs":
            closure()
        if all(master.grad is None or master.grad.isfinite().all() for master in masters):
            optimizer.step(closure) if name in ("sam", "training-lbfgs") else optimizer.step()
        else:
            scale /= 2
    write_weights()
    return model, sum(losses) / len(losses), len(passes) + (name == "sophia")


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "bf16-master", "fp16", "fp16-master"])
@pytest.mark.parametrize("name", PLAIN)
def test_a_job_equals_a_plain_loop_and_resumes_or_is_refused(start, fields, name, precision):
    fields |= {"optimizer": name, "precision": precision}
    if name == "training-lbfgs":
        fields |= plug_in(torch.optim.LBFGS) | {"hyperparameters": {"max_iter": 3}}
    if precision in REFUSED.get(name, ()):
        with pytest.raises(TrainingError, match=f"{name} .*choose .*bf16"):
            list(start(**fields).epochs())
        return
    run = start(**fields)
    model, loss, passes = plain_epoch(run, name)
    epoch = next(run.epochs())
    torch.testing.assert_close(run.learner.model.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert epoch.train_loss == pytest.approx(loss, rel=1e-12)
    assert epoch.evidence.gradient_evaluations == (None if passes == 6 else passes)
    assert_resumes_exactly(start, **fields)


@pytest.mark.parametrize("model", ["mlp", "3c3d", "resnet18", "vit"])
def test_products_with_the_hessian_pass_through_the_built_in_models(start, monkeypatch, model):
    def product(params):
        grads = [param.grad for param in params]
        return torch.autograd.grad(grads, params, [grad.detach() for grad in grads])

    learner = start(**noise(), **plug_in(theirs.SophiaH), model=model, l2=0.1).learner
    twin, (inputs, targets) = copy.deepcopy(learner.model), next(learner.task.batches.test(4))
    learner.differentiate(inputs, targets, lambda: None)
    found = product(list(learner.model.parameters()))

    monkeypatch.setattr(cpu, "has_kernels", lambda device: False)
    params = list(twin.parameters())
    with sdpa_kernel(SDPBackend.MATH):
        loss = functional.cross_entropy(twin(inputs), targets)
    loss = loss + 0.05 * sum(param.square().sum() for param in params if param.ndim > 1)
    for param, grad in zip(
        params, torch.autograd.grad(loss, params, create_graph=True), strict=True
    ):
        param.grad = grad
    for ours, expected in zip(found, product(params), strict=True):
        assert (ours - expected).norm() <= 1e-3 * expected.norm() + 1e-6


def test_a_graph_is_given_if_a_first_step_needs_it_and_otherwise_advised(start, fields):
    class Indirect(torch.optim.SGD):
        steps = 0

        def step(self):
            self.steps += 1
            if self.steps > idle:
                self.param_groups[0]["params"][0].grad.square().sum().backward()

    idle = 0
    assert next(start(**fields | plug_in(Indirect)).epochs()).evidence.gradient_evaluations == 12
    idle = 5
    with pytest.raises(TrainingError, match="second_order=True"):
        next(start(**fields | plug_in(Indirect)).epochs())
    registry.register("training-indirect", Indirect, second_order=True)
    run = start(**fields, optimizer="training-indirect")
    assert next(run.epochs()).evidence.gradient_evaluations == 7


@pytest.mark.parametrize("precision", ["fp32", "fp16", "fp16-master"])
def test_reading_the_loss_costs_no_pass(start, fields, precision):
    losses = []

    class Reader(torch.optim.SGD):
        def step(self, loss=None, closure=None):
            self.zero_grad()
            losses.append(float(closure()))
            super().step()

    fields |= {"precision": precision, "hyperparameters": {"lr": 0.1, "max_grad_norm": 0.5}}
    run = start(**fields | plug_in(Reader))
    losses.clear()
    epoch = next(run.epochs())
    plain = next(start(**fields | plug_in(torch.optim.SGD)).epochs())
    assert epoch.val_loss == pytest.approx(plain.val_loss, rel=1e-4)
    assert epoch.evidence.gradient_evaluations is None
    assert len(losses) == 6 - (epoch.evidence.skipped_steps or 0)


def test_a_decomposition_that_overflows_is_a_divergence(start, fields):
    run = start(**fields | plug_in(theirs.Shampoo), l2=1.0, hyperparameters={"lr": 1e30})
    assert len(list(run.epochs())) == 1
    assert run.diverged


def test_hooks_that_an_optimizer_puts_on_a_dense_model_are_called(start, fields):
    class Watching(torch.optim.SGD):
        def __init__(self, model):
            super().__init__(model.parameters())
            self.seen = []
            model[0].register_forward_hook(lambda layer, *_: self.seen.append(layer.training))

    run = start(**fields | plug_in(Watching) | {"model": "mlp"})
    next(run.epochs())
    assert sum(run.learner.optimizer.seen) == 6


def test_statistics_go_on_although_wsam_pauses_them(start, fields):
    run = start(**fields | plug_in(theirs.WSAM))
    assert next(run.epochs()).evidence.gradient_evaluations == 12
    norm = run.learner.model[2]
    assert (norm.momentum, norm.num_batches_tracked) == (0.1, 6)


@pytest.mark.parametrize(
    ("choice", "per_parameter"),
    [
        ({"optimizer": "sgd"}, 0),
        ({"optimizer": "sgd", "precision": "bf16-master"}, 4),
        ({"optimizer": "adam"}, 8),
        ({"optimizer": "adam", "precision": "bf16-master"}, 12),
        ({"optimizer": "adam", "precision": "bf16-master", "implementation": "torch-loop"}, 12),
        ({"optimizer": "sam", "implementation": "plugin"}, 4),
        ({"optimizer": "lookahead", "implementation": "plugin"}, 12),
        ({"optimizer": "lookahead", "implementation": "plugin", "precision": "bf16-master"}, 16),
    ],
    ids=str,
)
def test_the_optimizers_state_is_measured(start, fields, choice, per_parameter):
    run = start(**choice)
    count = sum(param.numel() for param in run.learner.model.parameters())
    found = next(run.epochs()).evidence.optimizer_state_bytes
    assert found == pytest.approx(per_parameter * count, rel=1e-4, abs=0)
