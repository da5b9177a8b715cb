"""The data sets, models and tasks that a job can name. Imports neither torch nor NumPy."""

from app.catalog.datasets import dataset_names, describe_dataset
from app.catalog.fit import check_fit, count_examples
from app.catalog.info import ProblemError
from app.catalog.plugins import (
    forget_plugins,
    models,
    plugin_of,
    register_dataset,
    register_model,
    register_problem,
    register_task,
    tasks,
)
from app.catalog.snapshot import Catalog
from optbench.schema.catalog import DatasetInfo, ModelInfo, TaskInfo

__all__ = [
    "Catalog",
    "DatasetInfo",
    "ModelInfo",
    "ProblemError",
    "TaskInfo",
    "check_fit",
    "count_examples",
    "dataset_names",
    "describe_dataset",
    "forget_plugins",
    "models",
    "plugin_of",
    "register_dataset",
    "register_model",
    "register_problem",
    "register_task",
    "tasks",
]
