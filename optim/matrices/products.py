"""Multiplies matrices, with a kernel of our own on the processors where torch's library is slow.

MKL uses half the width of an AMD processor's AVX-512 units, and torch has no symmetric product. The
choice depends only on the processor and the shapes, and the kernel's sums do not depend on the
number of threads.
"""

from array import array
from functools import cache
from typing import Any

import torch
from torch import Tensor

RUN = 128  # terms that are summed before they are added to the output
LONGEST_RUN = 512  # for which the kernel has room
FEWEST_MULTIPLICATIONS = 1 << 19  # below this, the call costs more than the kernel saves
FEWEST_SHARED = 1 << 20  # multiplications for which other threads are woken
PLAIN_TYPES = Tensor, torch.nn.Parameter  # a subclass may have no memory of its own


@cache
def has_kernel(is_symmetric: bool = False) -> bool:
    """Tell whether this is an AMD processor with AVX-512 or, for a symmetric product, AVX2."""
    from llvmlite import binding

    is_amd = bool(binding.get_host_cpu_features().get("sse4a"))  # only AMD's have it
    enough = ("AVX512", "AVX2") if is_symmetric else ("AVX512",)
    return is_amd and torch.backends.cpu.get_cpu_capability() in enough


def suits_kernel(tensor: Tensor, is_symmetric: bool = False) -> bool:
    return _is_plain(tensor) and has_kernel(is_symmetric)


def _is_plain(tensor: Tensor) -> bool:
    has_memory = type(tensor) in PLAIN_TYPES and not tensor.is_neg()
    return has_memory and tensor.is_cpu and tensor.dtype is torch.float32


def gains(left: Tensor, right: Tensor, is_symmetric: bool = False) -> bool:
    """Tell whether the kernel can multiply these, and is the quicker way."""
    rows, columns = left.shape[-2], right.shape[-1]
    is_large = left.numel() * columns >= FEWEST_MULTIPLICATIONS and min(rows, columns) >= 16
    return is_large and suits_kernel(left, is_symmetric) and _is_plain(right)


def product(
    left: Tensor,
    right: Tensor,
    addend: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    is_symmetric: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Return `alpha * left @ right + beta * addend`, for two matrices or two stacks of them.

    Autograd may not see it. With `is_symmetric`, half of the result may be the other's mirror.
    `out` may be the addend, but not a factor.
    """
    is_symmetric = is_symmetric and left.shape[-2] == right.shape[-1]
    # A dispatch mode must see every operator, to record or to count it.
    if gains(left, right, is_symmetric) and not torch._C._len_torch_dispatch_stack():
        shape = (*left.shape[:-1], right.shape[-1])
        # The kernel checks nothing, so leave any other case to torch.
        fits = len(shape) < 4 and right.shape[:-1] == (*shape[:-2], left.shape[-1])
        if fits and _has_rows(addend, shape) and _has_rows(out, shape):
            return multiply(left, right, addend, alpha, beta, is_symmetric, out)
    if addend is None:
        result = torch.matmul(left, right, out=out)
        return result if alpha == 1 else result.mul_(alpha)
    add = torch.addmm if left.ndim == 2 else torch.baddbmm
    return add(addend, left, right, alpha=alpha, beta=beta, out=out)


def _has_rows(tensor: Tensor | None, shape: tuple[int, ...]) -> bool:
    """Tell whether the tensor, if there is one, has this shape and rows that the kernel can use."""
    if tensor is None:
        return True
    return tensor.shape == shape and tensor.stride(-1) == 1 and _is_plain(tensor)


def multiply(
    left: Tensor,
    right: Tensor,
    addend: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    is_symmetric: bool = False,
    out: Tensor | None = None,
    run: int = RUN,
) -> Tensor:
    """Call the kernel, without any of `product`'s checks. It sums `run` terms at a time."""
    *stack, rows, depth = left.shape
    count, columns = stack[0] if stack else 1, right.shape[-1]
    if out is None:
        out = left.new_empty((*stack, rows, columns))
    if 1 not in right.stride()[-2:]:
        right = right.contiguous()
    kernel, address, run_on_team = _kernel()
    is_shared = run_on_team and count * rows * depth * columns >= FEWEST_SHARED
    threads = torch.get_num_threads() if is_shared else 1
    factors = array("f", (alpha, beta, alpha, 1))
    sizes = 0, threads, count, rows, depth, columns, run, is_symmetric, factors.buffer_info()[0]
    added = (0, 0, 0, 0) if addend is None else _layout(addend)
    job = array("q", (*sizes, *_layout(left), *_layout(right), *_layout(out), *added))
    if threads > 1:
        run_on_team(address, job.buffer_info()[0], threads, 0)
    else:
        kernel(job.buffer_info()[0])
    return out


def _layout(tensor: Tensor) -> tuple[int, int, int, int]:
    """Return the address, and the bytes from one matrix, one row and one column to the next."""
    steps = tensor.stride()
    return tensor.data_ptr(), 4 * steps[0], 4 * steps[-2], 4 * steps[-1]


@cache
def _kernel() -> tuple[Any, int, Any]:
    from optim.backends import cpu, cpu_kernels
    from optim.matrices import tiles

    compiled = cpu_kernels.c_function(tiles.multiply)
    return cpu.Kernel(compiled.address), compiled.address, cpu.run_on_team
