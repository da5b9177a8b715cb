"""Reads the hyperparameters of someone else's optimizer class from its signature."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from optim.registry.constructor import AUXILIARY, Constructor, read_constructor
from optim.registry.habits import Declared
from optim.registry.plugin_values import canonical
from optim.registry.recipe import Recipe
from optim.registry.signatures import constructors
from optim.rules import all_rules, checks
from optim.rules.base import TORCH_SWITCHES
from optim.rules.checks import HyperparameterError

FALLBACK_RATE = 1e-3  # for a class that requires `lr`
# The default range of rates is from the default rate over BELOW to that rate times ABOVE: three
# decades like every built-in's, placed as Adam's is.
BELOW, ABOVE = 20, 50
OPTIONAL_RATE = inspect.Parameter("lr", inspect.Parameter.KEYWORD_ONLY, annotation=float | None)


@dataclass(frozen=True, kw_only=True)
class Plugin(Recipe):
    plugin: type
    constructor: Constructor
    parameters: Mapping[str, inspect.Parameter]
    declared: Declared

    def _check(self, values: dict[str, Any], implementation: str) -> dict[str, Any]:
        resolved = {
            name: canonical(name, value, self.defaults[name], self.parameters.get(name))
            for name, value in values.items()
            if name in self.defaults
        }
        error = self.constructor.attempt(resolved)
        if isinstance(error, BaseException) and not self._needs_the_real_model():
            changed = [name for name in resolved if resolved[name] != self.defaults[name]]
            alone = (n for n in changed if self.constructor.fails(self.defaults | {n: resolved[n]}))
            culprit = next(alone, changed[0] if changed else "hyperparameters")
            message = f"{self.name} refuses these values: {type(error).__name__}: {error}"
            raise HyperparameterError(culprit, message[:500])
        if "max_grad_norm" in self.optional_keywords and values.get("max_grad_norm") is not None:
            resolved["max_grad_norm"] = checks.check_limit("max_grad_norm", values["max_grad_norm"])
        return resolved

    def follows_group_rates(self, resolved: Mapping[str, Any]) -> bool:
        from optim.registry import group_rates

        return group_rates.follows_group_rates(self, resolved)

    def _needs_the_real_model(self) -> bool:
        """Tell whether the class needs certain layers, so that only a job can try its values."""
        sees_layers = self.constructor.takes("model", "named", "names")
        return sees_layers and self.constructor.fails(self.defaults)

    def added_clipping(self, resolved: Mapping[str, Any], implementation: str) -> float | None:
        return resolved.get("max_grad_norm") if "max_grad_norm" in self.optional_keywords else None


def describe(
    name: str,
    optimizer_class: type,
    ranges: Mapping[str, tuple[float, float]] | None,
    overrides: Mapping[str, Any],
    declared: Declared,
) -> Plugin:
    from torch.optim import Optimizer

    if not isinstance(optimizer_class, type) or not issubclass(optimizer_class, Optimizer):
        message = "is not a subclass of torch.optim.Optimizer or of optim.Rule"
        raise TypeError(f"{optimizer_class!r} {message}")
    for habit, value in declared.items():
        if habit not in Declared.__annotations__:
            known = ", ".join(Declared.__annotations__)
            raise TypeError(f"register takes no keyword {habit!r}; a class can declare {known}")
        checks.check_flag(habit, value)
    constructor = read_constructor(optimizer_class, overrides)
    overrides = {key: value for key, value in overrides.items() if key not in constructor.roles}
    parameters, takes_any = _parameters(optimizer_class)
    parameters = {key: p for key, p in parameters.items() if key not in constructor.roles}
    if constructor.inner and (constructor.takes_any or constructor.takes("inner")):
        inner = {k: p for k, p in _parameters(constructor.inner)[0].items() if k not in parameters}
        constructor = replace(constructor, inner_keywords=tuple(inner))
        parameters |= inner
    others = {key: v for key, v in overrides.items() if key not in parameters and not takes_any}

    given = {key: p.default for key, p in parameters.items() if key not in TORCH_SWITCHES}
    required = {key: FALLBACK_RATE for key in given if _is_required(given[key])} | {
        key: v for key, v in overrides.items() if key not in others
    }
    if missing := [key for key in required if key != "lr" and key not in overrides]:
        raise ValueError(f"{name} requires {missing[0]}: give it in register(defaults=...)")
    constructor = constructor.working_form(required)
    _, nearest = next(constructors(optimizer_class))
    own = [*(argument.name for argument in nearest), *constructor.inner_keywords]
    inherited = [key for key in given if key not in own and key not in required]
    if inherited and not isinstance(sample := constructor.attempt(required), BaseException):
        # A subclass that forwards **kwargs may have changed its parent's default, or fixed it.
        for key in inherited:
            given[key] = getattr(sample, "defaults", {}).get(key, given[key])
            if constructor.fails(required | {key: given[key]}):
                del given[key]

    if "lr" not in given | required:
        in_groups = _group_settings(constructor, required, given)
        constructor, given = replace(constructor, in_groups=in_groups), in_groups | given
        parameters[f"{AUXILIARY}lr"] = parameters.get(f"{AUXILIARY}lr", OPTIONAL_RATE)
    if unknown := [key for key in others if key not in constructor.in_groups]:
        raise ValueError(f"{optimizer_class.__name__} takes no keyword {unknown[0]!r}")

    defaults = {}
    for key, default in (given | required | others).items():
        try:
            defaults[key] = canonical(key, default, default, parameters.get(key))
        except HyperparameterError:  # not JSON, so a request cannot set it
            if key in overrides:
                raise

    if ranges is None:
        rate = checks.as_finite(defaults.get("lr"))
        ranges = {"lr": default_rates(constructor.inner or optimizer_class, rate)} if rate else {}
    optional = () if "max_grad_norm" in defaults else ("max_grad_norm",)
    summary = (inspect.getdoc(optimizer_class) or "").strip().partition("\n")[0]
    summary = summary if optimizer_class.__doc__ else optimizer_class.__name__
    if constructor.inner:
        summary = f"{summary.rstrip('.')}, around {constructor.inner.__name__}."
    return Plugin(
        name=name,
        description=summary,
        defaults=defaults,
        ranges={
            key: checked_range(key, bounds, [*defaults, *optional])
            for key, bounds in ranges.items()
        },
        implementations=("plugin",),
        plugin=optimizer_class,
        schedule_free=all(callable(getattr(optimizer_class, m, None)) for m in ("train", "eval")),
        constructor=constructor,
        optional_keywords=optional,
        parameters=parameters,
        declared=declared,
    )


def _group_settings(
    constructor: Constructor, required: Mapping[str, Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Find the settings that a class without an `lr` keyword gives its groups."""
    groups = getattr(constructor.attempt(required), "param_groups", None)
    rate = checks.as_finite(groups[0].get("lr")) if groups else None
    if not groups or not rate or rate in map(checks.as_finite, keywords.values()):
        return {}  # it has no rate, or a keyword of another name sets it
    if not constructor.takes("muon groups"):
        return {"lr": rate}
    found = {
        ("" if group.get("use_muon") else AUXILIARY) + key: value
        for group in groups
        for key, value in group.items()
        if key not in ("params", "use_muon")
    }
    return {key: v for key, v in (found | {f"{AUXILIARY}lr": None}).items() if key not in keywords}


