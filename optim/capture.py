"""Tells whether a CUDA graph is being captured."""

import torch


def underway() -> bool:
    """Tell whether a capture is under way, without initialising CUDA to find out."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]
