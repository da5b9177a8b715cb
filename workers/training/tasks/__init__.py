"""What a model is trained to do. A plug-in's task is a subclass of one of these."""

from collections.abc import Callable

from app.catalog import models, plugin_of
from workers.training.tasks.base import Task
from workers.training.tasks.classification import Classification
from workers.training.tasks.language import Language
from workers.training.tasks.reconstruction import Reconstruction

__all__ = ["Classification", "Language", "Reconstruction", "Task", "task_of"]

BUILT_IN = {task.info.name: task for task in (Classification, Reconstruction, Language)}


def task_of(model: str) -> Callable[..., Task]:
    name = models()[model].task
    return plugin_of("task", name) or BUILT_IN[name]
