"""Independent answers: torch's loop, timm, and the published equations in plain torch."""

import pytest
import timm.optim
import torch
from torch import nn

import optim
from optim.rules import all_rules

IN_TORCH = [name for name, rule in all_rules().items() if rule.torch_forms]
every_class = pytest.mark.parametrize("name", all_rules())

# Rates large enough, and options with state, so that a wrong step is far outside the tolerance.
KEYWORDS = {name: {"lr": 0.02, "weight_decay": 0.1} for name in all_rules()}
KEYWORDS["SGD"] |= {"momentum": 0.9, "dampening": 0.3}
KEYWORDS["Adadelta"] |= {"lr": 5.0}
KEYWORDS["RMSprop"] |= {"momentum": 0.5}


class ByEquation(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                s = self.state[w]
                s["t"] = s.get("t", 0) + 1
                w.copy_(self.update(w, w.grad, s, **group))


class FTML(ByEquation):
    def update(self, w, g, s, lr, weight_decay=0, betas=(0.6, 0.999), eps=1e-8, **_):
        (b1, b2), t = betas, s["t"]
        h = g + weight_decay * w
        s["v"] = b2 * s.get("v", 0) + (1 - b2) * h**2
        d = (1 - b1**t) / lr * ((s["v"] / (1 - b2**t)).sqrt() + eps)
        s["z"] = b1 * s.get("z", 0) + (1 - b1) * h - (d - b1 * s.get("d", 0)) * w
        s["d"] = d
        return -s["z"] / d


class FTRL(ByEquation):
    def update(self, w, g, s, lr, weight_decay=0, l1=0.01, beta=1, **_):
        n = s.get("n", torch.zeros_like(w))
        z = s["z"] = s.get("z", 0) + g - ((n + g**2).sqrt() - n.sqrt()) * w / lr
        n = s["n"] = n + g**2
        return -z.sign() * (z.abs() - l1).clamp(min=0) / ((beta + n.sqrt()) / lr + weight_decay)


class Signum(ByEquation):
    def update(self, w, g, s, lr, weight_decay=0, momentum=0.9, decoupled_weight_decay=False, **_):
        if decoupled_weight_decay:
            w = (1 - lr * weight_decay) * w
        else:
            g = g + weight_decay * w
        s["b"] = momentum * s.get("b", 0) + (1 - momentum) * g
        return w - lr * s["b"].sign()


def reference(name, params, **keywords):
    if name == "Muon":
        return torch.optim.Muon(params, **keywords)
    if name in IN_TORCH:
        return getattr(torch.optim, name)(params, **keywords | {"foreach": False})
    if name == "LAMB":
        ours = {"weight_decay": 0, "always_adapt": True, "max_grad_norm": None}
        return timm.optim.Lamb(params, **ours | keywords)
    if name == "Lion":
        return timm.optim.Lion(params, **keywords, foreach=False)
    return {"FTML": FTML, "FTRL": FTRL, "Signum": Signum}[name](params, keywords)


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
        self.twins = []
        for group in self.optimizer.param_groups:
            self.follow(group)

    def follow(self, group):
        for param in group["params"]:
            twin = nn.Parameter(plain(param))
            settings = {key: group[key] for key in self.keywords}
            self.twins.append((twin, reference(self.name, [twin], **settings)))

    @property
    def params(self):
        return [param for group in self.optimizer.param_groups for param in group["params"]]

    def step(self, seen_as=lambda grad: grad):
        """Step on the present gradients, which the references see through `seen_as`."""
        for param, (twin, oracle) in zip(self.params, self.twins, strict=True):
            if param.grad is not None:
                twin.grad = seen_as(plain(param.grad)).to(twin)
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
            assert_close(self.name, master, twin)
            torch.testing.assert_close(
                param, master.to(param.dtype), rtol=0, atol=0, equal_nan=True
            )


def assert_close(name, actual, expected):
    tolerance = 1e-11 if expected.dtype == torch.float64 else 1e-5
    if name == "Muon":  # its products have 8 bits, so one last-place difference can show
        tolerance = 1e-3
    torch.testing.assert_close(
        plain(actual), plain(expected), rtol=tolerance, atol=tolerance, equal_nan=True
    )
