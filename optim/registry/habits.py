"""Lists what an optimizer's class can need from a training loop, beyond gradients."""

import os
import socket
from dataclasses import dataclass, replace
from typing import TypedDict

LOOPBACK = 1  # the number of that network interface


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

    def noting(self, note: str) -> "Habits":
        return self if note in self.notes else replace(self, notes=(*self.notes, note))


_our_groups: list[object] = []


def asks_for_group(error: object) -> bool:
    return isinstance(error, Exception) and "init_process_group" in str(error)


def set_process_group(wanted: bool) -> None:
    """Start or end a group of this process alone. One that the user started is left as it is."""
    from unittest.mock import patch

    from torch import distributed

    if wanted and not distributed.is_initialized():
        # The store is in memory. Gloo listens even alone, by default at the host's public address.
        with patch.dict(os.environ, GLOO_SOCKET_IFNAME=socket.if_indextoname(LOOPBACK)):
            store = distributed.HashStore()  # type: ignore[attr-defined]
            distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        _our_groups.append(distributed.group.WORLD)
    elif not wanted and _our_groups and _our_groups.pop() is distributed.group.WORLD:
        distributed.destroy_process_group()
