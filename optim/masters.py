"""Lets any torch optimizer train 16-bit weights, by stepping on float32 copies of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optim.clipping import clip_before_each_step, clip_gradients

HALF_TYPES = (torch.bfloat16, torch.float16)


class Part(NamedTuple):
    params: list[Tensor]
    make: Callable[[list[Tensor]], Optimizer]
    flatten: bool = False  # show filters to the optimizer as matrices


def with_masters(
    params: list[Tensor],
    make: Callable[[list[Tensor]], Optimizer],
    max_grad_norm: float | None = None,
    new_gradients: bool = False,
) -> Optimizer:
    """Make an optimizer, with float32 masters if any parameter has 16 bits, and any clipping."""
    if any(param.dtype in HALF_TYPES for param in params):
        return MasterWeights([Part(params, make)], max_grad_norm, new_gradients)
    optimizer = make(params)
    if max_grad_norm is not None:
        clip_before_each_step(optimizer, max_grad_norm)
    return optimizer


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name != "params"}


class MasterWeights(Optimizer):
    """Wraps optimizers that step on float32 copies of the weights, called masters.

    Schedulers and GradScaler see the model's own parameters.
    """

    _step_supports_amp_scaling = True

    def __init__(
        self, parts: Sequence[Part], max_grad_norm: float | None = None, new_gradients: bool = False
    ) -> None:
        """Pass `new_gradients` if an optimizer may keep its gradients, so that none is reused."""
        self.max_grad_norm, self._new_gradients = max_grad_norm, new_gradients
        self.masters: dict[Tensor, Tensor] = {}
        self.inner = [
            part.make([self._stand_in(param, part.flatten) for param in part.params])
            for part in parts
        ]
        # Each master, and a buffer for its gradient, in the shape of the parameter.
        self._views = [master.detach().view(p.shape) for p, master in self.masters.items()]
        self._allocate_gradients()
        self._versions = [param._version for param in self.masters]
        self._originals = {master: param for param, master in self.masters.items()}
        groups = [
            _settings(group) | {"params": [self._originals.get(p, p) for p in group["params"]]}
            for group in self._inner_groups()
        ]
        for group in groups:  # torch wants names in all groups or in none
            group.pop("param_names", None)
        super().__init__(groups, dict(getattr(self.inner[0], "defaults", {})))
        for ours, theirs in zip(self.param_groups, self._inner_groups(), strict=True):
            for name in ours.keys() - theirs.keys():  # the first one's defaults are not the others'
                del ours[name]
        self.read_back()

    def _stand_in(self, param: Tensor, flatten: bool) -> Tensor:
        flatten = flatten and param.ndim > 2
        if param.dtype not in HALF_TYPES and not flatten:
            return param
        copy = param.detach().to(torch.promote_types(param.dtype, torch.float32), copy=True)
        copy = copy.contiguous().flatten(1) if flatten else copy
        self.masters[param] = nn.Parameter(copy, param.requires_grad)
        return self.masters[param]

    def _allocate_gradients(self) -> None:
        self._grads = [torch.empty_like(master) for master in self.masters.values()]
        self._grad_views = [g.view(p.shape) for p, g in zip(self.masters, self._grads, strict=True)]

    def _inner_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.inner for group in optimizer.param_groups]

    def _hand_over(self) -> None:
        """Pass on new hyperparameters, and weights that were loaded into the model."""
        for ours, theirs in zip(self.param_groups, self._inner_groups(), strict=True):
            theirs.update(_settings(ours))
        for param, view, version in zip(self.masters, self._views, self._versions, strict=True):
            if param._version != version:
                view.copy_(torch.where(view.to(param.dtype) == param, view, param.detach()))

    def read_back(self) -> None:
        """Show the optimizers' present hyperparameters and state as our own."""
        self._read_settings()
        self.state.clear()
        for optimizer in self.inner:
            self.state.update({self._originals.get(p, p): s for p, s in optimizer.state.items()})

    def _read_settings(self) -> None:
        for ours, theirs in zip(self.param_groups, self._inner_groups(), strict=True):
            ours.update(_settings(theirs))

    def _finish(self) -> None:
        self._write_weights()
        if len(self.state) == sum(len(optimizer.state) for optimizer in self.inner):
            self._read_settings()
        else:
            self.read_back()

    def _follow_masters(self) -> None:
        """Find the masters again if an optimizer replaced their `data`, as many SAMs do."""
        for index, (param, master) in enumerate(self.masters.items()):
            if master.data_ptr() != self._views[index].data_ptr():
                master.data = master.data.contiguous()
                self._views[index] = master.detach().view(param.shape)

    def _write_weights(self) -> None:
        self._follow_masters()
        if self.masters:
            torch._foreach_copy_(list(self.masters), self._views)
        self._versions = [param._version for param in self.masters]

    def _read_gradients(self) -> None:
        if self._new_gradients:
            self._allocate_gradients()
        targets, sources = [], []
        for (param, master), grad, view in zip(
            self.masters.items(), self._grads, self._grad_views, strict=True
        ):
            master.grad = None if param.grad is None else grad
            if param.grad is not None:
                targets.append(view)
                sources.append(param.grad)
        if targets:
            torch._foreach_copy_(targets, sources)
        if (scale := getattr(self, "grad_scale", None)) is not None:
            params = (param for group in self._inner_groups() for param in group["params"])
            if grads := [param.grad for param in params if param.grad is not None]:
                torch._foreach_div_(grads, float(scale))
        if self.max_grad_norm is not None:  # clip the float32 copies, to avoid rounding
            clip_gradients(self._inner_groups(), self.max_grad_norm)

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Step on the masters, and copy them into the model.

        The first inner optimizer calls `closure` itself, and each call sees the masters as they are
        at that moment.
        """
        if getattr(self, "found_inf", None):
            return None
        self._hand_over()
        loss = None
        self._read_gradients()
        if closure:
            loss = self.inner[0].step(partial(self._evaluate, closure))
        for optimizer in self.inner[bool(closure) :]:
            optimizer.step()
        self._finish()
        return loss

    @torch.no_grad()
    def _evaluate(self, closure: Callable[[], float]) -> float:
        self._write_weights()
        with torch.enable_grad():
            loss = closure()
        self._read_gradients()
        return loss

    def train(self) -> None:
        self._switch("train")

    def eval(self) -> None:
        self._switch("eval")

    @torch.no_grad()
    def _switch(self, mode: str) -> None:
        """Pass on `train` or `eval`, for which Schedule-Free optimizers keep different weights."""
        self._hand_over()
        for optimizer in self.inner:
            if hasattr(optimizer, mode):
                getattr(optimizer, mode)()
        self._finish()

    def state_dict(self) -> dict[str, Any]:
        self._hand_over()
        return {"inner": [part.state_dict() for part in self.inner], "masters": list(self._views)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for optimizer, saved in zip(self.inner, state_dict["inner"], strict=True):
            optimizer.load_state_dict(saved)
        for view, saved in zip(self._views, state_dict["masters"], strict=True):
            view.copy_(saved)
        self._versions = [-1] * len(self.masters)  # the model may be loaded before or after this
        self.read_back()

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("copy or save this optimizer through state_dict()")
