"""Gives a plug-in's `step` what a textbook loop would: a closure, and `zero_grad` afterwards."""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optim.registry.habits import Habits
from optim.registry.signatures import step_caller

Evaluate = Callable[[], Tensor]
SAMPLED = 32  # weights of each tensor
KEPT = "kept_gradients"  # an attribute of the optimizer, so that checkpoints hold it


class Loop:
    """Stands between the plug-in and its masters or clipping, so it sees what the plug-in sees.

    Each step's first pass is taken before the optimizer is called, since SAM expects that. The
    closure's first call is free if no weight has moved since. The plain loop tells that from
    copies of the weights, and otherwise their version counters and a sample tell it.
    """

    def __init__(self, model: nn.Module, habits: Habits) -> None:
        self._habits = habits
        self._with_buffers = [module for module in model.modules() if module._buffers]
        self._addresses: list[int] = []
        self.loss: Evaluate | None = None  # of the first pass; set it before each step
        self.watch: Callable[[], AbstractContextManager[Any]] = nullcontext  # around each step
        self.is_replayed = False  # then it must not wait for the device
        self.was_called = self.moved_first = False
        self.needs_passes: Tensor | bool = False  # beyond the first of each step

    def attach(self, optimizer: Optimizer, params: list[Tensor]) -> None:
        """Take over the optimizer's `step`, whose one argument now computes the gradients anew."""
        self.params, self.optimizer = params, weakref.ref(optimizer)  # a cycle would hold memory
        self._call, self.takes_closure = step_caller(optimizer.step, self._habits.closure)
        own, kind, reference = vars(optimizer).get("step"), type(optimizer), self.optimizer

        def original(*args: Any, **kwargs: Any) -> Any:
            return own(*args, **kwargs) if own else kind.step(reference(), *args, **kwargs)  # type: ignore[arg-type]

        def step(*args: Any, **kwargs: Any) -> Any:
            # Without a loss, the optimizer is calling itself.
            return self._step(original, *args) if self.loss else original(*args, **kwargs)

        vars(optimizer)["step"] = step
        self._clear_gradients()

    def _step(self, original: Callable[..., Any], evaluate: Evaluate) -> None:
        assert self.loss
        loss, self.loss = self.loss, None
        self._add_kept_gradients()
        self._buffers: list[dict[str, Tensor | None]] = []
        momenta = [(m, m.momentum) for m in self._with_buffers if "momentum" in vars(m)]
        self._evaluate: Evaluate | None = evaluate
        self._first = FirstPass(self, loss, self._habits.plain) if self.takes_closure else None
        try:
            with self.watch():
                self._call(original, self._closure, loss)
        finally:
            self._first = self._evaluate = None
            for module, buffers in zip(self._with_buffers, self._buffers, strict=False):
                module._buffers.update(buffers)
            for module, momentum in momenta:  # WSAM zeroes it until its next call
                vars(module)["momentum"] = momentum
        self._clear_gradients()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _closure(self) -> Tensor:
        first, self._first, self.was_called = self._first, None, True
        if first and first.has_moved():
            self.moved_first = True
        elif first and first.regain_gradients():
            return first.loss()
        assert self._evaluate, "a closure serves only during its own step"
        self.needs_passes = True
        if not self._buffers:  # further passes update only copies, so that each batch counts once
            self._buffers = [dict(module._buffers) for module in self._with_buffers]
            for module, buffers in zip(self._with_buffers, self._buffers, strict=True):
                module._buffers.update({n: b.clone() for n, b in buffers.items() if b is not None})
        self._clear_gradients()
        with torch.enable_grad():
            loss = self._evaluate()
            self._add_kept_gradients()
        return loss

    def _clear_gradients(self) -> None:
        """Call the optimizer's own `zero_grad`, and set aside what stays, as passes replace it."""
        optimizer: Any = self.optimizer()
        if not self._habits.keeps_gradients:
            if getattr(optimizer.zero_grad, "__func__", None) is Optimizer.zero_grad:
                return
            optimizer.zero_grad()
        kept = {n: p.grad.detach() for n, p in enumerate(self.params) if p.grad is not None}
        if kept:
            vars(optimizer)[KEPT] = kept

    def _add_kept_gradients(self) -> None:
        for number, kept in vars(self.optimizer()).pop(KEPT, {}).items():
            param = self.params[number]
            param.grad = kept if param.grad is None else kept.add_(param.grad)

    def marks(self) -> list[object]:
        """Return what changes when a weight is written or replaced.

        A write through `.data` changes no counter, so on a CPU the sample's bytes are included.
        """
        marks: list[object] = [param._version for param in self.params]
        marks.append(self._follow_weights())
        return marks if self.is_replayed else marks + [each.tobytes() for each in self._arrays]

    def sample(self) -> Tensor:
        """Copy the bytes of some evenly spread weights of each tensor."""
        self._follow_weights()
        return torch.cat(self._views).view(torch.uint8)

    @property
    def samples_on_device(self) -> bool:
        return self.is_replayed or not self._arrays

    def _follow_weights(self) -> list[int]:
        """Return the weights' addresses, and keep the sample's views on them."""
        if (addresses := [param.data_ptr() for param in self.params]) != self._addresses:
            self._addresses, self._views = addresses, []
            for param in self.params:
                stride = param.numel() // SAMPLED | 1  # odd, or it might stay in one column
                self._views.append(param.detach().as_strided([param.numel() // stride], [stride]))
            on_cpu = all(view.is_cpu and view.dtype == torch.float32 for view in self._views)
            self._arrays = [view.numpy() for view in self._views] if on_cpu else []  # for speed
        return addresses


class FirstPass:
    """The weights and gradients with which a step began."""

    def __init__(self, loop: Loop, loss: Evaluate, copies: bool) -> None:
        self.loss, self._loop, self._marks = loss, loop, loop.marks()
        self._weights = [param.detach().clone() for param in loop.params] if copies else None
        self._sample = loop.sample() if loop.samples_on_device else None
        grads = [(param, grad) for param in loop.params if (grad := param.grad) is not None]
        grads = [(param, grad.clone()) for param, grad in grads] if copies else grads
        self._grads = [(param, grad, grad._version) for param, grad in grads]

    def has_moved(self) -> bool:
        loop = self._loop
        if loop.marks() != self._marks:
            return True
        if self._weights:
            return not all(map(identical, loop.params, self._weights))
        if self._sample is None:
            return False
        differs = (loop.sample() != self._sample).any()
        if loop.is_replayed:  # the epoch's end reads this, and has the job run eagerly
            loop.needs_passes = differs | loop.needs_passes
        return not loop.is_replayed and bool(differs)

    def regain_gradients(self) -> bool:
        """Put back the gradients if the optimizer cleared them all. False means they are lost.

        Other edits stay: a subclass may change them, and then pass the closure to its base class.
        """
        for param, grad, version in self._grads:
            is_untouched = param.grad is grad and grad._version == version
            if is_untouched or (param.grad is not None and param.grad.to_dense().any()):
                return True
        for param, grad, _ in self._grads:
            param.grad = grad
        return all(grad._version == version for _, grad, version in self._grads)


def identical(a: Tensor, b: Tensor) -> bool:
    return bool(((a == b) | (a.isnan() & b.isnan())).all())
