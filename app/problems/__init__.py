"""The data sets and models that a job can name. Imports neither torch nor NumPy."""

from app.problems.datasets import dataset_names, describe_dataset
from app.problems.info import DatasetInfo, ModelInfo, ProblemError
from app.problems.networks import check_fit, models
from app.problems.plugins import (
    forget_plugins,
    is_capturable,
    plugin_of,
    register_dataset,
    register_model,
)

__all__ = [
    "DatasetInfo",
    "ModelInfo",
    "ProblemError",
    "check_fit",
    "dataset_names",
    "describe_dataset",
    "forget_plugins",
    "is_capturable",
    "models",
    "plugin_of",
    "register_dataset",
    "register_model",
]
