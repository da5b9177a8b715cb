"""Finds the roles of a model's parameters: hidden matrices, embeddings, the head and vectors."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

# It runs the model, so that its output layer can be found, or it names that layer's weights.
Forward: TypeAlias = Callable[[], Tensor] | Sequence[str]

LINEAR_OR_CONV = (nn.Linear, nn.modules.conv._ConvNd)
LAYERS = (*LINEAR_OR_CONV, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase)
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
GAINS = ("weight_g", "weight.original0")  # weight normalisation's, shaped like matrices
PRODUCT_NODE = re.compile(r"(Mm|Addmm|Bmm|Baddbmm|Mv|Addmv|Linear|Convolution)Backward")


def split_for_muon(model: nn.Module, forward: Forward | None) -> tuple[list[Tensor], list[Tensor]]:
    """Return the hidden matrices and filters, and then all the rest, each in the model's order."""
    weights = _weights_of(model, LAYERS)
    hidden = weights - _weights_of(model, EMBEDDINGS) - _output_layer(model, weights, forward)
    return (
        [param for param in model.parameters() if param in hidden],
        [param for param in model.parameters() if param not in hidden],
    )


def unusual_output_layer(model: nn.Module, forward: Forward) -> list[str]:
    """Name the output layer's weights, unless that is the last layer that the model declares."""
    weights = _weights_of(model, LAYERS)
    found, last = (_output_layer(model, weights, each) for each in (forward, None))
    is_usual = found == {param for param in last if param.ndim >= 2} or found == last
    return [] if is_usual else [name for name, param in model.named_parameters() if param in found]


def _head(model: nn.Module, forward: Forward | None) -> set[Tensor]:
    """Return the output layer's weights, with their biases."""
    found = _output_layer(model, _weights_of(model, LAYERS), forward)
    layers = (set(m.parameters()) for m in model.modules() if isinstance(m, LINEAR_OR_CONV))
    return found.union(*(layer for layer in layers if layer & found))


ROLES: dict[str, Callable[[nn.Module, Forward | None], set[Tensor]]] = {
    "embedding": lambda model, _: _weights_of(model, EMBEDDINGS),
    "head": _head,
    "vectors": lambda model, _: {param for param in model.parameters() if param.ndim < 2},
}


def _weights_of(model: nn.Module, kinds: tuple[type[nn.Module], ...]) -> set[Tensor]:
    return {
        param
        for module in model.modules()
        if isinstance(module, kinds)
        for name, param in module.named_parameters()
        if param.ndim >= 2 and "weight" in name and not name.endswith(GAINS)
    }


def _output_layer(model: nn.Module, weights: set[Tensor], forward: Forward | None) -> set[Tensor]:
    if isinstance(forward, Sequence):
        named: set[Tensor] = {param for name, param in model.named_parameters() if name in forward}
        if named:
            return named
    elif forward is not None:
        with torch.enable_grad():
            output = forward()
        if nearest := _nearest_weights(output, weights):
            return nearest
    layers = [module for module in model.modules() if isinstance(module, LINEAR_OR_CONV)]
    return set(layers[-1].parameters()) if layers else set()


def _nearest_weights(output: Tensor, weights: set[Tensor]) -> set[Tensor]:
    """Find the weights nearest to the output, searching the autograd graph breadth first.

    A matrix outside `weights` counts only behind a product: a table that is merely added to the
    output is no output layer.
    """
    level: set[tuple[Any, bool]] = {(output.grad_fn, False)} if output.grad_fn else set()
    seen = set(level)
    while level:
        leaves = [(node.variable, behind) for node, behind in level if hasattr(node, "variable")]
        if found := {p for p, behind in leaves if p in weights or (behind and p.ndim >= 2)}:
            return found
        level = {
            (source, behind or bool(PRODUCT_NODE.match(node.name())))
            for node, behind in level
            for source, _ in node.next_functions
            if source is not None
        } - seen
        seen |= level
    return set()
