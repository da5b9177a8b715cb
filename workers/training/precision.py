"""A job's number format: the weights' type, autocast, and emulation where the CPU needs it."""

import contextlib
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from optbench.schema.job import Precision
from workers.training.errors import TrainingError

SIXTEEN_BIT = {"bf16": torch.bfloat16, "fp16": torch.float16}
PRODUCTS = {
    getattr(torch.ops.aten, name).default
    for name in ("mm", "addmm", "bmm", "baddbmm", "mv", "convolution", "convolution_backward")
}


@functools.cache
def cpu_multiplies(dtype: torch.dtype) -> bool:
    """Tell whether this processor has kernels to train in a 16-bit type.

    Without them torch is 10× slower. torch's own check covers only the forward pass: oneDNN's
    kernels for a convolution's weight gradient need AVX-512's bf16 or AMX's fp16. Elsewhere oneDNN
    raises, as on `avx2_vnni_2`, falls back to its reference loops, as on ARM, or emulates the type
    itself.
    """
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return False
    if dtype == torch.float16:
        return torch.cpu._is_amx_fp16_supported() and torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def is_emulated(dtype: torch.dtype) -> bool:
    """Tell whether this machine's CPU must emulate the type in fp32."""
    return dtype in SIXTEEN_BIT.values() and not cpu_multiplies(dtype)


def is_ampere_or_later(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


class EmulatedProducts(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Multiplies 16-bit operands in fp32 and rounds the result, as 16-bit matrix units do."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in PRODUCTS or (dtype := args[0].dtype) not in SIXTEEN_BIT.values():
            return func(*args, **kwargs)
        result = func(*(arg.float() if isinstance(arg, Tensor) else arg for arg in args), **kwargs)
        if isinstance(result, Tensor):
            return result.to(dtype)
        return tuple(part if part is None else part.to(dtype) for part in result)


class Arithmetic:
    """Runs a model on a device, in a job's precision."""

    def __init__(
        self, precision: Precision, device: torch.device, has_attention: bool = False
    ) -> None:
        name = precision.removesuffix("-master")
        self.device = device
        # What to do at an operator that has no deterministic kernel. None asks for no such kernels.
        self.determinism = "error" if has_attention and device.type == "cuda" else None
        self.dtype = SIXTEEN_BIT.get(name, torch.float32)
        self.weight_dtype = self.dtype if name != precision else torch.float32
        self.emulated = device.type == "cpu" and is_emulated(self.dtype)
        needs_ampere = name == "tf32" or (name == "bf16" and device.type == "cuda")
        if needs_ampere and not is_ampere_or_later(device):
            raise TrainingError(
                f"{precision} cannot run on {device}: it needs a GPU of compute capability 8.0."
            )

    def place(self, model: nn.Module) -> nn.Module:
        """Move a model to the device, and cast its weights.

        Batch normalisation stays in fp32, because its running averages would stall in 16 bits.
        """
        model.to(self.device)
        if self.weight_dtype != torch.float32:
            for module in model.modules():
                if not isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module._apply(self.narrowed, recurse=False)  # type: ignore[no-untyped-call]
        return model

    def products(self) -> AbstractContextManager[Any]:
        """Return the context in which to run a forward or a backward pass."""
        if self.emulated:
            return EmulatedProducts()  # type: ignore[no-untyped-call]
        return (
            _repeatable_kernels(self.determinism) if self.determinism else contextlib.nullcontext()
        )

    def outputs(self, model: nn.Module, inputs: Tensor) -> Tensor:
        mixed = self.dtype != self.weight_dtype
        casts = torch.autocast(self.device.type, self.dtype) if mixed else contextlib.nullcontext()
        with self.products(), casts:
            outputs: Tensor = model(self.narrowed(inputs))
        return outputs.float()

    def narrowed(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.weight_dtype) if tensor.is_floating_point() else tensor


@contextmanager
def _repeatable_kernels(mode: str) -> Iterator[None]:
    """Use deterministic kernels. Wrap only the model's passes, as an optimizer's may have none."""
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.set_deterministic_debug_mode(mode)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


# Our CPU kernels' backward passes are opaque to autograd, which would take them for constants.
in_second_order_pass = ContextVar("second_order", default=False)


@contextmanager
def twice_differentiable() -> Iterator[None]:
    """Use only operators whose gradients can be differentiated again."""
    token = in_second_order_pass.set(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        in_second_order_pass.reset(token)
