"""What a plug-in module calls to add a model or a data set. Optimizers use `optim.register`."""

from app.problems import register_dataset, register_model

__all__ = ["register_dataset", "register_model"]
