"""Defines a recipe: a named optimizer that a job can ask for, with its checked hyperparameters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from optim.engine.tracing import trace_at
from optim.rules.base import Rule
from optim.rules.checks import HyperparameterError, refusal


def as_keywords(resolved: Mapping[str, Any]) -> dict[str, Any]:
    """Turn JSON's lists into the tuples that constructors expect."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in resolved.items()}


def job_defaults(rule: type[Rule], preset: Mapping[str, Any]) -> dict[str, Any]:
    """Return a rule's defaults for jobs, without `use_muon`, which `build` sets for each group."""
    return {name: v for name, v in rule(**preset).validated().items() if name != "use_muon"}


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    name: str
    description: str
    defaults: dict[str, Any]
    ranges: dict[str, tuple[float, float]]  # searched log-uniformly by studies
    implementations: tuple[str, ...]
    plugin: type | None = None  # the optimizer class or the rule that was registered
    optional_keywords: tuple[str, ...] = ()  # accepted beyond `defaults`, and resolved only if set
    revision: int = 1
    schedule_free: bool = False  # it has `train()` and `eval()`, and wants no decay of its rate
    # What a thorough study searches beside `ranges`; `betas.0` names an item of a list.
    thorough: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def capturable(self) -> bool:
        """Tell whether a CUDA graph can replay the step of its `fused` implementation."""
        return False

    def follows_group_rates(self, resolved: Mapping[str, Any]) -> bool:
        """Tell whether `lr_multipliers` work, which they do not if it has one rate for all."""
        return True

    def resolve(self, hyperparameters: Mapping[str, Any], implementation: str) -> dict[str, Any]:
        """Return every hyperparameter in canonical form, or raise `HyperparameterError`."""
        if implementation not in self.implementations:
            expected = f"one of {', '.join(self.implementations)} for {self.name}"
            raise refusal("implementation", expected, implementation)
        if not isinstance(hyperparameters, Mapping):
            raise refusal("hyperparameters", "an object of names and values", hyperparameters)
        known = (*self.defaults, *self.optional_keywords)
        for name in hyperparameters:
            if name not in known:
                raise HyperparameterError(
                    name,
                    f"{self.name} has no hyperparameter {str(name)[:80]!r}; "
                    f"choose from {', '.join(known)}",
                )
        return self._check({**self.defaults, **hyperparameters}, implementation)

    @abstractmethod
    def _check(self, values: dict[str, Any], implementation: str) -> dict[str, Any]: ...

    @abstractmethod
    def added_clipping(self, resolved: Mapping[str, Any], implementation: str) -> float | None:
        """Return the `max_grad_norm` that is asked for, if the optimizer does not apply it."""


@dataclass(frozen=True, kw_only=True)
class BuiltIn(Recipe):
    rule: type[Rule]

    @cached_property
    def capturable(self) -> bool:
        return not trace_at(self.rule, self.defaults).reads_device

    def _check(self, values: dict[str, Any], implementation: str) -> dict[str, Any]:
        checked = self.rule(**values).validated()
        resolved = {name: checked[name] for name in self.defaults}
        for name in self.rule.not_in_torch if implementation != "fused" else ():
            if name != "max_grad_norm" and resolved[name] != self.defaults[name]:
                raise HyperparameterError(
                    name, f"{implementation} has no {name}: leave it out, or choose fused"
                )
        return resolved

    def added_clipping(self, resolved: Mapping[str, Any], implementation: str) -> float | None:
        return None if implementation == "fused" else resolved["max_grad_norm"]
