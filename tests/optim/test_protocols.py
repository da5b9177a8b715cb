"""GradScaler, hooks, closures, autograd's version counters, and subnormal state."""

import copy

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import optim
from tests.optim.oracles import KEYWORDS, Pair, every_class, give_gradients, parameters

SMALLEST_NORMAL = torch.finfo(torch.float32).tiny


def has_subnormals(state):
    return any(((t != 0) & (t.abs() < SMALLEST_NORMAL)).any() for t in state.values() if t.ndim)


@every_class
def test_grad_scale_and_found_inf(name, device):
    (param,) = params = parameters(device, dtype=torch.float16)
    pair = Pair(name, params)
    optimizer = pair.optimizer
    for scale, found in ((8.0, 1.0), (8.0, 0.0), (4.0, 2.0), (None, 0.0)):
        give_gradients(params)
        optimizer.grad_scale = scale and torch.tensor(scale, device=device)
        optimizer.found_inf = torch.tensor(found, device=device)
        if found:
            before = copy.deepcopy([param, *optimizer.state.get(param, {}).values()])
            optimizer.step()
            assert all(map(torch.equal, before, [param, *optimizer.state.get(param, {}).values()]))
        else:
            pair.step(lambda grad, scale=scale: grad / (scale or 1))
    del optimizer.grad_scale, optimizer.found_inf
    pair.run()


@pytest.mark.parametrize("name", ["NAdam", "LAMB", "Muon"])
def test_kernels_skip_a_step_by_themselves(name, device):
    """On a GPU `step` cannot look at found_inf without waiting, so the back end must."""
    (param,) = params = parameters(device)
    pair = Pair(name, params).run()
    before = copy.deepcopy([param, *pair.optimizer.state[param].values()])
    plan = pair.optimizer._plan
    assert plan.refresh(pair.optimizer)
    plan.run(pair.optimizer.param_groups, None, torch.ones((), device=device))
    assert all(map(torch.equal, before, [param, *pair.optimizer.state[param].values()]))
    pair.run()


@pytest.mark.parametrize("unscale_first", [False, True])
def test_a_real_grad_scaler(unscale_first, device):
    (param,) = params = parameters(device)
    pair = Pair("NAdam", params)
    twin, oracle = pair.twins[0]
    scaler = torch.amp.GradScaler(device, init_scale=1024)
    for factor in (float("inf"), 1.0, 2.0):
        pair.optimizer.zero_grad()
        scaler.scale((factor * param**2).sum()).backward()
        if unscale_first:
            scaler.unscale_(pair.optimizer)
        scaler.step(pair.optimizer)
        scaler.update()
        if factor < 9:
            twin.grad = 2 * factor * twin.detach()
            oracle.step()
        pair.check()
    assert scaler.get_scale() == 512


@every_class
def test_gradients_stay_versions_rise_and_hooks_and_closures_run(name, device):
    param, idle = params = parameters(device, (5, 7), (2, 2))
    optimizer = getattr(optim, name)(params, **KEYWORDS[name], maximize=True)
    calls, grads = [], []

    def closure():
        optimizer.zero_grad()
        (param**2).sum().backward()
        grads.append(param.grad.clone())
        return 42

    stale, idle_version = (param**2).sum(), idle._version
    with torch.no_grad():
        assert optimizer.step(closure) == 42
    assert torch.equal(param.grad, grads[0])
    assert idle._version == idle_version
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()

    with (
        optimizer.register_step_pre_hook(lambda *_: calls.append("before")),
        register_optimizer_step_post_hook(lambda *_: calls.append("after")),
    ):
        assert optimizer.step(closure) == 42
    assert calls == ["before", "after"]


@every_class
def test_state_on_the_brink_is_flushed(name, device):
    (param,) = params = parameters(device)
    optimizer = getattr(optim, name)(params, **KEYWORDS[name] | {"weight_decay": 0})
    param.grad = torch.zeros_like(param)
    optimizer.step()
    for tensor in optimizer.state[param].values():
        if tensor.ndim:
            tensor.fill_(SMALLEST_NORMAL)
    optimizer.step()
    assert not has_subnormals(optimizer.state[param])


@pytest.mark.parametrize("name", ["SGD", "Adam", "NAdam", "Adamax", "LAMB", "Signum"])
def test_momentum_reaches_zero_on_every_thread(name, device, backend):
    if backend not in ("cpu", "cuda"):
        pytest.skip("too slow without a compiler")
    (param,) = params = parameters(device, (200, 200))
    optimizer = Pair(name, params, weight_decay=0).run().optimizer
    param.grad.zero_()
    for _ in range(2000):
        optimizer.step()
    state = optimizer.state[param]
    assert not state.get("exp_avg", state.get("momentum_buffer")).any()
    assert not has_subnormals(state)
