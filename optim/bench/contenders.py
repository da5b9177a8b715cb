"""Chooses what is timed in a cell: our optimizer or a plug-in, and its peers in other libraries."""

import importlib
import importlib.util
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.optim import Optimizer

from optim.bench.results import SUBJECTS, YARDSTICK
from optim.masters import with_masters
from optim.registry.build import factory
from optim.registry.recipe import BuiltIn, Recipe, as_keywords
from optim.rules.checks import HyperparameterError

Factory: TypeAlias = Callable[[list[Tensor]], Optimizer]


class Peer(NamedTuple):
    """Another library's class for one of our rules."""

    name: str
    shared: str  # the keywords that mean the same in both
    fixed: Mapping[str, Any] = {}
    group: Mapping[str, Any] = {}  # what it can be told only in a parameter group


ADAM = "lr betas eps weight_decay"
SOAP = "shampoo_beta precondition_frequency max_precondition_dim precondition_1d correct_bias"
PRODIGY = f"{ADAM} beta3 d0 d_coef safeguard_warmup"
MODULES = {"timm": "timm.optim", "pytorch-optimizer": "pytorch_optimizer"}
MODULES |= {name: name for name in ("schedulefree", "prodigyopt", "heavyball")}
MODULES |= {"bitsandbytes": "bitsandbytes.optim", "torchao": "torchao.optim"}
IN_8_BITS = ("bitsandbytes", "torchao")  # peers only where our state has 8 bits too
PEERS = {
    "timm": {
        "LAMB": Peer("Lamb", f"{ADAM} bias_correction always_adapt", {"max_grad_norm": None}),
        "Lion": Peer("Lion", "lr betas weight_decay"),
        "Adan": Peer("Adan", f"{ADAM} no_prox"),
        "MARS": Peer("Mars", f"{ADAM} gamma mars_type optimize_1d lr_1d_factor betas_1d"),
        "ADOPT": Peer("Adopt", f"{ADAM} clip_exp"),
    },
    "schedulefree": {
        "ScheduleFreeAdamW": Peer("AdamWScheduleFree", f"{ADAM} warmup_steps r weight_lr_power"),
    },
    "pytorch-optimizer": {
        "LAMB": Peer("Lamb", ADAM),
        "Lion": Peer("Lion", "lr betas weight_decay"),
        "Signum": Peer("SignSGD", "lr momentum weight_decay"),
        "FTRL": Peer("FTRL", "lr beta", {"lambda_1": 1e-6}),
        "Adan": Peer("Adan", ADAM),
        "AdEMAMix": Peer("AdEMAMix", f"{ADAM} alpha t_alpha_beta3", {"weight_decouple": True}),
        "ScheduleFreeAdamW": Peer("ScheduleFreeAdamW", f"{ADAM} warmup_steps"),
        "MARS": Peer("MARS", f"{ADAM} gamma mars_type optimize_1d"),
        "ADOPT": Peer("ADOPT", ADAM),
        "Prodigy": Peer("Prodigy", PRODIGY),
        "NorMuonWithAdamW": Peer(
            "NorMuon", "lr weight_decay momentum beta2", group={"use_muon": True}
        ),
        "SOAP": Peer("SOAP", f"{ADAM} {SOAP}"),
    },
    "prodigyopt": {"Prodigy": Peer("Prodigy", f"{PRODIGY} decouple use_bias_correction")},
    "bitsandbytes": {
        "Adam": Peer("Adam8bit", ADAM),
        "AdamW": Peer("AdamW8bit", ADAM),
        "Lion": Peer("Lion8bit", "lr betas weight_decay"),
    },
    "torchao": {"Adam": Peer("Adam8bit", ADAM), "AdamW": Peer("AdamW8bit", ADAM)},
    "heavyball": {
        "Adam": Peer("AdamW", ADAM),
        "AdamW": Peer("AdamW", ADAM),
        "NAdam": Peer("NAdam", f"{ADAM} momentum_decay decoupled_weight_decay"),
        "RMSprop": Peer("RMSprop", "lr eps weight_decay"),
    },
}


def contenders(
    recipe: Recipe, hyperparameters: Mapping[str, Any], wanted: Sequence[str]
) -> dict[str, Factory]:
    """Find the wanted implementations that exist for this optimizer and these hyperparameters."""
    subject = recipe.implementations[0]
    resolved = recipe.resolve(hyperparameters, subject)
    found: dict[str, Factory] = {subject: factory(recipe, resolved, subject)}
    in_full = {name: value for name, value in hyperparameters.items() if name != "state_bits"}
    for form in recipe.implementations[1:]:
        try:
            found[form] = factory(recipe, recipe.resolve(in_full, form), form)
        except HyperparameterError:  # an option that torch lacks
            break
    if isinstance(recipe, BuiltIn) and not recipe.plugin:
        found |= dict(_other_libraries(recipe, resolved, wanted))
    eager = [found[name] for name in ("torch-foreach", "timm-foreach") if name in found]
    if eager:
        found["torch-compile"] = partial(_compiled, eager[0])

    def is_wanted(name: str) -> bool:
        family = name.removesuffix("-loop").removesuffix("-foreach")
        return name == subject or name in wanted or family in wanted

    chosen = {name: make for name, make in found.items() if is_wanted(name)}
    if not any(name in chosen for name in recipe.implementations if name not in SUBJECTS):
        chosen[YARDSTICK] = partial(torch.optim.Adam, fused=True)

    def complete(name: str, make: Factory) -> Factory:
        limit = None if name == YARDSTICK else recipe.added_clipping(resolved, name)
        return make if name == "fused" else partial(with_masters, make=make, max_grad_norm=limit)

    return {name: complete(name, make) for name, make in chosen.items()}


def _other_libraries(
    recipe: BuiltIn, resolved: Mapping[str, Any], wanted: Sequence[str]
) -> Iterator[tuple[str, Factory]]:
    for library, peers in PEERS.items():
        peer = peers.get(recipe.rule.__name__)
        needed = library in wanted or (library == "timm" and "torch-compile" in wanted)
        needed &= library not in IN_8_BITS or resolved["state_bits"] == 8
        if not (peer and needed and importlib.util.find_spec(MODULES[library].partition(".")[0])):
            continue
        shared = peer.shared.split()
        own = resolved.keys() - {*shared, "state_bits"}
        if any(resolved[key] != recipe.defaults[key] for key in own):
            continue  # it would be doing other work than ours
        keywords = as_keywords({key: resolved[key] for key in shared}) | dict(peer.fixed)
        make = partial(getattr(importlib.import_module(MODULES[library]), peer.name), **keywords)
        takes_foreach = "foreach" in inspect.signature(make).parameters
        if peer.group:
            make = partial(_in_group, make, peer.group)
        if library in ("heavyball", *IN_8_BITS):
            yield library, make
        elif takes_foreach:
            yield f"{library}-loop", partial(make, foreach=False)
            yield f"{library}-foreach", partial(make, foreach=True)
        else:
            yield f"{library}-loop", make


def _in_group(
    make: Callable[..., Optimizer], group: Mapping[str, Any], params: list[Tensor], **keywords: Any
) -> Optimizer:
    return make([{"params": params, **group}], **keywords)


def _compiled(make: Factory, params: list[Tensor]) -> Optimizer:
    torch.compiler.reset()  # or earlier cells would use up its allowance of recompilations
    optimizer = make(params)
    vars(optimizer)["step"] = torch.compile(optimizer.step)
    return optimizer
