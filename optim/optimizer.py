"""Defines the torch optimizer that runs a rule."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import fields
from itertools import chain
from typing import Any, ClassVar, overload

import torch
from torch import Tensor
from torch.autograd import profiler
from torch.optim.optimizer import (
    Optimizer,
    ParamsT,
    _global_optimizer_post_hooks,
    _global_optimizer_pre_hooks,
)

from optim import capture, sharding
from optim.engine import checkpoints, layout, options
from optim.engine.plan import Plan
from optim.rules.base import TORCH_SWITCHES, Rule, kind_of


class FusedOptimizer(Optimizer):
    rule: ClassVar[type[Rule]]
    # Keywords that torch's class lacks. They stay out of the groups until they are set, because
    # torch's distributed checkpoints load only if they have every key of the optimizer's groups.
    optional_keywords: ClassVar[frozenset[str]]
    _plan: Plan | None = None  # it holds memory addresses, so it is never copied or pickled
    _captured: frozenset[Plan] = frozenset()  # kept, since graphs go on reading their tables

    def __init__(self, params: ParamsT, **kwargs: Any) -> None:
        given = vars(self.rule(**kwargs))
        self._validate(given)
        defaults = {}
        for field in fields(self.rule):
            value = given.get(field.name, field.default)
            is_set = isinstance(value, Tensor) or value != field.default
            # A width that was asked for is noted, so that no checkpoint changes it.
            is_set |= field.name == "state_bits" and field.name in kwargs
            if is_set or field.name not in self.optional_keywords:
                defaults[field.name] = value
        Optimizer.__init__(self, params, defaults)  # skip torch's class of the same name
        self._step_supports_amp_scaling = bool(defaults.get("fused"))
        self._add_up = sharding.sum_over_partitions()

    @property
    def state(self) -> defaultdict[Tensor, Any]:
        if self._plan:
            self._plan.watch.state_was_reached()
        state: defaultdict[Tensor, Any] = vars(self)["state"]
        return state

    @state.setter
    def state(self, state: defaultdict[Tensor, Any]) -> None:
        vars(self).update(state=state, _plan=None)

    def _validate(self, group: dict[str, Any]) -> None:
        """Check a group's values. As in torch, anything is a flag and any sequence a pair."""
        given = [field for field in self.rule.keywords() if field.name in group]
        for field in given:
            value = group[field.name]
            if kind_of(field) == "flag" and field.default is not None:
                group[field.name] = bool(value)
            elif kind_of(field) == "numbers" and isinstance(value, Iterable):
                group[field.name] = value if isinstance(value, list) else tuple(value)
        self.rule(**{field.name: group[field.name] for field in given}).validated()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            # torch lets one group of a Nesterov optimizer go without momentum.
            exempt = {"nesterov": False} if param_group.get("momentum") == 0 else {}
            self._validate(param_group | exempt)
            for param in param_group["params"]:
                self.rule.check_shape(tuple(param.shape))
        except Exception:
            self.param_groups.pop()
            raise

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Update every parameter that has a gradient, and return what `closure` returns."""
        # torch's wrapper for hooks and profiling costs a fifth of a small step, so skip it if idle.
        is_compiling = torch.compiler.is_compiling()
        watched = (
            self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _global_optimizer_pre_hooks
            or _global_optimizer_post_hooks
            or profiler._is_profiler_enabled
            or is_compiling
        )
        if not watched or type(self).step is not FusedOptimizer.step:  # torch wraps an override
            return self._uncompiled_step(closure) if is_compiling else self._step(closure)
        loss: float | None = self._watched_step(closure) if closure else self._watched_step()
        return loss

    step.hooked = True  # type: ignore[attr-defined]

    def _check_ready(self) -> None:
        """Refuse a step that would be wrong in this mode."""

    def _step(self, closure: Callable[[], float] | None = None) -> float | None:
        self._check_ready()
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        is_capturing = capture.underway()
        if self._plan is None or not self._plan.refresh(self):
            if is_capturing:  # every replay would set the state up afresh
                raise RuntimeError(
                    "take one step() outside the CUDA graph first, on the parameters, "
                    "gradients and options that the graph will use"
                )
            self._plan = Plan(self.rule, self, self._plan)
            if not self._plan.refresh(self):
                raise RuntimeError("the parameters or their gradients changed during step()")
        if is_capturing:
            if self._plan.reads_device:
                raise RuntimeError(
                    f"{self.rule.__name__} cannot be captured, since its step waits for the "
                    "device: call step() outside the CUDA graph"
                )
            for bundle in self._plan.bundles:
                bundle.join_graph()
            self._captured |= {self._plan}
        scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        self._plan.run(self.param_groups, scale, found_inf)
        return loss

    _uncompiled_step: Callable[..., float | None] = torch.compiler.disable(_step)  # type: ignore[no-untyped-call]
    _watched_step = torch.compiler.disable(Optimizer.profile_hook_step(_step))  # type: ignore[no-untyped-call]

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none or profiler._is_profiler_enabled:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None

    def share_memory(self) -> None:
        """Make the state now and move it to shared memory, as torch's Adagrad does for Hogwild."""
        groups = self.param_groups
        params = chain.from_iterable(group["params"] for group in groups)
        dtypes = {index: param.dtype for index, param in enumerate(params) if param.requires_grad}
        variants = [options.split(self.rule, group)[0] for group in groups]
        for bundle in layout.arrange(self.rule, groups, variants, self.state, dtypes):
            for name in set(bundle.program.state_names) - set(bundle.program.counters):
                for member in bundle.members:
                    member.state[name].share_memory_()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load state as torch does, but copy it, and keep its precision for 16-bit weights.

        A checkpoint in another layout is converted, or refused before anything changes.
        """
        saved: dict[str, Any] = {}

        def convert(_: Optimizer, given: dict[str, Any]) -> dict[str, Any]:
            is_subclass = "rule" not in vars(type(self))
            saved.update(checkpoints.converted(self.rule, self, given, is_subclass))
            return saved

        def restore(_: Optimizer) -> None:
            keys = chain.from_iterable(group["params"] for group in saved["param_groups"])
            params = chain.from_iterable(group["params"] for group in self.param_groups)
            for key, param in zip(keys, params, strict=True):
                for name, value in saved["state"].get(key, {}).items():
                    if isinstance(value, Tensor):
                        self.state[param][name] = value.detach().to(param.device, copy=True)

        # Our pre-hook runs after the user's, and our post-hook before theirs, so that theirs see
        # the same state as with torch.
        with (
            self.register_load_state_dict_pre_hook(convert),
            self.register_load_state_dict_post_hook(restore, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Optimizer.__setstate__(self, state)
        self._plan = None
        vars(self).setdefault("_step_supports_amp_scaling", bool(self.defaults.get("fused")))
        for field in fields(self.rule):  # torch's checkpoints and our older ones lack keywords
            if field.name not in self.optional_keywords:
                self.defaults.setdefault(field.name, field.default)
            if field.name in self.defaults and field.name not in TORCH_SWITCHES:
                for group in self.param_groups:
                    if field.name not in group or not field.init:
                        group[field.name] = self.defaults[field.name]
