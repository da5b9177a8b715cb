"""Runs programs in three ways: Numba on the CPU, Triton on CUDA, and plain torch anywhere."""

import importlib.util

import torch
from torch import Tensor, nn

from optim.backends.bundle import Bundle
from optim.backends.tensor import TensorBundle


def choose(param: Tensor) -> type[Bundle]:
    """Choose the back end for one parameter, importing a compiler only if it is needed."""
    if type(param) not in (Tensor, nn.Parameter):  # a subclass may have no memory of its own
        return TensorBundle
    if param.is_cpu:
        from optim.backends import cpu

        if param.dtype != torch.float16 or cpu.converts_float16():
            return cpu.CpuBundle
    if param.is_cuda and importlib.util.find_spec("triton"):
        from optim.backends.cuda import CudaBundle

        return CudaBundle
    return TensorBundle
