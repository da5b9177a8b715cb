"""Muon's matrix products, which stay in torch."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

SMALL_PRODUCT = 1 << 13  # multiplications below which converting costs more than it saves


@cache
def _cpu_multiplies_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def orthogonalize_(buffer: Tensor, group: Mapping[str, Any]) -> None:
    """Push the singular values of a bfloat16 matrix, or of flattened filters, towards 1."""
    matrix = buffer.flatten(1)
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / x.norm().clamp(min=group["eps"])

    # Where bfloat16 products are slow, float32 ones of the same operands, rounded, stand in.
    is_slow = x.is_cpu and len(x) * x.numel() > SMALL_PRODUCT and not _cpu_multiplies_bfloat16()
    dtype = torch.float32 if is_slow else torch.bfloat16
    a, b, c = group["ns_coefficients"]
    x = x.to(dtype)
    for _ in range(group["ns_steps"]):
        gram = (x @ x.T).bfloat16().to(dtype)
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c).bfloat16().to(dtype)
        x = torch.addmm(x, polynomial, x, beta=a).bfloat16().to(dtype)
    buffer.copy_((x.T if is_tall else x).reshape(buffer.shape))
