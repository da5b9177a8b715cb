"""Saves and restores a learner's state, in a form that `torch.load(weights_only=True)` reads."""

import io
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from optim.masters import MasterWeights
from workers.training.errors import TrainingError
from workers.training.state.holdings import attributes, held_by, is_wrapper, unwrapped
from workers.training.state.packing import OpaqueArray, Unpackable, can_pack, pack, unpack


class Checkpoints:
    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        scaler: GradScaler,
        device: torch.device,
        is_plugin: bool,
    ) -> None:
        self._model, self._optimizer, self._scaler, self._device = model, optimizer, scaler, device
        self._plugin = PluginState(optimizer, model, device) if is_plugin else None

    def save(self) -> dict[str, Any]:
        state: dict[str, Any] = {"scaler": self._scaler.state_dict()}
        weights = self._model.state_dict()
        try:
            if all(type(value) is Tensor for value in weights.values()):
                state["model"] = weights
            else:  # a module's `get_extra_state` may give anything
                state["packed model"] = pack(weights)
            if self._plugin:
                state["plugin"] = self._plugin.state_dict()
            else:
                state["optimizer"] = self._optimizer.state_dict()
        except Unpackable as error:
            raise TrainingError(
                f"A plug-in's state has an object of class {error}, which a checkpoint cannot "
                "hold. Have its state_dict() give tensors, arrays, numbers and plain containers."
            ) from error
        return state

    def load(self, state: dict[str, Any]) -> None:
        weights = (
            state["model"] if "model" in state else unpack(state["packed model"], self._device)
        )
        self._model.load_state_dict(weights)
        if self._plugin and "plugin" in state:
            self._plugin.load_state_dict(state["plugin"])
        else:
            self._optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])


class PluginState:
    """Saves and restores all of a plug-in optimizer's state.

    Its own `state_dict` is not enough. That leaves out attributes, and often an inner optimizer,
    and torch's `load_state_dict` casts every tensor to its parameter's type. So each object's
    attributes are saved as well, and restored after the optimizer has loaded its own state.
    """

    def __init__(self, optimizer: Optimizer, model: nn.Module, device: torch.device) -> None:
        """Note the objects that the optimizer's constructor made. Call it before the first step.

        A resumed job's constructor makes them again. So they are saved by number and filled in
        place, and a checkpoint never has to create one.
        """
        self._optimizer, self._device = optimizer, device
        masters = optimizer.masters.values() if isinstance(optimizer, MasterWeights) else ()
        self._params = [*model.parameters(), *masters]
        self._given = [*self._params, *model.modules(), *model.buffers(), torch.default_generator]
        made = filter(_is_made_again, held_by(unwrapped(optimizer), self._given))
        self._made = [_reference(value) for value in made]

    def state_dict(self) -> dict[str, Any]:
        """Return the state, or raise `Unpackable` if a checkpoint cannot hold a part of it."""
        own, made = self._optimizer.state_dict(), [reference() for reference in self._made]
        known = self._known(made)
        held = [self._storable(owner, known) for owner in (*self._params, *made)]
        if wrapper := next((type(value) for value in made if is_wrapper(value)), None):
            raise Unpackable(wrapper.__qualname__)
        values = [value.detach() if isinstance(value, Tensor) else None for value in made]
        return {"own": pack(own, known), "held": pack(held, known), "values": values}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        made = [reference() for reference in self._made]
        known = self._known(made)
        for tensor, value in zip(made, state["values"], strict=True):
            if value is None:
                continue
            if tensor.is_contiguous() and (tensor.shape, tensor.dtype) == (
                value.shape,
                value.dtype,
            ):
                tensor.detach().copy_(value)  # others may be views of it
            else:
                tensor.data = value.to(tensor.device)
        self._optimizer.load_state_dict(unpack(state["own"], self._device, known, OpaqueArray))
        held = unpack(state["held"], self._device, known)
        for owner, named in zip((*self._params, *made), held, strict=True):
            if named:
                vars(owner).update(named)
        if isinstance(self._optimizer, MasterWeights):
            self._optimizer.read_back()

    def _known(self, made: list[object]) -> list[object]:
        """List what a resumed job has its own of, including the ids that may key a state."""
        addresses = [number for param in self._params for number in (id(param), param.data_ptr())]
        return [*self._given, *made, *addresses]

    def _storable(self, owner: object, known: list[object]) -> dict[str, Any]:
        """Return an object's attributes, except functions and what its own `state_dict` saves."""
        saves_itself = getattr(type(owner), "state_dict", None) not in (None, Optimizer.state_dict)
        storable = {}
        for name, value in attributes(owner).items():
            unpackable = [part for part in held_by([value], known) if not can_pack(part)]
            if not unpackable:
                storable[name] = value
            elif not (saves_itself or (unpackable[0] is value and callable(value))):
                raise Unpackable(type(unpackable[0]).__qualname__)
        return storable


def _is_made_again(value: object) -> bool:
    if isinstance(value, FunctionType) and str(value.__module__).startswith("workers.training."):
        return False  # the loop's own `step` must not shift the numbers in stored checkpoints
    has_position = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
    return isinstance(value, Tensor) or not (can_pack(value) or has_position)


def _reference(value: object) -> Callable[[], Any]:
    """Refer to a value, weakly if it is a tensor, so that the optimizer can free it."""
    return weakref.ref(value) if isinstance(value, Tensor) else lambda: value
