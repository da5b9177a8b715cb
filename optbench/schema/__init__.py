"""The contract between the service and its clients, from which every interface is derived."""

from importlib import import_module
from typing import Any

MODULES = (
    "job",
    "measures",
    "job_results",
    "inside",
    "findings",
    "study",
    "leaderboard",
    "study_results",
)


def model_named(name: str) -> Any:
    """Find a model, for the callers that put off importing pydantic until they need it."""
    modules = (import_module(f"{__name__}.{module}") for module in MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
