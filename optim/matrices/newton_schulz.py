"""Orthogonalises Muon's updates by Newton–Schulz iteration."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from optim import sharding
from optim.matrices.operand import Operand
from optim.rules.muon import Muon

SMALL_PRODUCT = 1 << 13  # multiplications below which converting costs more than it saves


@cache
def _cpu_multiplies_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def orthogonalize(operands: Sequence[Operand]) -> None:
    for buffer, _, group in operands:
        if buffer.numel():
            matrix = sharding.whole(buffer).reshape(*buffer.shape[:1] or (1,), -1)
            sharding.assign(buffer, _iterate(matrix, group).reshape(buffer.shape))


def _iterate(matrix: Tensor, group: Mapping[str, Any]) -> Tensor:
    """Push a bfloat16 matrix's singular values towards 1. Missing options take Muon's defaults."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / x.norm().clamp(min=group.get("eps", Muon.eps))

    # Where bfloat16 products are slow, float32 ones of the same operands, rounded, stand in.
    is_slow = x.is_cpu and len(x) * x.numel() > SMALL_PRODUCT and not _cpu_multiplies_bfloat16()
    dtype = torch.float32 if is_slow else torch.bfloat16
    a, b, c = group.get("ns_coefficients", Muon.ns_coefficients)
    x = x.to(dtype)
    for _ in range(group.get("ns_steps", Muon.ns_steps)):
        gram = (x @ x.T).bfloat16().to(dtype)
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c).bfloat16().to(dtype)
        x = torch.addmm(x, polynomial, x, beta=a).bfloat16().to(dtype)
    return x.T if is_tall else x
