"""Sorts parameters into bundles, and gives each the state and layout that its kernel expects."""

from collections import defaultdict
from collections.abc import Mapping, MutableMapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from optim import backends, sharding
from optim.backends.bundle import Bundle, Member
from optim.backends.groups import memory_order
from optim.engine import widths
from optim.engine.options import Variant, with_option
from optim.engine.program import Program
from optim.engine.tracing import trace
from optim.rules import is_built_in
from optim.rules.base import Rule

DTYPE_NAMES = {
    torch.float64: "float64",
    torch.float32: "float32",
    torch.bfloat16: "bfloat16",
    torch.float16: "float16",
}

_traced_once = cache(trace)


def arrange(
    rule: type[Rule],
    groups: Sequence[Mapping[str, Any]],
    variants: Sequence[Variant],
    state: MutableMapping[Tensor, dict[str, Any]],
    grad_dtypes: Mapping[int, torch.dtype],
) -> list[Bundle]:
    """Bundle the parameters whose positions are in `grad_dtypes`, in the order to run them."""
    listed = [(at, param) for at, group in enumerate(groups) for param in group["params"]]
    for index, grad_dtype in grad_dtypes.items():
        _check(rule, listed[index][1], grad_dtype)
    shared = _sharing_memory({index: listed[index][1] for index in grad_dtypes})

    # A user's rule may read anything that changes between two optimizers, so it is traced anew.
    program_for = partial(_traced_once if is_built_in(rule) else cache(trace), rule)
    sorted_members = defaultdict(list)
    held = (state.get(param, {}) for _, param in listed if rule.model_counters)
    common = {name: each[name] for each in held for name in rule.model_counters if name in each}
    for index, grad_dtype in sorted(grad_dtypes.items()):
        group, param = listed[index]
        variant = variants[group]
        if groups[group].get("state_bits") == 8 and sharding.is_piece(param):
            variant = with_option(rule, variant, "state_bits", 16)  # scales cannot be resharded
        traced = partial(program_for, variant, DTYPE_NAMES[param.dtype], DTYPE_NAMES[grad_dtype])
        program = traced(param.ndim >= 2)
        if sharding.is_flat_shard(param):
            _check_element_wise(rule, {traced(True), traced(False)}, groups[group])
        backend = backends.choose(param)
        member = Member(index, group, param, state[param])
        for name in common.keys() & set(program.counters) - member.state.keys():
            member.state[name] = float(common[name])
        _prepare_state(member, program, backend, rule, groups[group])
        # Tensors that may share memory go one after another, as in torch's loop.
        turn = index if index in shared or not backend.uses_addresses else None
        sorted_members[backend, program, param.device, turn].append(member)
    return [backend(program, members) for (backend, program, *_), members in sorted_members.items()]


def fits(grad: Tensor, weight: Tensor) -> bool:
    """Tell whether a kernel can pair a gradient's elements with a weight's by place in memory."""
    plain = type(grad) in (Tensor, nn.Parameter) and not grad.is_neg() and not grad._is_zerotensor()
    return plain and grad.device == weight.device and _same_order(grad, weight)


def _same_order(a: Tensor, b: Tensor) -> bool:
    if a.stride() == b.stride():
        return True
    return all(n <= 1 or x == y for n, x, y in zip(a.shape, a.stride(), b.stride(), strict=True))


def _is_dense(tensor: Tensor) -> bool:
    if tensor.is_contiguous():
        return True
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.permute(order).is_contiguous()


def _has_whole_rows(weight: Tensor, stacks: bool) -> bool:
    """Tell whether a dense tensor's rows lie one after another in memory."""
    return weight.is_contiguous() or (not stacks and memory_order(weight)[0] == 0)


def _span(tensor: Tensor) -> int:
    """Count the bytes from a tensor's first element to the end of its last."""
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