def default_rates(optimizer_class: type, rate: float) -> tuple[float, float]:
    """Choose the range of rates to search around a default `rate`.

    One of torch's or our own classes, at its own default rate, gets the built-in's range.
    """
    rule = all_rules().get(optimizer_class.__name__)
    is_built_in = optimizer_class.__module__.partition(".")[0] in ("torch", "optim")
    if rule and is_built_in and rate == rule().validated()["lr"]:
        return rule.lr_range
    return float(f"{rate / BELOW:.12g}"), float(f"{rate * ABOVE:.12g}")


def _is_required(default: object) -> bool:
    return default is inspect.Parameter.empty or type(default).__name__ == "_RequiredParameter"


def checked_range(name: str, bounds: object, known: list[str]) -> tuple[float, float]:
    if name not in known:
        raise ValueError(f"a range for {name!r}, which is not one of {', '.join(known)}")
    low, high = checks.check_numbers(f"the range of {name}", bounds, 2)
    if not 0 < low < high:
        raise ValueError(f"the range of {name} must have 0 < low < high, not {bounds}")
    return low, high


def _parameters(optimizer_class: type) -> tuple[dict[str, inspect.Parameter], bool]:
    """Find the keywords after `params`, following **kwargs upwards, and whether others pass too."""
    found: dict[str, inspect.Parameter] = {}
    is_parent = False
    for ancestor, listed in constructors(optimizer_class):
        if ancestor is object or ancestor.__module__ == "torch.optim.optimizer":
            break
        # The parameters come first, unless a setting does, as in `(lr=0.1, muon_params=None)`.
        is_setting = listed and checks.as_finite(listed[0].default) is not None
        for parameter in listed[0 if is_setting else 1 :]:
            named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            # What a parent requires, such as `defaults`, its subclass supplies.
            supplied = is_parent and _is_required(parameter.default) and parameter.name != "lr"
            if named and not supplied:
                found.setdefault(parameter.name, parameter)
        is_parent = True
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in listed):
            return found, False
    return found, True
