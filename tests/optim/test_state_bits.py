"""State in 16 and 8 bits: which of it is narrowed, how near it stays, and how it is saved."""

import copy

import pytest
import torch
from torch import nn

import optim
from optim import backends
from optim.backends.tensor import TensorBundle
from optim.engine.tracing import trace_at
from optim.registry import recipes
from optim.rules import all_rules, lerp, sign, sqrt, where
from tests.optim.oracles import KEYWORDS, MUONS, give_gradients, parameters
from tests.optim.test_lifecycle import through_a_file

narrow = pytest.mark.parametrize("bits", [16, 8])


def error(value, expected):
    return ((value.double() - expected.double()).norm() / expected.double().norm()).item()


def moves(name, bits, grads, **keywords):
    """Return the last step, and the sum of all steps, from weights of zero."""
    param = nn.Parameter(torch.zeros_like(grads[0]))
    optimizer = getattr(optim, name)([param], state_bits=bits, **keywords)
    for grad in grads:
        before, param.grad = param.detach().clone(), grad
        optimizer.step()
    return param.detach() - before, param.detach()


def errors(name, bits, grads, **keywords):
    return list(map(error, *(moves(name, each, grads, **keywords) for each in (bits, 32))))


def left_wide(rule, **settings):
    program = trace_at(rule, settings | {"state_bits": 16})
    return {name for name in program.state_names if program.buffers.get(name) == "float32"}


def test_what_the_built_in_rules_leave_wide():
    rules = all_rules()
    expected = {
        "Adadelta": {"acc_delta"},
        "Adafactor": {"row_var", "col_var"},
        "Adagrad": {"sum"},
        "AdEMAMix": {"exp_avg_slow"},
        "ADOPT": {"exp_avg_sq"},
        "FTML": {"d", "v", "z"},
        "FTRL": {"n", "z"},
        "NorMuon": {"second_momentum_buffer"},
        "Prodigy": {"first_weight", "grad_sum"},
        "ScheduleFreeAdamW": {"z"},
        "SOAP": {"exp_avg", "exp_avg_sq"},
    }
    assert {name: wide for name, rule in rules.items() if (wide := left_wide(rule))} == expected
    assert left_wide(rules["Adam"], amsgrad=True, weight_decay=0.1) == {"max_exp_avg_sq"}
    assert left_wide(rules["RMSprop"], centered=True, momentum=0.9) == {"square_avg", "grad_avg"}


def test_what_a_users_rule_leaves_wide_follows_from_its_equations():
    class Habits(optim.Rule):
        lr: float = 0.1
        beta: float = 0.9
        decay: float = 0.01

        def update(self, w, g, s):
            s.step += 1
            s.decayed = self.beta * s.decayed + g + self.decay * w
            s.belief = lerp(s.belief, (g - s.decayed) * (g - s.decayed), 0.001) + 1e-16
            s.earlier, s.last = s.last, g
            s.mean += (g - s.mean) / s.step
            s.length = sqrt(s.length**2 + g**2)
            s.gain *= where(sign(g) == s.last_sign, 1.2, 0.5)
            s.last_sign = sign(g)
            s.anchor = where(s.step == 1, w, s.anchor)
            s.average_weight = lerp(s.average_weight, w, 0.1)
            return w - self.lr * s.decayed / sqrt(s.belief)

    kinds = {"decayed": "signed", "belief": "squares", "last": "signed", "earlier": "signed"}
    assert trace_at(Habits, {"state_bits": 8}).packed == kinds


@narrow
@pytest.mark.parametrize("scale", [1e-7, 1, 1e4])
def test_updates_are_within_3_percent_at_any_scale(bits, scale, device):
    grads = scale * torch.randn(25, 700, device=device)
    assert 0 < max(errors("AdamW", bits, grads)) < 0.03


@pytest.mark.parametrize("name", sorted(all_rules().keys() - {"Lion", "Signum"}))
def test_each_rule_stays_near_its_wide_self_in_8_bits(name):
    limit = 0.06 if name in MUONS else 0.03  # Newton–Schulz magnifies what is small
    assert errors(name, 8, torch.randn(20, 12, 25), **KEYWORDS[name])[1] < limit


@narrow
def test_a_slow_average_follows_gradients_that_shrink_and_a_dead_weight_stops(bits):
    grads = torch.randn(3000, 512)
    grads[500:, ::2] *= 0.3
    grads[500:, 1] = 0
    last, _ = moves("Adam", bits, grads)
    wide, _ = moves("Adam", 32, grads)
    assert error(last[::2].norm(), wide[::2].norm()) < 0.02
    assert last[1] == 0


