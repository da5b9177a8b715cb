"""Three ways to run a program: Numba on the CPU, Triton on CUDA, and plain torch anywhere."""

import importlib.util

import torch
from torch import Tensor, nn

from optim.backends.batch import Batch
from optim.backends.tensor import TensorBatch


def choose(param: Tensor) -> type[Batch]:
    """The back end for one parameter. Compilers are imported only when they are needed."""
    if type(param) not in (Tensor, nn.Parameter):  # a subclass may have no memory of its own
        return TensorBatch
    if param.is_cpu:
        from optim.backends import cpu

        if param.dtype != torch.float16 or cpu.converts_float16():
            return cpu.CpuBatch
    if param.is_cuda and importlib.util.find_spec("triton"):
        from optim.backends.cuda import CudaBatch

        return CudaBatch
    return TensorBatch
