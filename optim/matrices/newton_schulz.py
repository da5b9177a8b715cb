"""Orthogonalises Muon's updates by Newton–Schulz iteration, a stack of like matrices at a time.

A step replaces X by (a + bR + cR²)X, where R = XXᵀ is the Gram matrix of X's shorter side.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from optim import sharding
from optim.matrices import products
from optim.matrices.operand import Operand
from optim.matrices.products import product
from optim.rules.muon import Muon

Steps: TypeAlias = tuple[tuple[float, ...], ...]  # each one's a, b and c
Stack: TypeAlias = list[Tensor]  # buffers of one shape

# Amsel et al., 2025, Algorithm 1. The last step repeats, and the others allow for 1% of rounding.
POLAR_EXPRESS = (
    *(
        (a / 1.01, b / 1.01**3, c / 1.01**5)
        for a, b, c in (
            (8.28721201814563, -23.595886519098837, 17.300387312530933),
            (4.107059111542203, -2.9478499167379106, 0.5448431082926601),
            (3.9486908534822946, -2.908902115962949, 0.5518191394370137),
            (3.3184196573706015, -2.488488024314874, 0.51004894012372),
            (2.300652019954817, -1.6689039845747493, 0.4188073119525673),
            (1.891301407787398, -1.2679958271945868, 0.37680408948524835),
            (1.8750014808534479, -1.2500016453999487, 0.3750001645474248),
        )
    ),
    (1.875, -1.25, 0.375),
)
SMALL_PRODUCT = 1 << 13  # multiplications below which converting costs more than it saves
# Steps on R multiply its rounding errors by a², so R is formed afresh before they pass this factor.
MOST_GROWTH = 3e5
# The elements of a stack. A CPU's should stay in its cache, and a GPU's leave memory for the model.
CPU_STACK, GPU_STACK = 1 << 18, 1 << 25


class Method(NamedTuple):
    """Says how to iterate. Matrices with equal methods have their Gram matrices in one stack."""

    short: int  # the shorter side
    dtype: torch.dtype
    eps: float
    runs: tuple[Steps, ...]


def orthogonalize(operands: Sequence[Operand]) -> None:
    """Push each matrix's singular values towards 1. Missing options take Muon's defaults."""
    shaped: dict[tuple[torch.Size, float, Steps], list[Tensor]] = defaultdict(list)
    options = {id(group): group for _, _, group in operands}
    settings = {key: (g.get("eps", Muon.eps), _steps(g)) for key, g in options.items()}
    for buffer, _, group in operands:
        if buffer.numel():
            shaped[buffer.shape, *settings[id(group)]].append(buffer)
    waiting: dict[Method, list[Stack]] = defaultdict(list)
    for (shape, eps, steps), buffers in shaped.items():
        device = buffers[0].device
        room = CPU_STACK if device.type == "cpu" else GPU_STACK
        method = _method(device, shape, eps, steps)
        count = max(1, room // shape.numel())
        for start in range(0, len(buffers), count):
            stacks = [*waiting[method], buffers[start : start + count]]
            if stacks[1:] and sum(len(stack) * stack[0].numel() for stack in stacks) > room:
                _iterate(stacks[:-1], method)
                del stacks[:-1]
            waiting[method] = stacks
    for method, stacks in waiting.items():
        _iterate(stacks, method)


def _sides(shape: torch.Size) -> tuple[int, int]:
    """Count the rows and columns of a tensor that is taken as a matrix."""
    return shape[:1].numel(), shape[1:].numel()


def _steps(group: Mapping[str, Any]) -> Steps:
    given = tuple(map(float, group.get("ns_coefficients", Muon.ns_coefficients)))
    listed = POLAR_EXPRESS if group.get("polar_express") else (given,)
    count = group.get("ns_steps", Muon.ns_steps)
    return (*listed, *listed[-1:] * count)[:count]


def _number_format(device: torch.device, short: int, long: int) -> torch.dtype:
    """Choose bfloat16, as torch's Muon does, unless float32 is quicker for such a matrix."""
    if device.type == "cuda":
        is_quick = torch.cuda.get_device_capability(device) >= (8, 0)
    elif device.type != "cpu" or short * short * long <= SMALL_PRODUCT:
        is_quick = True
    else:
        # Our kernel has half of bfloat16's speed, and skips half of each symmetric product.
        kernel_wins = products.has_kernel() and (short <= 128 or long > 2 * short)
        is_quick = _cpu_multiplies_bfloat16() and not kernel_wins
    return torch.bfloat16 if is_quick else torch.float32


