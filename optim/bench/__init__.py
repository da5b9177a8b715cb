"""The optimizer step benchmark: `python -m optim.bench`."""

from optim.bench.command import main

__all__ = ["main"]
