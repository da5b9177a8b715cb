"""Converts a parameter's state to the width that its kernel expects, as after loading it."""

from typing import Any

import torch
from torch import Tensor

from optim.backends.bundle import Member
from optim.backends.groups import Groups, memory_order
from optim.engine import packing
from optim.engine.evaluation import Evaluator
from optim.engine.packing import GROUP, GROUPING, ROUNDINGS
from optim.engine.passes import load
from optim.engine.program import Program
from optim.rules.grains import EACH_COLUMN, shape_of
from optim.rules.values import as_number


def packed_in(state: dict[str, Any]) -> dict[str, str]:
    """Map each state that is held in 8 bits to its kind."""
    parts = (str(key).partition(":") for key in state)
    return {name: kind for name, _, kind in parts if kind in packing.CODES}


def unpack_misfits(member: Member, program: Program, weight: Tensor) -> None:
    """Widen the 8-bit state that this program cannot use as it is."""
    state, order = member.state, memory_order(weight)
    for name, kind in packed_in(state).items():
        keys = list(packing.buffers(name, kind))
        if state[keys[0]].shape != weight.shape:
            raise wrong_shape(name, state[keys[0]], weight)
        is_regrouped = state[GROUPING].tolist() != order
        if is_regrouped or program.packed.get(name) != kind or name in state:
            if name not in state:  # which someone has set
                state[name] = Evaluator(program, member)(packing.unpacked(name, kind))
            for key in keys:
                del state[key]
    state.pop(GROUPING, None)
    if program.packed:
        state[GROUPING] = torch.tensor(order, dtype=torch.uint8, device="cpu")
    if ROUNDINGS not in program.counters:
        state.pop(ROUNDINGS, None)


def pack(member: Member, program: Program, name: str, weight: Tensor) -> None:
    """Replace one wide state with its codes and scales, or make them for state that is zero."""
    state, kind = member.state, program.packed[name]
    dtypes = packing.buffers(name, kind)
    for key, dtype in dtypes.items():
        state[key] = torch.zeros_like(shaped_for(program, key, weight), dtype=getattr(torch, dtype))
    if name in state:
        evaluate, groups = Evaluator(program, member), Groups(weight, state)
        nearest = as_number(0.5, per_element=True)
        for key, value in packing.packed(name, kind, load(name), nearest).items():
            held = evaluate(value)
            state[key].copy_(groups.largest(held) if packing.is_scale(key) else held)
        del state[name]


def shaped_for(program: Program, name: str, weight: Tensor) -> Tensor:
    """Return a tensor with the shape and the strides that this buffer must have."""
    if packing.is_scale(name):
        return weight.new_empty(-(-weight.numel() // GROUP))
    if not (grain := program.grain_of(name)):
        return weight
    shape = shape_of(weight.shape, grain, program.stacks)
    if grain == EACH_COLUMN and not program.stacks and not weight.is_contiguous():
        return weight.new_empty_strided(shape, weight.stride())  # in the order of a row's elements
    return weight.new_empty(shape)


def wrong_shape(name: str, held: Tensor, like: Tensor) -> RuntimeError:
    return RuntimeError(
        f"the state {name} has shape {tuple(held.shape)} "
        f"but its parameter needs {tuple(like.shape)}"
    )
