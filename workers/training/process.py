"""The process-wide state that training depends on, set afresh for each job."""

import functools
import random
from typing import Any

import numpy as np
import torch
from torch.nn.modules import module as torch_module
from torch.optim import optimizer as torch_optimizer

from workers.training.machine.gpu import forbid_spilling


def reset_flags(device: torch.device, threads: int, tf32: bool) -> None:
    """Reset torch's global settings, which an earlier job or a plug-in may have changed."""
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    torch.set_default_dtype(torch.float32)
    torch.set_default_device(None)
    torch.set_grad_enabled(True)
    torch.set_flush_denormal(False)
    torch.set_anomaly_enabled(False)
    torch.use_deterministic_algorithms(False)
    for kind in ("cpu", "cuda"):
        torch.set_autocast_enabled(kind, False)
    backends = torch.backends
    backends.mkldnn.enabled = backends.cudnn.enabled = True  # type: ignore[assignment]
    backends.cudnn.benchmark = False
    backends.cudnn.deterministic = True
    backends.cuda.matmul.allow_fp16_accumulation = False
    set_fp32_products(tf32)
    for hooks in global_hooks():
        hooks.clear()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        forbid_spilling(device)
        if backends.cuda.preferred_blas_library() != _first_blas_library():
            backends.cuda.preferred_blas_library(_first_blas_library())


@functools.cache
def _first_blas_library() -> Any:
    return torch.backends.cuda.preferred_blas_library()


@functools.cache
def global_hooks() -> list[dict[int, object]]:
    """Return torch's tables of the hooks that apply to every module or optimizer."""
    return [
        hooks
        for owner in (torch_module, torch_optimizer)
        for name, hooks in vars(owner).items()
        if name.startswith("_global_") and isinstance(hooks, dict)
    ]


def set_fp32_products(tf32: bool) -> None:
    backends, on_gpu = torch.backends, "tf32" if tf32 else "ieee"
    # torch keeps its older switches beside the newer ones, and refuses to run if they disagree.
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    backends.cudnn.allow_tf32 = tf32
    for library, precision in ((backends.cudnn, on_gpu), (backends.mkldnn, "ieee")):
        for operation in ("conv", "rnn"):
            getattr(library, operation).fp32_precision = precision
    backends.cuda.matmul.fp32_precision = on_gpu
    backends.mkldnn.matmul.fp32_precision = "ieee"  # type: ignore[attr-defined]


def seed_everything(seed: int, epoch: int, device: torch.device) -> None:
    """Seed all generators for one epoch, so that a checkpoint need not save their state."""
    for_torch, for_numpy, for_python = _seeds(seed, epoch, 0).generate_state(3).tolist()
    torch.default_generator.manual_seed(for_torch)
    if device.type == "cuda":
        torch.cuda.manual_seed(for_torch)
    np.random.seed(for_numpy)
    random.seed(for_python)


def data_generator(seed: int, number: int) -> np.random.Generator:
    """Return the generator for one pass over the data.

    It is separate from the global ones, so a model's or an optimizer's draws cannot change the
    data.
    """
    return np.random.default_rng(_seeds(seed, number, 1))


def _seeds(seed: int, number: int, stream: int) -> np.random.SeedSequence:
    return np.random.SeedSequence([seed, number], spawn_key=[stream])
