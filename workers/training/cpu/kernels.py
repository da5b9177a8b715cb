"""Compiles loops with Numba, and runs them on torch's tensors and threads."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

from workers.training.cpu.cache import cached

Kernel = Callable[..., Any]

inlined: Callable[[Kernel], Kernel] = numba.njit(forceinline=True, error_model="numpy")


def serial(loop: Kernel) -> Kernel:
    """Compile a function to run on one thread. The result takes NumPy arrays."""
    compiled: Kernel = cached(numba.njit(nogil=True, error_model="numpy")(loop))
    return compiled


def threaded(loop: Kernel) -> Kernel:
    """Compile a function whose `prange` uses torch's number of threads. It takes tensors."""
    compiled = cached(numba.njit(nogil=True, parallel=True, error_model="numpy")(loop))

    @functools.wraps(loop)
    def launch(*args: Any) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        compiled(*[arg.numpy(force=True) if isinstance(arg, Tensor) else arg for arg in args])
        if torch.get_num_threads() != threads:  # starting Numba's pool resets it
            torch.set_num_threads(threads)

    return launch
