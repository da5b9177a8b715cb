"""One row of a ranking, and the way back from it to a user's own training loop."""

from typing import TYPE_CHECKING, Any

from optbench import hosting
from optbench.client.records import Record
from optbench.errors import BuildError
from optbench.views.wording import Json

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler


class Buildable(Record):
    def __init__(self, found: Json, epochs: int | None) -> None:
        """`epochs` are its problem's. A suite's overall entry has no one problem."""
        super().__init__(found)
        self._epochs = epochs

    def build(self, model: "nn.Module", *, steps: int) -> tuple["Optimizer", "LRScheduler"]:
        """Make its optimizer and scheduler for this model, as a job would with its `chosen`.

        The schedule is stretched over `steps`. Call `scheduler.step()` after `optimizer.step()`.
        """
        from optbench.views.building import build_keywords
        from optim.registry.build import optimizer_and_scheduler

        name = self.get("name") or self["optimizer"]
        if self._epochs is None:
            raise BuildError(
                f"{name} has other values on each of a suite's problems: "
                f"choose one, as in study.problems[0].entry({name!r})"
            )
        if self["ranges"] and not self["chosen"]:
            raise BuildError(f"{name} has no tuned values: none of its searches has a winner")
        if self.get("ran_at"):
            raise BuildError(f"{name} is an earlier version of a plug-in, whose code is gone")
        recipe: Any = hosting.recipe_named(self["optimizer"])
        keywords = build_keywords(self, self._epochs)
        return optimizer_and_scheduler(recipe, model, steps=steps, **keywords)
