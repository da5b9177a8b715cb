"""Tells whether an optimizer keeps state in `.grad`, as ScionLight keeps its momentum."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from workers.training.learning.loop import Loop
from workers.training.state.holdings import held_by, is_plain


class Leftovers(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Looks for a gradient that a step writes after it has moved weights, and never reads again.

    Many optimizers use gradients as scratch space, but they read what they write there.
    """

    def __init__(self, loop: Loop) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._loop = loop
        self.were_edited = self.are_meant_to_stay = False

    @contextmanager
    def noting_edits(self) -> Iterator[None]:
        before = [(p, p.grad.detach().clone()) for p in self._loop.params if is_plain(p.grad)]
        yield
        self._edited = [
            param.grad
            for param, grad in before
            if is_plain(param.grad) and param.grad.any()
            if param.grad.shape == grad.shape and not param.grad.allclose(grad, 1e-4, 1e-7)
        ]
        self.were_edited |= bool(self._edited) and not self._loop.needs_passes

    @contextmanager
    def noting_uses(self) -> Iterator[None]:
        self._unread: set[int] = set()
        self._weights, self._has_moved = self._loop.sample(), False
        with self.noting_edits(), self:
            yield
        held = _addresses(list(held_by([self._loop.optimizer()], self._loop.params)))
        self.are_meant_to_stay = bool(_addresses(self._edited) & self._unread - held)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.is_view:
            return func(*args, **kwargs or {})
        self._has_moved = self._has_moved or not torch.equal(self._loop.sample(), self._weights)
        result = func(*args, **kwargs or {})
        self._unread -= _addresses((args, kwargs))
        if self._has_moved:  # before that, a kernel that we cannot see may still read it
            self._unread |= _addresses(args[:1] if result is None else result)
        return result


def _addresses(values: Any) -> set[int]:
    tensors: Iterator[Tensor] = filter(is_plain, tree_leaves(values))
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}
