"""Notices any change to the tensors whose addresses a plan holds.

This runs at every step and is most of the cost of a step on small tensors, so it works on whole
lists inside C loops. It keeps no state tensor alive, so moving state away does free its memory.
Most of the tensors are state, which is not checked for as long as no other code can reach it.
"""

from collections.abc import Callable, Sequence
from itertools import chain, compress
from operator import call, getitem, is_, itemgetter
from typing import Any

from torch import Tensor
from torch._C._dynamo.guards import TensorGuards
from torch.optim import Optimizer

from optim.backends.bundle import Bundle
from optim.engine import references

_params, _address = itemgetter("params"), Tensor.data_ptr


def layout_guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Make a fast check that other tensors have these types, devices, shapes and strides."""
    if len(set(map(id, tensors))) < len(tensors):  # torch's guard rejects repeated tensors
        each = [layout_guard([tensor]) for tensor in tensors]
        return lambda *others: all(map(call, each, others))
    guards: Any = TensorGuards
    check: Callable[..., bool] = guards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


class Placement:
    """Remembers the layouts of some tensors, and the addresses of those that `addressed` picks."""

    def __init__(self, tensors: Sequence[Tensor], addressed: list[bool]) -> None:
        self.addressed = None if all(addressed) else addressed
        self.same_layout = layout_guard(tensors)
        self.addresses = list(map(_address, compress(tensors, addressed)))

    def holds_for(self, tensors: tuple[Tensor, ...]) -> bool:
        picked = compress(tensors, self.addressed) if self.addressed else tensors
        return self.same_layout(*tensors) and list(map(_address, picked)) == self.addresses


class Watch:
    def __init__(self, optimizer: Optimizer, bundles: list[Bundle]) -> None:
        self.params = list(chain.from_iterable(map(_params, optimizer.param_groups)))
        self.group_sizes = list(map(len, map(_params, optimizer.param_groups)))
        self.states = list(optimizer.state.values())
        self.members = [member for bundle in bundles for member in bundle.members]
        self.weights = tuple(member.param for member in self.members)
        addressed = [bundle.uses_addresses for bundle in bundles for _ in bundle.members]
        self.weight_placement = Placement(self.weights, addressed)

        entries = [
            (bundle.uses_addresses, member.state, name)
            for bundle in bundles
            for member in bundle.members
            for name in bundle.program.state_names
        ]
        self.holders = [state for _, state, _ in entries]
        self.names = [name for _, _, name in entries]
        self.state_placement = Placement(self._state_tensors(), [each[0] for each in entries])
        self.state_was_reached()

    def state_was_reached(self) -> None:
        """Go back to checking the state, since someone has asked for `optimizer.state`."""
        self.quiet_steps, self.out_of_reach = 0, False

    def unchanged(self, optimizer: Optimizer) -> bool:
        lists = list(map(_params, optimizer.param_groups))
        params = lists[0] if len(lists) == 1 else chain.from_iterable(lists)
        return (
            list(map(len, lists)) == self.group_sizes
            and all(map(is_, params, self.params))
            and self.weight_placement.holds_for(self.weights)
            and (self.out_of_reach or self._state_unchanged(vars(optimizer)))
        )

    def _state_tensors(self) -> tuple[Tensor, ...]:
        return tuple(map(getitem, self.holders, self.names))

    def _state_unchanged(self, attributes: dict[str, Any]) -> bool:
        if len(attributes["state"]) != len(self.states):
            return False
        try:
            same_dicts = all(map(is_, attributes["state"].values(), self.states))
            if not (same_dicts and self.state_placement.holds_for(self._state_tensors())):
                return False
        except KeyError:
            return False
        self.quiet_steps += 1
        if self.quiet_steps % 16 == 3:  # asking costs several checks, so not at every step
            self.out_of_reach = self._is_out_of_reach(attributes)
        return True

    def _is_out_of_reach(self, attributes: dict[str, Any]) -> bool:
        """Tell whether no code can change the state without first asking for `optimizer.state`."""
        in_members = (member.state for member in self.members)
        return (
            not self.state_placement.addressed  # a subclass's memory may lie anywhere
            and references.only_held_by([attributes["state"]], attributes.values())
            and references.only_held_by(
                self.states, chain(attributes["state"].values(), self.holders, in_members)
            )
            and references.only_in_their_dicts(self.holders, self.names)
        )
