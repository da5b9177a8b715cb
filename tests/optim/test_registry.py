import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
import timm.optim
import torch
from torch import nn

import optim
from optim import registry
from optim.registry import HyperparameterError, recipes
from optim.registry.build import build
from optim.rules import all_rules

HOSTILE = [
    *(None, True, "0.1", "", "\ud800", -1, -0.0, 0, 2, 10**5000, 1e308, float("nan"), float("inf")),
    *([], [[0.9], 0.9], [10**5000, 0.5], [0.5, "x"], [0.5] * 99, {"a": 1}, [True, False]),
]


def test_the_registry_needs_neither_torch_nor_numba():
    script = (
        "import sys, optim.bench; from optim.registry import recipes\n"
        "[recipe.resolve({'lr': 1}, 'fused') for recipe in recipes().values()]\n"
        "sys.exit('torch' in sys.modules or 'numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(optim.__file__).parents[1], check=True)


def test_every_class_and_preset_is_listed_and_typed():
    presets = {"momentum", "nesterov", "signsgd"}
    assert set(recipes()) == {name.lower() for name in all_rules()} | presets
    stub = Path(optim.__file__).with_name("signatures.pyi").read_text()
    assert all(f"class {name}(" in stub for name in all_rules())


@pytest.mark.parametrize("name", [*recipes(), "adabelief", "factored"])
def test_any_json_is_resolved_for_good_or_refused_by_name(name):
    optim.register("adabelief", timm.optim.AdaBelief)
    optim.register("factored", timm.optim.Adafactor)
    recipe = recipes()[name]
    form = recipe.implementations[0]
    assert recipe.resolve({}, form) == recipe.defaults
    known = (*recipe.defaults, *recipe.optional_keywords)
    for key in known:
        for value in HOSTILE:
            try:
                resolved = recipe.resolve({key: value}, form)
            except HyperparameterError as error:
                assert error.name in known
                assert len(str(error).encode()) < 600
            else:
                text = json.dumps(resolved, allow_nan=False)
                assert json.dumps(recipe.resolve(json.loads(text), form)) == text


@pytest.mark.parametrize(
    ("name", "given", "form", "culprit", "hint"),
    [
        ("adam", {"momentum": 0.9}, "fused", "momentum", "lr, betas"),
        ("adam", {"foreach": True}, "fused", "foreach", "choose from"),
        ("adam", {"lr": -1}, "fused", "lr", "0 or more"),
        ("adam", {"lr": True}, "fused", "lr", "number"),
        ("adam", {"lr": "0.1"}, "fused", "lr", "number"),
        ("adam", {"betas": [0.9, 1]}, "fused", "betas", "below 1"),
        ("adam", {"amsgrad": 1}, "fused", "amsgrad", "true or false"),
        ("adam", {"clip_gradient": 1}, "torch-fused", "clip_gradient", "choose fused"),
        ("adam", {"max_grad_norm": 0}, "torch-fused", "max_grad_norm", "above 0"),
        ("nadam", {}, "torch-fused", "implementation", "torch-foreach"),
        ("sgd", {"nesterov": True}, "fused", "nesterov", "momentum"),
        ("lamb", {"lower_bound": 2, "upper_bound": 1}, "fused", "lower_bound", "upper_bound"),
        ("muon", {"adjust_lr_fn": "x"}, "fused", "adjust_lr_fn", "match_rms_adamw"),
        ("muon", {"ns_steps": 2.5}, "fused", "ns_steps", "whole"),
    ],
)
def test_refusals_name_the_keyword_and_the_choices(name, given, form, culprit, hint):
    with pytest.raises(HyperparameterError, match=hint) as caught:
        recipes()[name].resolve(given, form)
    assert caught.value.name == culprit


def test_equal_values_resolve_to_equal_text():
    muon = recipes()["muon"]
    spellings = ({"lr": 1, "ns_steps": 3.0}, {"ns_steps": 3, "lr": 1.0})
    assert len({json.dumps(muon.resolve(given, "fused")) for given in spellings}) == 1


@pytest.mark.parametrize("name", [name for name, r in recipes().items() if r.implementations[1:]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_implementations_agree(name, dtype):
    recipe = recipes()[name]
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Linear(4, 5), nn.Linear(5, 3))
    model.to(dtype, memory_format=torch.channels_last)
    grads = [torch.randn_like(param) for param in model.parameters()]
    results = []
    for form in recipe.implementations:
        trained = copy.deepcopy(model)
        optimizer = build(recipe, trained, {"weight_decay": 0.1}, form)
        for lr in (0.5, 1.5) if name == "adadelta" else (0.01, 0.03):
            for group in optimizer.param_groups:
                group["lr"] = lr
            for param, grad in zip(trained.parameters(), grads, strict=True):
                param.grad = grad.clone()
            optimizer.step()
        results.append(list(trained.parameters()))
    assert not any(map(torch.equal, results[0], model.parameters()))
    for result in results[1:]:
        loose = {"atol": 5e-4, "rtol": 0} if (name, dtype) == ("muon", torch.float32) else {}
        torch.testing.assert_close(result, results[0], **loose)


def test_muon_as_a_job_leaves_biases_norms_and_the_output_layer_to_adamw():
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Linear(4, 5), nn.Linear(5, 3))
    hidden, rest = copy.deepcopy(build(recipes()["muon"], model, {}, "fused")).param_groups
    assert [tuple(param.shape) for param in hidden["params"]] == [(3, 2, 2, 2), (5, 4)]
    assert (len(rest["params"]), rest["use_muon"]) == (6, False)
    assert hidden["adjust_lr_fn"] == "match_rms_adamw"


class Mine(torch.optim.SGD):
    """Someone's idea.

    At length.
    """

    def __init__(self, params, lr, steps: int = 3, function=print, **kwargs):
        kwargs.setdefault("momentum", 0.5)
        super().__init__(params, lr=lr, nesterov=True, **kwargs)


def test_a_plugin_is_read_from_its_signature():
    optim.register("Mine", Mine)
    recipe = recipes()["mine"]
    assert (recipe.description, recipe.plugin) == ("Someone's idea.", Mine)
    assert recipe.defaults == {
        **{"lr": 0.001, "steps": 3, "momentum": 0.5, "dampening": 0.0},
        **{"weight_decay": 0.0, "maximize": False},
    }
    assert recipe.ranges["lr"] == (5e-5, 5e-2)
    built = build(recipe, nn.Linear(2, 2), {"weight_decay": 0.5}, "plugin")
    assert (type(built), built.defaults["weight_decay"]) == (Mine, 0.5)
    with pytest.raises(HyperparameterError, match="zero dampening") as caught:
        recipe.resolve({"lr": 1, "dampening": 0.5}, "plugin")
    assert caught.value.name == "dampening"
    registry.forget_plugins()
    assert "mine" not in recipes()


def test_what_a_plugins_parent_requires_is_not_a_hyperparameter():
    class Base(torch.optim.Optimizer):
        def __init__(self, params, defaults):
            super().__init__(params, defaults)

    class Child(Base):
        def __init__(self, params, lr=0.5, **ignored):
            super().__init__(params, {"lr": lr})

    optim.register("child", Child)
    assert recipes()["child"].resolve({}, "plugin") == {"lr": 0.5}


def test_a_plugin_may_bring_defaults_and_ranges():
    optim.register("mine", Mine, defaults={"lr": 2}, ranges={"momentum": (0.1, 0.9)})
    recipe = recipes()["mine"]
    assert (recipe.defaults["lr"], recipe.ranges) == (2.0, {"momentum": (0.1, 0.9)})


@pytest.mark.parametrize(
    ("name", "kind", "keywords", "hint"),
    [
        ("ADAM", Mine, {}, "built-in"),
        ("../x", Mine, {}, "not a name"),
        ("taken", torch.optim.ASGD, {}, "already registered"),
        ("x", dict, {}, "not a subclass"),
        ("x", Mine, {"ranges": {"lr": (1, 0.1)}}, "low < high"),
        ("x", Mine, {"ranges": {"rate": (0.1, 1)}}, "not one of"),
        ("x", Mine, {"defaults": {"rate": 1}}, "no keyword"),
    ],
)
def test_bad_registrations(name, kind, keywords, hint):
    optim.register("taken", Mine)
    with pytest.raises((TypeError, ValueError), match=hint):
        optim.register(name, kind, **keywords)


def test_plugin_modules_come_from_the_environment_and_entry_points(tmp_path, monkeypatch):
    info = tmp_path / "idea-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: idea\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[optbench.plugins]\nidea = idea.plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OPTBENCH_PLUGINS", " one, two,,one")
    assert registry.plugin_modules() == ["one", "two", "idea.plugin"]


def test_classes_refuse_bad_keywords_and_lose_no_group():
    params = [nn.Parameter(torch.ones(2)) for _ in range(2)]
    with pytest.raises(ValueError, match="differentiable"):
        optim.Adam(params, differentiable=True)
    optimizer = optim.Adam(params[:1], amsgrad=1, betas=iter([0.5, 0.6]))
    with pytest.raises(ValueError, match="lr must be"):
        optimizer.add_param_group({"params": params[1:], "lr": -1})
    assert [group["betas"] for group in optimizer.param_groups] == [(0.5, 0.6)]
