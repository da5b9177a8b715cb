"""Tensors of every shape, stride and dtype, and gradients that come and go."""

import os

import pytest
import torch
from torch import nn

import optim
from optim.backends.cpu import CpuBundle
from tests.optim import equations
from tests.optim.oracles import (
    KEYWORDS,
    MUONS,
    Pair,
    assert_close,
    every_class,
    give_gradients,
    parameters,
    plain,
    reference,
    rounding_of_step,
)


@every_class
def test_gradients_that_are_absent_always_or_at_times_or_come_late(name, device):
    never, sometimes, late = params = parameters(device, (2, 3), (3, 3), (4, 3))
    pair = Pair(name, params)
    for present in ([sometimes], [], [late], [sometimes, late], [sometimes]):
        pair.optimizer.zero_grad()
        give_gradients(present)
        pair.step()
    assert never not in pair.optimizer.state
    if "step" in pair.optimizer.state[late]:
        assert [pair.optimizer.state[param]["step"] for param in (sometimes, late)] == [3, 2]


@every_class
def test_strided_parameters_and_gradients_pair_by_index(name, device):
    whole = torch.randn(8, 9, device=device)
    before = whole.clone()
    params = [nn.Parameter(whole[1:7:2, 2:8]), nn.Parameter(torch.randn(5, 5, device=device).T)]
    if name not in MUONS:
        filters = torch.randn(2, 3, 2, 2, device=device).to(memory_format=torch.channels_last)
        params.append(nn.Parameter(filters))
    pair = Pair(name, params)
    for gradient_of in (
        torch.randn_like,
        lambda param: torch.randn(param.shape, device=device),
        lambda param: torch.randn(param.shape[-1], device=device).expand(param.shape),
    ):
        for param in params:
            param.grad = gradient_of(param)
        pair.step()
    before[1:7:2, 2:8] = params[0].detach()
    assert torch.equal(whole, before)


@every_class
def test_neighbours_in_one_buffer_are_left_alone(name, device):
    flat = torch.randn(64, device=device)
    before = flat.clone()
    Pair(name, [nn.Parameter(flat[3:36].view(3, 11))]).run()
    assert torch.equal(flat[:3], before[:3])
    assert torch.equal(flat[36:], before[36:])


@every_class
def test_empty_scalar_and_odd_tensors_and_empty_groups(name, device):
    shapes = [(0, 3), (1, 1), (17, 1)] if name in MUONS else [(0, 3), (), (17,)]
    Pair(name, [{"params": []}, {"params": parameters(device, *shapes)}]).run(2)


@every_class
def test_nothing_but_an_empty_tensor(name, device):
    pair = Pair(name, parameters(device, (0, 3))).run()
    assert pair.optimizer.state[pair.params[0]].get("step", 1) == 1


def test_over_two_billion_elements(backend, device, monkeypatch):
    """Indexing belongs to the loop that all rules share, so one rule without state covers it."""
    size = 2**31 + 4099
    if backend not in ("cpu", "cuda"):
        pytest.skip("too slow without a compiler")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if (torch.cuda.mem_get_info()[0] if backend == "cuda" else memory) < 5 * size:
        pytest.skip("needs 9 GB of memory")

    def divide_the_last_chunks(self, threads, divide=CpuBundle._divide):
        divide(self, threads)
        self.bounds.clip(min=first // self.chunk, out=self.bounds)

    # A CPU would spend half a minute on touching the pages below the limit of 32 bits.
    first = 0 if backend == "cuda" else 2**31 - 2 * CpuBundle.chunk
    monkeypatch.setattr(CpuBundle, "_divide", divide_the_last_chunks)
    param = nn.Parameter(torch.empty(size, device=device))
    stepped = param.detach()[first:].fill_(1)
    param.grad = param.detach()
    optim.SGD([param], lr=0.25).step()
    assert [extreme.item() for extreme in stepped.aminmax()] == [0.75, 0.75]


@every_class
@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize(
    "alias", [lambda p: p, lambda p: nn.Parameter(p.data[1:])], ids=["same", "view"]
)
def test_a_parameter_listed_twice_is_stepped_twice_in_turn(name, alias, device):
    (param,) = parameters(device)
    twin = nn.Parameter(plain(param))
    ours, theirs = [param, alias(param)], [twin, alias(twin)]
    give_gradients(ours)
    getattr(optim, name)(ours, **KEYWORDS[name]).step()
    oracles = {each: reference(name, [each], **KEYWORDS[name]) for each in theirs}
    if name == "ScheduleFreeAdamW":  # the authors' class too copies all weights before it steps any
        for each, oracle in oracles.items():
            oracle.state[each]["z"] = plain(each)
    for mine, each in zip(ours, theirs, strict=True):
        each.grad = plain(mine.grad)
        oracles[each].step()
    assert_close(param, twin, 2 * rounding_of_step(oracles[twin], twin))


@every_class
@pytest.mark.parametrize("fault", ["sparse", "complex", "freed", "shape", "share memory"])
def test_what_cannot_be_stepped_is_refused_before_anything_changes(name, fault, device, backend):
    if backend == "tensor" and fault in ("freed", "share memory"):
        pytest.skip("torch's own operators guard this back end")
    good, bad = params = parameters(device, (5, 7), (5, 7))
    optimizer = getattr(optim, name)(params)
    give_gradients(params)
    before = good.clone()
    if fault == "sparse":
        bad.grad = bad.grad.to_sparse()
    elif fault == "complex":
        bad.data, bad.grad.data = bad.data.cfloat(), bad.grad.cfloat()
    elif fault == "freed":
        bad.untyped_storage().resize_(0)
    elif fault == "shape":
        bad.grad.data = bad.grad[:2].clone()
    else:
        bad.data = bad.data[0].expand(5, 7)
    with pytest.raises(RuntimeError, match=fault):
        optimizer.step()
    assert torch.equal(good, before)


@every_class
def test_mixed_dtypes_and_devices(name, device):
    params = parameters("cpu") + parameters(device, dtype=torch.float64)
    Pair(name, params + parameters(device, dtype=torch.bfloat16)).run(2)


@every_class
def test_hundreds_of_groups_with_their_own_rates_share_one_launch(name, device, backend):
    count = {"interpreter": 4, "tensor": 20}.get(backend, 300)
    groups = [
        {"params": parameters(device, (2, 3)), "lr": 0.01 + n / 1e4, "weight_decay": n % 3 / 10}
        for n in range(count)
    ]
    bundles = Pair(name, groups).run().optimizer._plan.bundles
    assert len(bundles) == (count if backend == "tensor" else 1)


def test_one_gradient_given_to_two_parameters(device):
    first, second = params = parameters(device, (5, 7), (5, 7))
    pair = Pair("Adam", params)
    for _ in range(2):
        first.grad = second.grad = torch.randn_like(first)
        pair.step()


@every_class
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter computes with NumPy
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_gradients_that_are_not_finite_propagate(name, poison, device):
    (param,) = params = parameters(device)
    pair = Pair(name, params, weight_decay=0)
    if name == "Lion":  # timm's versions differ in whether inf − inf arises in the blend
        twin = pair.twins[0][0]
        pair.twins[0] = twin, equations.Lion([twin], pair.keywords)
    give_gradients(params)
    param.grad[1, 2], param.grad[4, 6] = poison, -poison
    pair.step()
    assert not all(t.isfinite().all() for t in (param, *pair.optimizer.state[param].values()))
    if name not in ("Signum", "FTML"):  # whose oracles add 0 × the weight
        pair.run()
