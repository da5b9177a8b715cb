"""Numba kernels that do some layers' work on a CPU, faster than torch does."""

import torch


def has_kernels(device: torch.device) -> bool:
    """Tell whether this package's kernels run on the device. Any other uses plain torch."""
    return device.type == "cpu"
