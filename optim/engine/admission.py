"""Finds the mistakes in someone's rule when it is fused or registered, not at its first step."""

import dis
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any

from optim.engine import options
from optim.engine.tracing import trace_at
from optim.rules.base import Rule, kind_of
from optim.rules.checks import HyperparameterError
from optim.rules.mistakes import RuleError

# `Rule` and the optimizer's constructor use these names themselves, so no field may.
TAKEN_NAMES = {"params", *dir(Rule), *Rule.__annotations__} - {f.name for f in fields(Rule)}
NAME_LISTS = ("weight_copies", "model_counters", "switches")


def admitted(rule: type[Rule]) -> type[Rule]:
    """Check a rule and return it, made into a dataclass if need be, or raise `RuleError`."""
    if not (isinstance(rule, type) and issubclass(rule, Rule)):
        inner = getattr(rule, "rule", None)
        base = f"{inner.__module__}.{inner.__name__}" if isinstance(inner, type) else "optim.Rule"
        raise RuleError(f"{rule!r} is not a rule: give a class that derives from {base}")
    for base in reversed(rule.__mro__):
        if issubclass(base, Rule):
            _make_dataclass(base)
    _check_fields(rule)
    _check_settings(rule)
    _check_update(rule)
    _check_state(rule, state_names(rule))
    return rule


def state_names(rule: type[Rule]) -> set[str]:
    """Name the state that a rule keeps at its defaults, or with any one setting changed."""
    cases = [case for case in _cases(rule) if _is_allowed(rule, case)]
    programs = [trace_at(rule, case, is_matrix) for case in cases for is_matrix in (True, False)]
    return {name for program in programs for name in program.state_names}


def _make_dataclass(rule: type[Rule]) -> None:
    name = rule.__name__
    for field, kind in inspect.get_annotations(rule).items():
        if field in TAKEN_NAMES and "ClassVar" not in str(kind):
            remedy = "write it without a type, or give your field another name"
            raise RuleError(f"{name}.{field} has a meaning for every rule: {remedy}")
    if "__post_init__" in vars(rule):  # it would see the defaults, and never a group's values
        remedy = "work numbers out in `update`, and refuse values in `def check(self)`"
        raise RuleError(f"{name} cannot have __post_init__: {remedy}")
    if "__dataclass_fields__" in vars(rule):
        return
    if "__init__" in vars(rule):
        raise RuleError(f"{name} needs no __init__: list its keywords as `lr: float = 0.1`")
    try:
        dataclass(rule)
    except (TypeError, ValueError) as error:
        hint = "give each field a number, a tuple of them, a flag, text or None as its default"
        raise RuleError(f"{name}: {hint} ({error})") from error


def _check_fields(rule: type[Rule]) -> None:
    name, known = rule.__name__, {field.name: field.default for field in fields(rule)}
    for keyword, default in {"lr": MISSING, **known}.items():
        if default is MISSING:
            example = f"{keyword}: float = {getattr(rule, keyword, 1e-3)}"
            raise RuleError(f"{name} needs a field with a type and a default: write `{example}`")
        if (value := getattr(rule, keyword)) != default:  # a dataclass ignores an untyped one
            raise RuleError(f"{name} needs a type on `{keyword} = {value!r}` to change its default")
    try:
        rule().validated()
    except HyperparameterError as error:
        raise RuleError(f"{name} has a default that cannot be used: {error}") from error


def _check_settings(rule: type[Rule]) -> None:
    name = rule.__name__
    for setting in NAME_LISTS:
        if isinstance(text := getattr(rule, setting), str):
            raise RuleError(f"{name} needs a comma in `{setting} = ({text!r},)`")
    if not isinstance(rule.counters, Mapping):
        raise RuleError(f"{name}.counters needs each one's start, as in `{{'scale': 1.0}}`")
    if rule.counter_dtype not in ("float32", "float64"):
        raise RuleError(f"{name}.counter_dtype must be the text 'float32' or 'float64'")
    if unknown := [each for each in rule.switches if each not in options.defaults_of(rule)]:
        raise RuleError(f"{name}.switches has {unknown[0]!r}, which is none of its fields")


def _check_update(rule: type[Rule]) -> None:
    name = rule.__name__
    if rule.update is Rule.update:
        raise RuleError(f"{name} needs `def update(self, w, g, s)`, giving the new weight")
    if _asks_whether_state_exists(inspect.unwrap(rule.update)):
        raise RuleError(
            f"{name}.update asks whether its state exists, which it always does, starting at "
            "zero. To start elsewhere, write `s.step += 1`, then `where(s.step == 1, first, later)`"
        )
    if trace_at(rule, {}) is not trace_at(rule, {}):
        raise RuleError(
            f"{name}.update did other arithmetic at its second call. It is not called at "
            "each step, so it can draw no random numbers and keep state only in s"
        )


def _asks_whether_state_exists(update: Any) -> bool:
    """Look in the bytecode for `hasattr(s, ...)` or `s.name is None`, which tracing cannot see."""
    *_, state = "s", *inspect.signature(update).parameters
    code = dis.get_instructions(update)
    words = " ".join(str(op.argval) if op.opname.startswith("LOAD") else op.opname for op in code)
    return bool(re.search(rf"\bhasattr {state}\b|\b{state} \w+ (\w+_NONE|None IS_OP)\b", words))


def _cases(rule: type[Rule]) -> Iterator[dict[str, Any]]:
    """Yield settings to trace: the defaults, and each single change that can alter `update`."""
    yield {}
    for field in rule.keywords():
        if field.name in rule.switches:
            yield {field.name: 0.0 if field.default else 0.5}
        elif field.name in options.defaults_of(rule) and kind_of(field) == "flag":
            yield {field.name: not field.default}
        elif field.default is None and kind_of(field) in ("number", "integer"):
            yield {field.name: 1}


def _is_allowed(rule: type[Rule], settings: dict[str, Any]) -> bool:
    try:
        rule(**settings).validated()
    except (AssertionError, ValueError):
        return False
    return True


def _check_state(rule: type[Rule], used: set[str]) -> None:
    """Refuse declared state that `update` never uses, since a misspelt name would start at zero."""
    if any(kind_of(field) == "text" for field in rule.keywords()):
        return  # another value of the text field may use it
    for setting in "weight_copies", "counters", "model_counters":
        if unused := [name for name in vars(rule).get(setting, ()) if name not in used]:
            raise RuleError(
                f"{rule.__name__}.{setting} has {unused[0]!r}, but `update` has no s.{unused[0]}"
            )
