"""What a plug-in module calls to add a model, data set or task. Optimizers use `optim.register`."""

from app.catalog import register_dataset, register_model, register_task

__all__ = ["register_dataset", "register_model", "register_task"]
