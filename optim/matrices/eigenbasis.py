"""Rotates tensors into and out of the eigenbases that SOAP keeps.

Dimension k of a parameter has `gram_k`, a running average of the gradient's product with itself
over the other dimensions, and `basis_k`, an estimate of that matrix's eigenvectors. Both of
Adam's averages are kept in those bases.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from optim import sharding
from optim.matrices.operand import Operand
from optim.matrices.products import product
from optim.rules.soap import SOAP


def rotate_in(operands: Sequence[Operand]) -> None:
    """Rotate each gradient into the bases of earlier ones, and add it to their averages."""
    counts = torch.stack([state["step"] for _, state, _ in operands]).tolist()  # one wait for all
    for (buffer, state, group), count in zip(operands, counts, strict=True):
        if count == 0:
            _start(sharding.whole(buffer), state, group)
        elif dimensions := _dimensions(buffer, state):
            for name in (f"{kind}_{k}" for k in dimensions for kind in ("gram", "basis")):
                state[name] = state[name].to(buffer.device, buffer.dtype)  # the model may move
            if count > 1 and (count - 1) % group["precondition_frequency"] == 0:
                _refresh(state, dimensions)
            grad = sharding.whole(buffer)
            for k in dimensions:
                _average(state[f"gram_{k}"], grad, k, group)
            sharding.assign(buffer, _rotated(grad, state))


def rotate_out(operands: Sequence[Operand]) -> None:
    for buffer, state, _ in operands:
        if _dimensions(buffer, state):
            sharding.assign(buffer, _rotated(sharding.whole(buffer), state, back=True))


def _dimensions(tensor: Tensor, state: Mapping[str, Any]) -> list[int]:
    return [k for k in range(tensor.ndim) if f"basis_{k}" in state]


def _rotated(x: Tensor, state: Mapping[str, Any], back: bool = False) -> Tensor:
    """Multiply each dimension of `x` by its basis, or with `back` by the transpose.

    Each turn moves the first dimension to the end, so the last turn leaves them in order.
    """
    shape = x.shape
    for k, size in enumerate(shape):
        x = x.reshape(size, -1).T
        if (basis := state.get(f"basis_{k}")) is not None:
            x = product(x, basis.T if back else basis)
    return x.reshape(shape)


def _average(gram: Tensor, grad: Tensor, k: int, group: Mapping[str, Any]) -> None:
    beta = group["betas"][1] if group["shampoo_beta"] is None else group["shampoo_beta"]
    rows = grad.movedim(k, 0).reshape(len(gram), -1)
    kept = float(beta)
    product(rows, rows.T, gram, beta=kept, alpha=1 - kept, is_symmetric=True, out=gram)
    # Flush subnormals, to which a dead unit's row decays.
    torch.hardshrink(gram, torch.finfo(gram.dtype).tiny, out=gram)


def _start(grad: Tensor, state: dict[str, Any], group: Mapping[str, Any]) -> None:
    names = SOAP.matrix_state(grad.shape, group)
    for k, size in enumerate(grad.shape):
        if f"gram_{k}" in names:
            gram = state[f"gram_{k}"] = grad.new_zeros(size, size)
            _average(gram, grad, k, group)
            state[f"basis_{k}"] = _eigenvectors(gram)


def _eigenvectors(gram: Tensor) -> Tensor:
    """Return the eigenvectors as columns, that of the largest eigenvalue first."""
    if not gram.isfinite().all():  # eigh would raise, where a run should diverge
        return torch.full_like(gram, torch.nan)
    shifted = gram.clone()
    shifted.diagonal().add_(1e-30)
    try:
        vectors: Tensor = torch.linalg.eigh(shifted).eigenvectors
    except RuntimeError:  # float32 may not converge on many equal eigenvalues
        vectors = torch.linalg.eigh(shifted.double()).eigenvectors.to(gram.dtype)
    return vectors.flip(1)


def _refresh(state: dict[str, Any], dimensions: list[int]) -> None:
    """Improve each basis by one round of power iteration, and move Adam's averages into it."""
    average = _rotated(sharding.whole(state["exp_avg"]), state, back=True)
    squares = sharding.whole(state["exp_avg_sq"])
    for k in dimensions:
        basis = state[f"basis_{k}"]
        image = product(state[f"gram_{k}"], basis)
        order = (basis * image).sum(0).argsort(descending=True, stable=True)
        squares = squares.index_select(k, order)
        basis.copy_(torch.linalg.qr(image.index_select(1, order)).Q)
    sharding.assign(state["exp_avg"], _rotated(average, state))
    sharding.assign(state["exp_avg_sq"], squares)
