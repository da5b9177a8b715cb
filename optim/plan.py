"""One optimizer's batches, kept between steps, and the checks that they still hold.

The checks run at every step and are most of its cost on small tensors, so they work on whole
lists inside C loops. A plan trusts no address that it has not just read from a live tensor.
"""

from collections.abc import Callable, Sequence
from itertools import chain, compress, repeat
from operator import attrgetter, getitem, is_, is_not, itemgetter
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from optim import layout, options
from optim.backends.batch import Batch
from optim.newton_schulz import orthogonalize_
from optim.program import NOT_STATE, SIGNALS
from optim.rules.base import Rule

GRAD_SCALE, FOUND_INF, GRAD_SQUARES = map(SIGNALS.index, SIGNALS)
_grad, _params, _address = attrgetter("grad"), itemgetter("params"), Tensor.data_ptr


def _guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Tells in one call whether other tensors have these types, devices, shapes and strides."""
    guards: Any = TensorGuards
    check: Callable[..., bool] = guards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


def _same(items: Any, known: list[Any]) -> bool:
    return len(items) == len(known) and all(map(is_, items, known))


class Plan:
    def __init__(
        self, rule: type[Rule], optimizer: torch.optim.Optimizer, previous: "Plan | None"
    ) -> None:
        self.rule = rule
        groups = optimizer.param_groups
        self.params: list[Tensor] = list(chain.from_iterable(map(_params, groups)))
        self.group_sizes = list(map(len, map(_params, groups)))
        self.read_options = itemgetter(*options.option_names(rule))
        self.variants = [options.split(rule, group)[0] for group in groups]

        # A parameter that has had a gradient stays, so that sitting out a step is cheap.
        earlier = previous.dtypes_by_id if previous else {}
        self.grad_dtypes: dict[int, torch.dtype] = {}
        for index, param in enumerate(self.params):
            if param.grad is not None:
                self._refuse_sparse(param.grad)
                self.grad_dtypes[index] = param.grad.dtype
            elif earlier.get(id(param)) == param.dtype and optimizer.state.get(param):
                self.grad_dtypes[index] = param.dtype
        self.dtypes_by_id: dict[int, torch.dtype] = {
            id(self.params[index]): dtype for index, dtype in self.grad_dtypes.items()
        }
        self.batches = layout.arrange(
            rule, groups, self.variants, optimizer.state, self.grad_dtypes
        )
        self._watch(optimizer)
        self.settings: list[Any] | None = None
        self.present: list[bool] | None = None
        self.scaled = True

    def _watch(self, optimizer: torch.optim.Optimizer) -> None:
        members = [(batch, member) for batch in self.batches for member in batch.members]
        entries = [
            (member.state, name, batch.uses_addresses)
            for batch, member in members
            for name in batch.program.columns
            if name not in NOT_STATE
        ]
        self.weights = [member.param for _, member in members]
        self.states = list(optimizer.state.values())
        self.holders, self.names = [entry[0] for entry in entries], [entry[1] for entry in entries]
        addressed = [batch.uses_addresses for batch, _ in members] + [e[2] for e in entries]
        self.addressed = None if all(addressed) else addressed
        tensors = self._tensors()
        self.same_layout, self.addresses = _guard(tensors), self._addresses(tensors)
        self.indices = [[member.index for member in batch.members] for batch in self.batches]
        self.is_whole = self.indices == [list(range(len(self.params)))]

    def _tensors(self) -> list[Tensor]:
        return [*self.weights, *map(getitem, self.holders, self.names)]

    def _addresses(self, tensors: list[Tensor]) -> list[int]:
        return list(map(_address, compress(tensors, self.addressed) if self.addressed else tensors))

    def _refuse_sparse(self, grad: Tensor) -> None:
        if grad.layout != torch.strided:
            raise RuntimeError(
                f"{self.rule.__name__} does not support sparse gradients: "
                "use sparse=False, or torch.optim.SparseAdam for those parameters"
            )

    def refresh(self, optimizer: torch.optim.Optimizer) -> bool:
        """Take this step's hyperparameters and gradients; False if a new plan is needed."""
        groups = optimizer.param_groups
        lists = list(map(_params, groups))
        if list(map(len, lists)) != self.group_sizes:
            return False
        if not all(map(is_, chain.from_iterable(lists), self.params)):
            return False
        if not _same(optimizer.state.values(), self.states):
            return False
        try:
            tensors = self._tensors()
        except KeyError:
            return False
        if not self.same_layout(*tensors) or self._addresses(tensors) != self.addresses:
            return False
        settings = list(map(self.read_options, groups))
        if settings != self.settings and not self._take_options(groups, settings):
            return False
        return self._take_gradients()

    def _take_options(self, groups: list[dict[str, Any]], settings: list[Any]) -> bool:
        variants, numbers = zip(*(options.split(self.rule, group) for group in groups), strict=True)
        if list(variants) != self.variants:
            return False
        for batch in self.batches:
            batch.set_options(numbers)
        self.clips_norm = any(group["max_grad_norm"] is not None for group in groups)
        # Tensors and lists can change in place, so comparing them with themselves proves nothing.
        kinds = set(map(type, chain(*numbers, *settings)))
        self.settings = settings if kinds <= {float, int, bool, str, tuple, type(None)} else None
        return True

    def _take_gradients(self) -> bool:
        grads = list(map(_grad, self.params))
        present = list(map(is_not, grads, repeat(None)))
        familiar = present == self.present and self.same_grads(*compress(grads, present))
        if not familiar and not self._adopt(grads, present):
            return False
        for index, dense in self.staged_grads:
            grads[index] = dense.copy_(grads[index].detach())
        if self.is_whole:
            self.batches[0].set_gradients(grads)
        else:
            for batch, indices in zip(self.batches, self.indices, strict=True):
                batch.set_gradients([grads[index] for index in indices])
        return True

    def _adopt(self, grads: list[Any], present: list[bool]) -> bool:
        """Look closely at gradients that differ from the last step's in more than address."""
        self.present = None
        for index, grad in compress(enumerate(grads), present):
            self._refuse_sparse(grad)
            if grad.dtype != self.grad_dtypes.get(index):
                return False
            if grad.shape != self.params[index].shape:
                raise RuntimeError(
                    f"a gradient has shape {tuple(grad.shape)} "
                    f"but its parameter has {tuple(self.params[index].shape)}"
                )
        self.staged_grads: list[tuple[int, Tensor]] = []
        self.work: list[tuple[Batch, list[Any], list[Any]]] = []
        for batch in self.batches:
            active = [member for member in batch.members if present[member.index]]
            for member in active if batch.uses_addresses else ():
                grad, weight = grads[member.index], member.tensor("weight")
                if not layout.fits(grad, weight):
                    if "grad" not in member.spare:
                        member.spare["grad"] = torch.empty_like(weight, dtype=grad.dtype)
                    self.staged_grads.append((member.index, member.spare["grad"]))
            staged = [member for member in active if "weight" in member.spare]
            self.work.append((batch, staged, [m for m in active if "scratch" in m.spare]))
        self.updated = list(compress(self.params, present))
        self.same_grads, self.present = _guard(list(compress(grads, present))), present
        return True

    def run(
        self, groups: list[dict[str, Any]], grad_scale: Tensor | None, found_inf: Tensor | None
    ) -> None:
        scaled = grad_scale is not None or found_inf is not None
        if scaled or self.scaled:
            self._signal(GRAD_SCALE, 1.0 if grad_scale is None else grad_scale)
            self._signal(FOUND_INF, 0.0 if found_inf is None else found_inf)
            self.scaled = scaled
        if self.clips_norm and self.batches:
            first, *others = (batch.gradient_squares() for batch in self.batches)
            self._signal(GRAD_SQUARES, sum((part.to(first.device) for part in others), first))
        for batch, staged, matrices in self.work:
            for member in staged:
                member.spare["weight"].copy_(member.param.detach())
            batch.run(0)
            if len(batch.program.stages) > 1:
                for member in matrices:
                    orthogonalize_(member.spare["scratch"], groups[member.group])
                batch.run(1)
            for member in staged:
                member.param.detach().copy_(member.spare["weight"])
        torch.autograd.graph.increment_version(self.updated)

    def _signal(self, slot: int, value: Tensor | float) -> None:
        for batch in self.batches:
            batch.set_signal(slot, value)