def _is_freed(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and tensor.untyped_storage().nbytes() < _span(tensor)


def _check(rule: type[Rule], param: Tensor, grad_dtype: torch.dtype) -> None:
    if param.layout != torch.strided:
        raise RuntimeError(f"{rule.__name__} does not support sparse parameters")
    if param.is_complex():
        raise RuntimeError(
            f"{rule.__name__} does not support complex parameters: "
            "keep them as torch.view_as_real() of themselves"
        )
    for dtype in (param.dtype, grad_dtype):
        if dtype not in DTYPE_NAMES:
            raise RuntimeError(
                f"{rule.__name__} does not support {dtype}: "
                f"parameters and gradients must be {', '.join(DTYPE_NAMES.values())}"
            )
    rule.check_shape(tuple(param.shape))
    if backends.choose(param).uses_addresses:
        if _is_freed(param):
            raise RuntimeError("a parameter's memory has been freed")
        if any(
            n > 1 and stride == 0 for n, stride in zip(param.shape, param.stride(), strict=True)
        ):
            raise RuntimeError("a parameter's elements share memory: clone() it after expand()")


def _check_element_wise(rule: type[Rule], programs: set[Program], group: Mapping[str, Any]) -> None:
    """Refuse a step that is not one pass, and the same pass for matrices and vectors."""
    passes = sum(not stage.only_logs for program in programs for stage in program.stages)
    if passes > 1 or group.get("max_grad_norm") is not None:
        raise RuntimeError(
            f"{rule.__name__} with these options needs whole tensors, which the first FSDP hides: "
            "use fully_shard(), or the model's clip_grad_norm_() in place of max_grad_norm"
        )


def _sharing_memory(params: Mapping[int, Tensor]) -> set[int]:
    """Find the positions of the parameters whose memory may overlap another's."""
    spans = sorted(
        (str(param.device), param.data_ptr(), _span(param), index)
        for index, param in params.items()
        if backends.choose(param).uses_addresses
    )
    shared, reach = set(), ("", 0, 0)  # the device, end and owner of the span that ends last
    for device, start, length, index in spans:
        if device == reach[0] and start < reach[1]:
            shared |= {index, reach[2]}
        reach = max(reach, (device, start + max(length, 1), index))
    return shared


def _prepare_state(
    member: Member,
    program: Program,
    backend: type[Bundle],
    rule: type[Rule],
    group: Mapping[str, Any],
) -> None:
    """Create a parameter's missing state, and convert the rest to what its kernel expects."""
    weight, state = member.param.detach(), member.state
    if backend.uses_addresses and (weight.is_neg() or not _is_dense(weight)):
        weight = member.spare["weight"] = weight.clone()
    if backend.uses_addresses and program.grains and not _has_whole_rows(weight, program.stacks):
        weight = member.spare["weight"] = weight.contiguous()
    for name in program.scratch:
        like = widths.shaped_for(program, name, weight)
        member.spare[name] = torch.zeros_like(like, dtype=getattr(torch, program.buffers[name]))
    if "master" not in program.buffers:
        state.pop("master", None)

    def prepare(name: str, dtype_name: str) -> None:
        old, dtype = state.get(name), getattr(torch, dtype_name)
        like = widths.shaped_for(program, name, weight)
        if old is None and name in ("master", *rule.weight_copies):
            old = weight.to(dtype, copy=True)
        if old is None:
            start = rule.start(name, group, state)
            state[name] = torch.empty_like(like, dtype=dtype)
            state[name].copy_(torch.tensor(start, dtype=torch.float64, device="cpu"))
        elif old.shape != like.shape:
            raise widths.wrong_shape(name, old, like)
        elif backend.uses_addresses and _is_freed(old):
            raise RuntimeError(f"the memory of the state {name} has been freed")
        elif old.dtype != dtype or not fits(old, like):
            state[name] = torch.empty_like(like, dtype=dtype).copy_(old.detach())
        else:
            state[name] = old

    home = weight.device if backend.uses_addresses else torch.device("cpu")
    dtype = getattr(torch, program.counter_dtype)
    for name in program.counters:
        count = state.get(name, rule.start(name, group, state))
        count = torch.as_tensor(count, dtype=dtype, device=home)
        state[name] = count.reshape(()) if count.ndim else count

    widths.unpack_misfits(member, program, weight)
    for name in [name for name in program.packed if name not in widths.packed_in(state)]:
        if state.get(name) is None and not rule.start(name, group, state):
            state.pop(name, None)
        else:
            prepare(name, program.dtype)
        widths.pack(member, program, name, weight)
    for name in (name for name in program.state_names if name in program.buffers):
        prepare(name, program.buffers[name])
