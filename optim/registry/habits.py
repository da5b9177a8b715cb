"""Lists what an optimizer's class can need from a training loop, beyond gradients."""

from dataclasses import dataclass
from typing import TypedDict


class Declared(TypedDict, total=False):
    """The habits that `register` takes as keywords. One that is left out is observed in a trial."""

    closure: bool  # `step` gets a closure
    second_order: bool  # the loss and the gradients have their graph
    keeps_gradients: bool  # the gradients are never cleared, so each pass adds to what is left
    matrices_only: bool  # it gets the hidden matrices, and AdamW the other parameters
    process_group: bool  # torch.distributed has a group of one process
    self_contained: bool  # `step` leaves no method, such as `update_hessian`, to the loop


@dataclass(frozen=True)
class Habits:
    """What a plug-in gets in one job: the `Declared` fields, and two that are only observed."""

    closure: bool = True
    second_order: bool = False
    keeps_gradients: bool = False
    matrices_only: bool = False
    process_group: bool = False
    self_contained: bool = False
    names: bool = True  # its groups have `param_names`
    plain: bool = False  # the loop takes no shortcut
    notes: tuple[str, ...] = ()  # for the job's result
