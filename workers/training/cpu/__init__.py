"""Faster ways to the same numbers on a CPU. Each is tested against plain torch."""
