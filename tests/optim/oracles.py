"""Independent answers: torch's loop, timm, and the published equations in plain torch."""

from collections import Counter

import pytest
import timm.optim
import torch
from torch import nn

import optim
from optim.rules import all_rules
from tests.optim import equations

IN_TORCH = [name for name, rule in all_rules().items() if rule.torch_forms]
MUONS = ("Muon", "NorMuon")  # which take only matrices
every_class = pytest.mark.parametrize("name", all_rules())

# Rates large enough, and options with state, so that a wrong step is far outside the tolerance.
KEYWORDS = {name: {"lr": 0.02, "weight_decay": 0.1} for name in all_rules()}
KEYWORDS["SGD"] |= {"momentum": 0.9, "dampening": 0.3}
KEYWORDS["Adadelta"] |= {"lr": 5.0}
KEYWORDS["RMSprop"] |= {"momentum": 0.5}
KEYWORDS["Prodigy"] |= {"d0": 1.0}
# A long side's first basis is mostly a null space, in which rounding alone picks the directions.
KEYWORDS["SOAP"] |= {"max_precondition_dim": 5, "precondition_frequency": 2, "eps": 0.05}

# Each of Newton–Schulz's five rounds has three products, which processors sum in different orders
# and then round to bfloat16. That is the error of a result whose elements are at most about 1.
ORTHOGONAL_ERROR = 5 * 3 * torch.finfo(torch.bfloat16).eps / 2


class AdafactorOfAnySize(torch.optim.Adafactor):
    def step(self):
        if self.param_groups[0]["params"][0].numel():  # or torch divides by zero
            super().step()


def reference(name, params, **keywords):
    if name == "Muon":
        return torch.optim.Muon(params, **keywords)
    if name == "Adafactor":
        return AdafactorOfAnySize(params, **keywords | {"foreach": False})
    if name in IN_TORCH:
        return getattr(torch.optim, name)(params, **keywords | {"foreach": False})
    if name == "LAMB":
        ours = {"weight_decay": 0, "always_adapt": True, "max_grad_norm": None}
        return timm.optim.Lamb(params, **ours | keywords)
    if name in ("Lion", "Adan"):
        return getattr(timm.optim, name)(params, **keywords, foreach=False)
    if name == "MARS":
        return timm.optim.Mars(params, **keywords)
    if name == "ADOPT":
        return timm.optim.Adopt(params, **{"clip_exp": 0.25} | keywords, foreach=False)
    return getattr(equations, name)(params, keywords)


def rounding_of_step(optimizer, param):
    """How far bfloat16's rounding may move an element in one step of a reference."""
    if not isinstance(optimizer, torch.optim.Muon | equations.NorMuon) or not param.numel():
        return 0.0
    group, (rows, columns) = optimizer.param_groups[0], param.shape
    is_matched = group.get("adjust_lr_fn") == "match_rms_adamw"
    squared_factor = 0.04 * max(rows, columns) if is_matched else max(1, rows / columns)
    return ORTHOGONAL_ERROR * float(group["lr"]) * squared_factor**0.5


def parameters(device, *shapes, dtype=torch.float32):
    return [nn.Parameter(torch.randn(shape).to(device, dtype)) for shape in shapes or [(5, 7)]]


def give_gradients(params):
    for param in params:
        param.grad = torch.randn(param.shape).to(param)


def plain(tensor):
    """A contiguous copy on the CPU, in at least 32 bits."""
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    return tensor.detach().to("cpu", dtype).clone(memory_format=torch.contiguous_format)


class Pair:
    """One of our optimizers, and beside it a reference for each tensor, on plain copies."""

    def __init__(self, name, params, ours=None, **keywords):
        self.name, self.keywords = name, KEYWORDS[name] | keywords
        self.optimizer = getattr(optim, name)(params, **self.keywords | (ours or {}))
        self.twins, self.slack = [], Counter()
        for group in self.optimizer.param_groups:
            self.follow(group)

    def follow(self, group):
        for param in group["params"]:
            twin = nn.Parameter(plain(param))
            settings = {key: group[key] for key in self.keywords}
            if self.name == "Prodigy" and self.twins:  # whose rate is the whole model's
                (oracle := self.twins[0][1]).add_param_group({"params": [twin]} | settings)
            else:
                oracle = reference(self.name, [twin], **settings)
            self.twins.append((twin, oracle))

    @property
    def params(self):
        return [param for group in self.optimizer.param_groups for param in group["params"]]

    def step(self, seen_as=lambda grad: grad):
        """Step on the present gradients, which the references see through `seen_as`."""
        due = set()
        for param, (twin, oracle) in zip(self.params, self.twins, strict=True):
            twin.grad = None if param.grad is None else seen_as(plain(param.grad)).to(twin)
            if param.grad is not None:
                due.add(oracle)
                self.slack[twin] += rounding_of_step(oracle, twin)
        for oracle in due:
            oracle.step()
        self.optimizer.step()
        self.check()

    def run(self, steps=1):
        for _ in range(steps):
            give_gradients(self.params)
            self.step()
        return self

    def check(self):
        for param, (twin, _) in zip(self.params, self.twins, strict=True):
            master = self.optimizer.state.get(param, {}).get("master", param)
            assert_close(master, twin, self.slack[twin])
            torch.testing.assert_close(
                param, master.to(param.dtype), rtol=0, atol=0, equal_nan=True
            )


def assert_close(actual, expected, slack=0.0):
    tolerance = 1e-11 if expected.dtype == torch.float64 else 1e-5
    torch.testing.assert_close(
        plain(actual), plain(expected), rtol=tolerance, atol=tolerance + slack, equal_nan=True
    )
