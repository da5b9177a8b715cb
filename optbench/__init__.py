"""Talks to an optbench service. Needs only httpx."""