@cache
def _cpu_multiplies_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def _method(device: torch.device, shape: torch.Size, eps: float, steps: Steps) -> Method:
    """Choose the method. Where it saves work, several steps change only R, and then X once.

    That is Gram Newton–Schulz, from Dao's lab. It is unstable in bfloat16.
    """
    short, long = sorted(_sides(shape))
    dtype = _number_format(device, short, long)
    # `set_float32_matmul_precision("medium")` has a CPU multiply float32 in bfloat16.
    onednn: Any = torch.backends.mkldnn
    is_precise = dtype == torch.float32 and onednn.matmul.fp32_precision != "bf16"
    halves_products = device.type == "cpu" and products.has_kernel(True)
    uses_gram = is_precise and (halves_products or long > 1.5 * short)
    return Method(short, dtype, eps, _runs(steps, MOST_GROWTH if uses_gram else 0))


def _iterate(stacks: list[Stack], method: Method) -> None:
    """Replace the buffers' matrices with the results of the steps."""
    xs = [_normalised(stack, method) for stack in stacks]
    short, counts = method.short, list(map(len, stacks))
    for run in method.runs:
        wides = (x.mT if x.shape[-2] > short else x for x in xs)
        grams = [product(wide, wide.mT, is_symmetric=True) for wide in wides]
        gram = torch.cat([each.view(-1, short, short) for each in grams]) if xs[1:] else grams[0]
        whole, scale = _polynomial(gram, run)
        for place, rest in enumerate(torch.split(whole, counts) if xs[1:] else [whole]):
            x, rest = xs[place], rest.view(grams[place].shape)
            left, right = (x, rest) if x.shape[-2] > short else (rest, x)
            xs[place] = product(left, right, x if scale else None, beta=scale)
    for x, stack in zip(xs, stacks, strict=True):
        for matrix, buffer in zip(x.view(-1, *stack[0].shape), stack, strict=True):
            sharding.assign(buffer, matrix)


def _normalised(stack: Stack, method: Method) -> Tensor:
    """Copy the matrices into one tensor, and scale each to a norm of 1."""
    x = torch.stack(list(map(sharding.whole, stack))).to(method.dtype).contiguous()
    x = x.view(-1, *_sides(stack[0].shape))
    x /= torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=method.eps)
    return x.squeeze(0)  # torch multiplies a lone matrix faster than a stack of one


def _runs(steps: Steps, most_growth: float) -> tuple[Steps, ...]:
    """Cut the steps into runs, each of which starts from X."""
    runs: list[Steps] = []
    growth = 0.0
    for step in steps:
        growth *= step[0] * step[0]
        if 0 < growth <= most_growth:
            runs[-1] += (step,)
        else:
            runs.append((step,))
            growth = step[0] * step[0]
    return tuple(runs)


def _polynomial(gram: Tensor, steps: Steps) -> tuple[Tensor, float]:
    """Return a matrix P and a number s, such that the steps turn X into PX + sX."""
    (a, b, c), *later = steps
    rest = z = product(gram, gram, gram, alpha=c, beta=b, is_symmetric=True)
    if not later:
        return rest, a
    rest = z.clone()
    rest.diagonal(dim1=-2, dim2=-1).add_(a)
    for step in later:
        half = product(gram, z, gram, beta=a, is_symmetric=True)
        gram = product(z, half, half, beta=a, is_symmetric=True)
        a, b, c = step
        z = product(gram, gram, gram, alpha=c, beta=b, is_symmetric=True)
        rest = product(rest, z, rest, beta=a, is_symmetric=True)
    return rest, 0
