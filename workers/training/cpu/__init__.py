import torch


def has_kernels(device: torch.device) -> bool:
    """Whether the kernels of this package serve the device. Plain torch serves any other."""
    return device.type == "cpu"
