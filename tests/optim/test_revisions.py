"""Runs pool only if their recipe has the same revision, so new results need a new one."""

import json
import math
from pathlib import Path

import pytest
import torch
from torch import nn

from optim.registry import recipes
from optim.registry.build import build

PINNED = json.loads((Path(__file__).parent / "revisions.json").read_text())
STEPS = 8  # RAdam starts to adapt at the sixth
PINNED_AT = {"ftrl": {"lr": 0.1**0.5, "l1": 0.01, "beta": 1.0}}  # a new default is no new result


def wave(like, phase):
    """Numbers that depend on no random generator."""
    return torch.arange(like.numel(), dtype=like.dtype).square().add(phase).sin().view_as(like)


@torch.no_grad()
def moves_of(recipe):
    """How far each weight moves, the hidden matrix's six first."""
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 1)).double()
    for index, param in enumerate(model.parameters()):
        param.copy_(wave(param, index + 1))
    start = nn.utils.parameters_to_vector(model.parameters())
    settings = {"lr": math.sqrt(math.prod(recipe.ranges["lr"])), "weight_decay": 0.1}
    settings |= PINNED_AT.get(recipe.name, {})
    optimizer = build(recipe, model, settings, "fused")
    for step in range(STEPS):
        for param in model.parameters():
            param.grad = param + wave(param, step)
        optimizer.step()
    return (nn.utils.parameters_to_vector(model.parameters()) - start).tolist()


@pytest.mark.parametrize("name", recipes())
def test_results_change_only_with_the_revision(name):
    recipe = recipes()[name]
    moves = moves_of(recipe)
    line = f'"{name}@{recipe.revision}": {[float(f"{move:.9g}") for move in moves]}'
    pinned = PINNED.get(f"{name}@{recipe.revision}")
    assert pinned, f"Add this line to tests/optim/revisions.json: {line}"
    tolerances = [1e-6] * len(moves)
    if name.endswith("muon"):  # processors round its bfloat16 products differently
        tolerances[:6] = [0.05] * 6
    largest = max(map(abs, pinned))
    for move, expected, tolerance in zip(moves, pinned, tolerances, strict=True):
        assert move == pytest.approx(expected, abs=tolerance * largest), (
            f"The results of {name} have changed. If that is meant, raise `revision` in "
            f"{recipe.rule.__name__}, so that its new runs do not pool with its old ones."
        )
