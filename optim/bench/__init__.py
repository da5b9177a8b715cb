"""Times optimizer steps against other implementations: `python -m optim.bench`."""

from optim.bench.command import main

__all__ = ["main"]