def test_a_tiny_gradient_among_large_ones_takes_no_huge_step():
    sizes = torch.logspace(-12, 0, 128).repeat(8)
    _, moved = moves("Adam", 8, torch.randn(100, 1024) * sizes, eps=0.0)
    assert moved.abs().max() < 100 * 1e-3


@narrow
def test_a_nan_reaches_only_its_own_weight(bits, device):
    grads = torch.randn(3, 200, device=device)
    grads[0, 5], grads[1, 150] = torch.nan, torch.inf
    moved, wide = (moves("Adam", each, grads)[1] for each in (bits, 32))
    assert torch.equal(moved.isnan(), wide.isnan())
    assert error(moved.nan_to_num(), wide.nan_to_num()) < 0.03


@pytest.mark.parametrize(("bits", "most"), [(16, 4.01), (8, 2.2)])
def test_bytes_for_each_weight(bits, most):
    give_gradients(params := parameters("cpu", (100, 100)))
    (optimizer := optim.AdamW(params, state_bits=bits)).step()
    assert sum(each.nbytes for each in optimizer.state[params[0]].values()) <= most * 100 * 100


@narrow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_back_ends_round_alike_on_any_layout(bits, dtype, device, monkeypatch):
    def trained():
        torch.manual_seed(0)
        params = parameters(device, (4, 9, 3, 3), (8200,), (), (0, 3), (20, 20), dtype=dtype)
        params[0].data = params[0].data.to(memory_format=torch.channels_last)
        params[4].data = params[4].data[::2].T
        optimizer = optim.LAMB(params, lr=0.1, state_bits=bits)
        for _ in range(3):
            give_gradients(params)
            optimizer.step()
        return torch.cat([optimizer.state[p].get("master", p).detach().flatten() for p in params])

    ours = trained()
    monkeypatch.setattr(backends, "choose", lambda param: TensorBundle)
    assert ((ours - trained()).abs() > 1e-5).float().mean() < 0.005


@pytest.mark.parametrize(
    ("saved_bits", "asked", "strides"),
    [
        *[(bits, bits, "same") for bits in (16, 8)],
        *[(8, None, "same"), (8, 8, "other"), (8, 32, "other")],
        *[(8, 16, "same"), (16, 8, "same"), (32, 8, "other"), (16, 32, "same")],
    ],
)
def test_checkpoints_resume_exactly_and_load_between_widths(saved_bits, asked, strides, device):
    (param,) = params = parameters(device, (20, 30))
    param.data = param.data.T
    first = optim.AdamW(params, state_bits=saved_bits)
    for _ in range(5):
        param.grad = torch.randn_like(param) * torch.linspace(1, 2, 20, device=device)
        first.step()
    saved, before = through_a_file(first.state_dict()), param.detach().clone()
    saved["state"][0] = {key: value.contiguous() for key, value in saved["state"][0].items()}
    twin = nn.Parameter(before.clone() if strides == "same" else before.contiguous())
    second = optim.AdamW([twin], **{"state_bits": asked} if asked else {})
    second.load_state_dict(saved)
    twin.grad = param.grad
    for optimizer in (first, second) * 2:
        optimizer.step()
    is_same = asked in (None, saved_bits) and strides == "same"
    assert torch.equal(twin, param) if is_same else error(twin - before, param - before) < 0.03

    give_gradients(others := parameters(device, (30, 20)))
    (fresh := optim.AdamW(others, state_bits=asked or saved_bits)).step()
    layouts = [{k: v.dtype for k, v in o.state_dict()["state"][0].items()} for o in (second, fresh)]
    assert layouts[0] == layouts[1]


def test_a_checkpoint_without_its_scales_is_refused():
    give_gradients(params := parameters("cpu"))
    (optimizer := optim.Adam(params, state_bits=8)).step()
    saved = copy.deepcopy(optimizer.state_dict())
    del saved["state"][0]["exp_avg:unit"]
    with pytest.raises(ValueError, match="no usable exp_avg"):
        optimizer.load_state_dict(saved)


@pytest.mark.parametrize(("bits", "form"), [(4, "fused"), (True, "fused"), (8, "torch-fused")])
def test_other_widths_and_torchs_forms_are_refused(bits, form):
    with pytest.raises(optim.HyperparameterError, match="state_bits"):
        recipes()["adamw"].resolve({"state_bits": bits}, form)
