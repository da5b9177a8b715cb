"""The `optbench` command."""

from optbench.cli.application import main

__all__ = ["main"]
