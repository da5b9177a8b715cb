"""Makes a recipe of a user's rule, which runs like a built-in and is identified like a plug-in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optim.engine.admission import admitted
from optim.engine.tracing import trace_at
from optim.registry.plugin import checked_range, default_rates
from optim.registry.recipe import BuiltIn, job_defaults
from optim.rules import is_built_in
from optim.rules.base import Rule
from optim.rules.checks import HyperparameterError
from optim.rules.mistakes import RuleError


@dataclass(frozen=True, kw_only=True)
class PluginRule(BuiltIn):
    def _check(self, values: dict[str, Any], implementation: str) -> dict[str, Any]:
        changed = [name for name, value in values.items() if value != self.defaults[name]]
        try:
            resolved = super()._check(values, implementation)
            trace_at(self.rule, resolved)
        except HyperparameterError:
            raise
        except (AssertionError, RuleError, ValueError) as error:  # from `check` or `update`
            culprit = changed[0] if changed else "hyperparameters"
            message = str(error) or f"{self.name} refuses this {culprit}"
            raise HyperparameterError(culprit, message[:500]) from error
        return resolved


def rule_behind(plugin: object) -> type[Rule] | None:
    """Return the rule if `plugin` is one, or is the class that `fuse` made of a user's rule."""
    if not isinstance(plugin, type):
        return None
    rule = plugin if issubclass(plugin, Rule) else vars(plugin).get("rule")
    is_fused = getattr(rule, "_optimizer_class", None) is plugin
    return rule if rule is plugin or (rule and is_fused and not is_built_in(rule)) else None


def describe_rule(
    name: str,
    rule: type[Rule],
    ranges: Mapping[str, tuple[float, float]] | None,
    overrides: Mapping[str, Any],
) -> PluginRule:
    known = job_defaults(admitted(rule), {})
    if unknown := [key for key in overrides if key not in known]:
        raise ValueError(f"{rule.__name__} takes no keyword {unknown[0]!r}")
    defaults = job_defaults(rule, overrides)
    trace_at(rule, defaults)
    if ranges is None:
        ranges = {"lr": getattr(rule, "lr_range", None) or default_rates(rule, defaults["lr"])}
    doc = (rule.__doc__ or "").strip()
    is_written = doc and not doc.startswith(f"{rule.__name__}(")  # or a dataclass made it up
    return PluginRule(
        name=name,
        description=doc.partition("\n")[0] if is_written else rule.__name__,
        defaults=defaults,
        ranges={key: checked_range(key, bounds, list(defaults)) for key, bounds in ranges.items()},
        implementations=("fused",),
        plugin=rule,
        schedule_free=rule.schedule_free,
        rule=rule,
    )
