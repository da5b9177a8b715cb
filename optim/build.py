"""Makes the optimizer that a recipe describes, in any of its implementations."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optim.masters import MasterWeights, Part, with_masters
from optim.optimizer import optimizer_class
from optim.plugin import Plugin
from optim.recipe import BuiltIn, Recipe, as_keywords
from optim.rules import muon

MuonWithAdamW = optimizer_class(muon.MuonWithAdamW, __name__)
TORCH_FORMS = {
    "torch-loop": {"foreach": False},
    "torch-foreach": {"foreach": True},
    "torch-fused": {"fused": True},
}


def factory(
    recipe: Recipe, resolved: Mapping[str, Any], implementation: str
) -> Callable[[list[Tensor]], Optimizer]:
    """Takes parameters and gives the bare optimizer, without a wrapper for masters."""
    keywords = as_keywords(resolved)
    if isinstance(recipe, Plugin):
        return partial(recipe.plugin, **keywords)
    assert isinstance(recipe, BuiltIn)
    if implementation == "fused":
        return partial(optimizer_class(recipe.rule), **keywords)
    known = {name: v for name, v in keywords.items() if name not in recipe.rule.not_in_torch}
    form = TORCH_FORMS[implementation] if len(recipe.rule.torch_forms) > 1 else {}
    return partial(getattr(torch.optim, recipe.rule.__name__), **known, **form)


def build(
    recipe: Recipe, model: nn.Module, resolved: Mapping[str, Any], implementation: str
) -> Optimizer:
    params: list[Tensor] = list(model.parameters())
    make = factory(recipe, resolved, implementation)
    if not (isinstance(recipe, BuiltIn) and recipe.rule is muon.Muon):
        return make(params) if implementation == "fused" else with_masters(params, make)

    hidden, rest = _split_for_muon(model)
    if implementation == "fused":
        groups = [{"params": hidden, "use_muon": True}, {"params": rest, "use_muon": False}]
        filled = [group for group in groups if group["params"]]
        return MuonWithAdamW(filled, **as_keywords(resolved))
    shared = {name: resolved[name] for name in ("lr", "weight_decay")}
    adamw = partial(torch.optim.AdamW, **shared, foreach=False)
    parts = [Part(hidden, make, flatten=True), Part(rest, adamw)]
    return MasterWeights([part for part in parts if part.params])


def _split_for_muon(model: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Hidden matrices and filters; and biases, norms, embeddings and the output layer."""
    embeddings = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
    matrices = [param for param in model.parameters() if param.ndim >= 2]
    hidden = set(matrices[:-1]) - embeddings
    return (
        [param for param in model.parameters() if param in hidden],
        [param for param in model.parameters() if param not in hidden],
    )
