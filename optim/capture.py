"""Whether a CUDA graph is being captured."""

import torch


def underway() -> bool:
    """Asking never starts CUDA."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]
