"""Checks that a checkpoint holds the state that a rule keeps, before any of it is loaded."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from torch import Tensor

from optim.engine import packing
from optim.engine.admission import state_names
from optim.engine.tracing import trace_at
from optim.engine.widths import packed_in
from optim.rules import all_rules
from optim.rules.base import Rule
from optim.rules.checks import as_finite
from optim.rules.mistakes import RuleError


def converted(
    rule: type[Rule], optimizer: Any, saved: dict[str, Any], is_subclass: bool
) -> dict[str, Any]:
    """Return the checkpoint in the rule's layout, or raise `ValueError`.

    Missing state would start afresh beside the rest, and every later step would be wrong.
    """
    sizes = [len(group["params"]) for group in optimizer.param_groups]
    if sizes != [len(group["params"]) for group in saved["param_groups"]]:
        return saved  # for torch to refuse

    def refusal(reason: str) -> ValueError:
        return ValueError(
            f"this checkpoint is not in {rule.__name__}'s layout: {reason}. Load it into the class "
            "that saved it, or load only the model's weights and start the optimizer afresh"
        )

    states, groups = dict(saved["state"]), []
    for own, group in zip(optimizer.param_groups, saved["param_groups"], strict=True):
        settings = optimizer.defaults | group
        try:
            programs = [trace_at(rule, settings | {"state_bits": 32}, m) for m in (False, True)]
        except (RuleError, TypeError) as error:
            raise refusal(f"its hyperparameters do not fit ({error})") from error
        # apex and timm keep one count for the whole group.
        kept = {name for key in group["params"] for name in states.get(key, ())}
        counters = {name for program in programs for name in program.counters}
        moved = {name: group[name] for name in (group.keys() - own - kept) & counters}
        for key, param in zip(group["params"], own["params"], strict=True):
            held = {name: value for name, value in states.get(key, {}).items() if value is not None}
            if not held:
                continue
            state = states[key] = moved | states[key]
            program = programs[param.ndim >= 2]
            needed = [*program.state_names, *rule.matrix_state(tuple(param.shape), settings)]
            for name in needed:
                if name not in program.counters:
                    is_there = _has_tensor(state, name)
                elif name in state:
                    is_there = as_finite(state[name]) is not None or _is_one_number(state[name])
                else:  # the rule may know how to find it
                    is_there = rule.start(name, settings, held) != rule.start(name, settings, {})
                if not is_there:
                    raise refusal(f"parameter {key} has {_listed(held)}, and no usable {name}")
            others = {str(name).partition(":")[0] for name in held} - {*needed, "", "master"}
            # State that nothing here knows of is the user's own.
            if others and not is_subclass and (foreign := others & _of_other_rules(rule)):
                raise refusal(f"parameter {key} has another optimizer's {_listed(foreign)}")
        width = {"state_bits": own["state_bits"]} if "state_bits" in own else {}
        groups.append({name: group[name] for name in group if name not in moved} | width)
    return saved | {"state": states, "param_groups": groups}


def _is_one_number(value: object) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1


def _has_tensor(state: dict[str, Any], name: str) -> bool:
    if kind := packed_in(state).get(name):
        keys = *packing.buffers(name, kind), packing.GROUPING
        return all(isinstance(state.get(key), Tensor) for key in keys)
    return isinstance(state.get(name), Tensor) and state[name].is_floating_point()


@lru_cache(maxsize=1)
def _of_other_rules(rule: type[Rule]) -> set[str]:
    """Name the state that some built-in rule keeps, and that this one keeps under no setting."""
    return set().union(*map(state_names, all_rules().values())) - {"step", *state_names(rule)}


def _listed(names: Mapping[str, Any] | set[str]) -> str:
    return ", ".join(sorted(map(str, names)))
