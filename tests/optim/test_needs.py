"""A plug-in's constructor is given what its signature asks for."""

import pytest
import timm.optim
import torch
from torch import nn

import optim
from optim.registry import forget_plugins, recipes
from optim.registry.build import build
from optim.registry.signatures import step_caller

theirs = pytest.importorskip("pytorch_optimizer")


def built(kind, hyperparameters=None, dtype=torch.float32, defaults=None, **keywords):
    optim.register("mine", kind, defaults=defaults)
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)).to(dtype)
    return build(recipes()["mine"], model, hyperparameters or {}, "plugin", **keywords), model


def timed(method, report=lambda: None):
    def without_wraps(*args, **kwargs):
        report()
        return method(*args, **kwargs)

    return without_wraps


class Decorated(torch.optim.SGD):
    @timed
    def __init__(self, params, lr=0.1, rho=0.5):
        super().__init__(params, lr)

    @timed
    @torch.no_grad()
    @timed
    def step(self, loss=None, closure=None):
        return closure and closure() + closure()


def test_a_decorator_without_wraps_hides_nothing():
    optimizer, _ = built(Decorated)
    assert recipes()["mine"].defaults == {"lr": 0.1, "rho": 0.5}
    call, takes_closure = step_caller(optimizer.step, True)
    assert takes_closure and call(optimizer.step, lambda: 2, lambda: 9) == 4


@pytest.mark.parametrize("kind", [theirs.SAM, theirs.WSAM, theirs.Lookahead, timm.optim.Lookahead])
@pytest.mark.parametrize("decay_biases", [True, False])
def test_an_inner_optimizer_is_adamw_and_takes_its_hyperparameters(kind, decay_biases):
    optimizer, _ = built(kind, {"lr": 0.25, "betas": [0.5, 0.6]}, decay_biases=decay_biases)
    (inner,) = (v for v in vars(optimizer).values() if isinstance(v, torch.optim.AdamW))
    found = [(group["lr"], group["betas"], group["weight_decay"]) for group in inner.param_groups]
    assert found == [(0.25, (0.5, 0.6), decay) for decay in ([0.01] if decay_biases else [0.01, 0])]
    assert recipes()["mine"].description.endswith("around AdamW.")


def test_another_inner_optimizer_is_named_by_its_class():
    optimizer, _ = built(theirs.Lookahead, {"momentum": 0.5}, defaults={"optimizer": optim.SGD})
    assert (type(optimizer.optimizer), optimizer.defaults["momentum"]) == (optim.SGD, 0.5)
    with pytest.raises(TypeError, match="must be an optimizer's class"):
        optim.register("other", theirs.SAM, defaults={"base_optimizer": "sgd"})


class Pairs(torch.optim.SGD):
    def __init__(self, named_parameters, lr=0.1):
        self.named = dict(named_parameters)
        super().__init__(self.named.values(), lr)


class Unannounced(Pairs):
    def __init__(self, params, lr=0.1):
        super().__init__([(name.lower(), param) for name, param in params], lr)


class Whole(Pairs):
    def __init__(self, model, lr=0.1, weight_decay=0.1):
        super().__init__(model.named_parameters(), lr)


class Beside(Pairs):
    def __init__(self, params, names, lr=0.1):
        super().__init__(zip(names, params, strict=True), lr)


class InGroups(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        (group,) = self.param_groups
        self.named = dict(zip(group.get("param_names", []), group["params"], strict=False))


@pytest.mark.parametrize("kind", [Pairs, Unannounced, Whole, Beside, InGroups])
def test_names_and_the_model_lead_to_the_weights_or_to_their_masters(kind):
    optimizer, model = built(kind)
    assert optimizer.named == dict(model.named_parameters())
    optimizer, model = built(kind, dtype=torch.bfloat16)
    masters = {name: optimizer.masters[param] for name, param in model.named_parameters()}
    assert optimizer.inner[0].named == masters


def test_a_muon_that_wants_groups_gets_the_hidden_matrices():
    if "use_muon" not in (theirs.Muon.__doc__ or ""):
        pytest.skip("this version's Muon sorts its parameters itself")
    optimizer, model = built(theirs.Muon)
    hidden, rest = optimizer.param_groups
    assert (hidden["use_muon"], hidden["params"]) == (True, [model[0].weight])
    assert (rest["use_muon"], len(rest["params"])) == (False, 3)


def test_what_would_train_wrongly_is_refused():
    class Watching(Whole):
        def __init__(self, model):
            super().__init__(model)
            model.register_forward_hook(print)

    with pytest.raises(ValueError, match="leave decay_biases true"):
        built(Whole, decay_biases=False)
    forget_plugins()
    with pytest.raises(ValueError, match="works through hooks"):
        built(Watching, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("kind", "twin"),
    [(torch.optim.Adam, "adam"), (torch.optim.SGD, "sgd"), (timm.optim.AdaBelief, "adam")],
)
def test_a_plugin_is_searched_as_its_built_in_twin_is(kind, twin):
    optim.register("mine", kind)
    assert recipes()["mine"].ranges == recipes()[twin].ranges
