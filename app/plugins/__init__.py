"""What a plug-in module calls to add a problem, a model, a data set or a task."""

from app.catalog import register_dataset, register_model, register_problem, register_task

__all__ = ["register_dataset", "register_model", "register_problem", "register_task"]
