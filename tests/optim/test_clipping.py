"""`max_grad_norm` for torch's implementations and plug-ins."""

import copy
import inspect

import pytest
import timm.optim
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import optim
from optim.registry import HyperparameterError, recipes
from optim.registry.build import build

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available()


def plug_in(kind, **keywords):
    optim.register("mine", kind, **keywords)
    return recipes()["mine"]


def two_layers():
    return nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 3))


def masters_after(sizes, recipe, model, settings, form, scaled=False):
    """One step for each size of gradient, and then the weights at their full precision."""
    model = copy.deepcopy(model)
    params = list(model.parameters())
    optimizer = build(recipe, model, settings, form)
    scaler = torch.amp.GradScaler(params[0].device.type, init_scale=64, enabled=scaled)
    torch.manual_seed(1)
    for size in sizes:
        optimizer.zero_grad()
        loss = size * sum((param.float() * torch.randn_like(param)).sum() for param in params)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    if form == "fused":
        return [optimizer.state[param].get("master", param) for param in params]
    return [getattr(optimizer, "masters", {}).get(param, param) for param in params]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("form", ["torch-loop", "torch-foreach", "torch-fused", "plugin"])
def test_it_equals_our_fused_clipping(form, dtype, scaled, device):
    sgd, model = recipes()["sgd"], two_layers().to(device, dtype)
    recipe = plug_in(torch.optim.SGD) if form == "plugin" else sgd
    settings = {"lr": 0.1, "momentum": 0.9, "max_grad_norm": 2}
    sizes = (8, 0.125, float("inf") if scaled else 2, 1)  # the second is short of the limit
    ours = masters_after(sizes, sgd, model, settings, "fused", scaled)
    torch.testing.assert_close(masters_after(sizes, recipe, model, settings, form, scaled), ours)
    free = masters_after(sizes, recipe, model, settings | {"max_grad_norm": None}, form, scaled)
    assert not torch.allclose(free[0], ours[0], atol=0.1)


def test_muon_and_its_adamw_share_one_norm():
    model = two_layers()
    optimizer = build(recipes()["muon"], model, {"max_grad_norm": 2}, "torch-loop")
    for param in model.parameters():
        param.grad = torch.ones_like(param)
    optimizer.step()
    clipped = 2 / sum(param.numel() for param in model.parameters()) ** 0.5
    for param, name, share in (
        (model[0].weight, "momentum_buffer", 0.05),
        (model[1].weight, "exp_avg", 0.1),
    ):
        average = optimizer.state[param][name]
        torch.testing.assert_close(average, torch.full_like(param, share * clipped))


@pytest.mark.parametrize("by_keyword", [False, True])
def test_every_evaluation_of_a_closure_is_clipped(by_keyword):
    norms = []

    class Twice(torch.optim.SGD):
        def step(self, closure):
            for _ in range(2):
                loss = closure()
                norms.append(float(model.weight.grad.norm()))
            return loss

    def closure():
        model.weight.grad = torch.full((2, 2), 9.0)
        return 7.0

    model = nn.Linear(2, 2)
    optimizer = build(plug_in(Twice), model, {"max_grad_norm": 0.5}, "plugin")
    assert (optimizer.step(closure=closure) if by_keyword else optimizer.step(closure)) == 7
    assert norms == pytest.approx([0.5, 0.5])
    assert inspect.signature(optimizer.step) == inspect.signature(Twice([model.bias]).step)


def test_schedule_free_keeps_its_modes_and_takes_a_scheduler():
    kind = pytest.importorskip("schedulefree").AdamWScheduleFree
    model = two_layers()
    optimizer = build(plug_in(kind), model, {"max_grad_norm": 1}, "plugin")
    torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.train()
    model(torch.full((1, 4), 9.0)).sum().backward()
    optimizer.step()
    optimizer.eval()
    assert type(optimizer) is kind and not optimizer.param_groups[0]["train_mode"]
    squares = sum(state["exp_avg_sq"].sum() for state in optimizer.state.values())
    assert float(squares) == pytest.approx(1 - optimizer.defaults["betas"][1], rel=1e-5)


def test_the_host_reads_nothing():
    class Idle(torch.optim.SGD):
        def step(self):
            pass

    operators = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            operators.append(func)
            return func(*args, **(kwargs or {}))

    model = nn.Linear(2, 2)
    optimizer = build(plug_in(Idle), model, {"max_grad_norm": 1}, "plugin")
    model.weight.grad, optimizer.grad_scale = torch.full((2, 2), 8.0), torch.tensor(4.0)
    with Record():
        optimizer.step()
    assert torch.ops.aten._local_scalar_dense.default not in operators
    torch.testing.assert_close(model.weight.grad, torch.full((2, 2), 2.0))


def test_a_plugin_resolves_it_only_when_it_is_set():
    recipe = plug_in(torch.optim.SGD, ranges={"max_grad_norm": (0.1, 10)})
    assert recipe.optional_keywords == ("max_grad_norm",)
    assert "max_grad_norm" not in recipe.defaults
    assert recipe.resolve({"max_grad_norm": None}, "plugin") == recipe.defaults
    resolved = recipe.resolve({"max_grad_norm": 2}, "plugin")
    assert resolved == recipe.defaults | {"max_grad_norm": 2.0}
    for value in (0, -1, True, "1"):
        with pytest.raises(HyperparameterError, match="max_grad_norm must be"):
            recipe.resolve({"max_grad_norm": value}, "plugin")


def test_a_plugin_keeps_its_own_keyword():
    recipe = plug_in(timm.optim.Lamb)
    optimizer = build(recipe, two_layers(), {"max_grad_norm": 3}, "plugin")
    assert recipe.optional_keywords == ()
    assert optimizer.defaults["max_grad_norm"] == 3 and "step" not in vars(optimizer)
