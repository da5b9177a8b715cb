"""Every rule, at every precision and with each of its options, against its oracle."""

import pytest
import torch

import optim
from tests.optim.oracles import Pair, every_class, give_gradients, parameters

OPTIONS = [
    ("SGD", {"momentum": 0, "dampening": 0}),
    ("SGD", {"nesterov": True, "dampening": 0}),
    ("Adam", {"amsgrad": True, "betas": (0.0, 0.5)}),
    ("Adam", {"decoupled_weight_decay": True, "maximize": True}),
    ("NAdam", {"decoupled_weight_decay": True, "momentum_decay": 0.5}),
    ("RAdam", {"betas": (0.8, 0.9)}),
    ("Adagrad", {"lr_decay": 0.3, "initial_accumulator_value": 0.5}),
    ("RMSprop", {"centered": True, "momentum": 0}),
    ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}),
    ("LAMB", {"bias_correction": False}),
    ("LAMB", {"always_adapt": False, "weight_decay": 0}),
    ("Signum", {"momentum": 0, "decoupled_weight_decay": True}),
]


@every_class
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_precision(name, dtype, device):
    pair = Pair(name, parameters(device, (7, 5), dtype=dtype)).run(3)
    state = pair.optimizer.state[pair.params[0]]
    assert ("master" in state) == (dtype.itemsize == 2)
    wide = torch.promote_types(dtype, torch.float32)
    assert {tensor.dtype for tensor in state.values() if tensor.ndim} == {wide}


@pytest.mark.parametrize(("name", "keywords"), OPTIONS, ids=str)
def test_option(name, keywords, device):
    Pair(name, parameters(device), **keywords).run(7)  # RAdam starts adapting at step 6


@every_class
def test_tensors_of_several_chunks(name, device, backend):
    Pair(name, parameters(device, (41, 53 if backend == "interpreter" else 1201), (3, 2))).run(2)


@every_class
def test_rescaling_then_the_norm_of_all_groups_then_clipping(name, device):
    params = parameters(device, (5, 7)) + parameters(device, (3, 4))
    ours = {"rescale_grad": 0.7, "max_grad_norm": 2.0, "clip_gradient": 0.3}
    pair = Pair(name, [{"params": [param]} for param in params], ours)
    for size in (1.0, 0.3):  # the second step is under the limit
        give_gradients(params)
        for param in params:
            param.grad *= size
        norm = 0.7 * torch.cat([param.grad.flatten() for param in params]).norm().item()
        factor = 0.7 * min(1, 2.0 / (norm + 1e-6))
        pair.step(lambda grad, factor=factor: (factor * grad).clamp(-0.3, 0.3))


def test_the_norm_spans_dtypes_and_skips_absent_gradients(device):
    params = parameters(device, (3,), (4,)) + parameters(device, (5,), dtype=torch.bfloat16)
    pair = Pair("SGD", params, {"max_grad_norm": 0.5})
    for absent in (False, True):
        give_gradients(params)
        params[0].grad = None if absent else params[0].grad
        norm = torch.cat([p.grad.float() for p in params if p.grad is not None]).norm().item()
        pair.step(lambda grad, norm=norm: grad * 0.5 / norm)


@pytest.mark.parametrize("name", ["SGD", "RMSprop"])
def test_lr_in_momentum_equals_torch_at_a_constant_rate(name, device):
    Pair(name, parameters(device), {"lr_in_momentum": True}).run(3)


@pytest.mark.parametrize("name", ["FTML", "FTRL"])
def test_a_rate_of_zero_stands_still(name, device):
    (param,) = params = parameters(device)
    optimizer = getattr(optim, name)(params)
    for lr in (0.0, 0.1, 0.0, 0.1):
        before = param.clone()
        optimizer.param_groups[0]["lr"] = lr
        give_gradients(params)
        optimizer.step()
        assert torch.equal(param, before) == (lr == 0)
        assert all(tensor.isfinite().all() for tensor in (param, *optimizer.state[param].values()))


def test_lamb_moves_weights_that_start_at_zero(device):
    (param,) = parameters(device)
    param.data.zero_()
    Pair("LAMB", [param]).run(2)
    assert param.all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_weights_round_as_torch_rounds(dtype, device):
    ties = [1 + k * 2.0**-bits for bits in (8, 11) for k in range(6)]
    extremes = [0.0, 6e-8, 3e-8, 65519.0, 65520.0, 3.4e38, float("inf"), float("nan")]
    wanted = torch.tensor(ties + extremes, device=device)
    wanted = torch.cat([wanted, -wanted])
    param = torch.zeros_like(wanted, dtype=dtype).requires_grad_()
    param.grad = torch.zeros_like(param)
    param.grad.data = -wanted  # a gradient wider than its parameter
    optim.SGD([param], lr=1).step()
    torch.testing.assert_close(param, wanted.to(dtype), rtol=0, atol=0, equal_nan=True)
