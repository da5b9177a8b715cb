"""The torch optimizer that runs a rule, and the class made from each rule."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import cache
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

from optim import capture
from optim.engine.plan import Plan
from optim.rules.base import Rule


class FusedOptimizer(Optimizer):
    rule: ClassVar[type[Rule]]
    _step_supports_amp_scaling = True
    _plan: Plan | None = None  # full of addresses, so never copied or pickled
    _captured: frozenset[Plan] = frozenset()  # kept, since graphs go on reading their tables

    def __init__(self, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        defaults = vars(self.rule(*args, **kwargs))
        self._validate(defaults)
        super().__init__(
            params,
            {field.name: defaults.get(field.name, field.default) for field in fields(self.rule)},
        )

    def _validate(self, group: dict[str, Any]) -> None:
        """Like torch, take any truthy value for a flag and any sequence for a pair."""
        for field in self.rule.keywords():
            value = group[field.name]
            if field.type is bool:
                group[field.name] = bool(value)
            elif isinstance(field.default, tuple) and isinstance(value, Iterable):
                group[field.name] = value if isinstance(value, list) else tuple(value)
        self.rule(**{field.name: group[field.name] for field in self.rule.keywords()}).validated()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            # torch lets one group of a Nesterov optimizer go without momentum.
            exempt = {"nesterov": False} if param_group.get("momentum") == 0 else {}
            self._validate(param_group | exempt)
            for param in param_group["params"]:
                self.rule.check_shape(tuple(param.shape))
        except ValueError:
            self.param_groups.pop()
            raise

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Update every parameter that has a gradient, and return what `closure` returns."""
        # torch's wrapper for hooks and profiling costs a fifth of a small step, so skip it if idle.
        watched = (
            self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _global_optimizer_pre_hooks
            or _global_optimizer_post_hooks
            or profiler._is_profiler_enabled
            or torch.compiler.is_compiling()
        )
        if not watched or type(self).step is not FusedOptimizer.step:  # torch wraps an override
            return self._step(closure)
        loss: float | None = self._watched_step(closure) if closure else self._watched_step()
        return loss

    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], float] | None = None) -> float | None:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if self._plan is None or not self._plan.refresh(self):
            if capture.underway():  # every replay would set the state up afresh
                raise RuntimeError(
                    "take one step() outside the CUDA graph first, on the parameters, "
                    "gradients and options that the graph will use"
                )
            self._plan = Plan(self.rule, self, self._plan)
            if not self._plan.refresh(self):
                raise RuntimeError("the parameters or their gradients changed during step()")
        if capture.underway():
            for bundle in self._plan.bundles:
                bundle.join_graph()
            self._captured |= {self._plan}
        scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        self._plan.run(self.param_groups, scale, found_inf)
        return loss

    _watched_step = torch.compiler.disable(Optimizer.profile_hook_step(_step))  # type: ignore[no-untyped-call]

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none or profiler._is_profiler_enabled:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, but state is copied, and keeps its precision beside 16-bit parameters."""
        saved: dict[str, Any] = {}

        def restore(_: Optimizer) -> None:
            keys = chain.from_iterable(group["params"] for group in saved["param_groups"])
            params = chain.from_iterable(group["params"] for group in self.param_groups)
            for key, param in zip(keys, params, strict=True):
                for name, value in saved["state"].get(key, {}).items():
                    if isinstance(value, Tensor):
                        self.state[param][name] = value.detach().to(param.device, copy=True)

        # These see what the user's hooks hand to torch, and finish before theirs look at it.
        with (
            self.register_load_state_dict_pre_hook(lambda _, final: saved.update(final)),
            self.register_load_state_dict_post_hook(restore, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._plan = None
        for group in self.param_groups:  # torch's checkpoints lack our keywords
            for field in fields(self.rule):
                if field.name not in group or not field.init:
                    group[field.name] = self.defaults[field.name]


@cache
def optimizer_class(rule: type[Rule], home: str = "optim") -> type[FusedOptimizer]:
    """The class whose keywords are the rule's fields. Pickle looks for it in `home`."""

    def initialise(self: FusedOptimizer, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        FusedOptimizer.__init__(self, params, *args, **kwargs)

    leading = list(inspect.signature(initialise).parameters.values())[:2]
    keywords = inspect.signature(rule).parameters.values()
    vars(initialise)["__signature__"] = inspect.Signature([*leading, *keywords])
    members = {"rule": rule, "__init__": initialise, "__doc__": rule.__doc__, "__module__": home}
    return type(rule.__name__, (FusedOptimizer,), members)
