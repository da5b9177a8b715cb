"""Makes a torch optimizer class from a rule."""

import copyreg
import inspect
import pickle
import sys
from abc import ABCMeta
from operator import attrgetter
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import torch
from torch.optim.optimizer import ParamsT

from optim.engine.admission import admitted
from optim.optimizer import FusedOptimizer
from optim.rules import all_rules, is_built_in
from optim.rules.base import TORCH_SWITCHES, Rule
from optim.schedule_free import ScheduleFreeOptimizer

_by_value: WeakValueDictionary[str, type] = WeakValueDictionary()  # classes pickled with code


class FusedClass(ABCMeta):
    """Marks the classes made from users' rules, which are pickled by way of their rule.

    Pickle cannot look such a class up by name, since no module need have it.
    """


def fuse(rule: type[Rule]) -> type[FusedOptimizer]:
    """Return the optimizer class that runs `rule`, and whose keywords are the rule's fields."""
    if "_optimizer_class" not in getattr(rule, "__dict__", ()):  # and not an inherited one
        made = _make_class(admitted(rule))
        rule._optimizer_class = made
    found: type[FusedOptimizer] = rule._optimizer_class
    return found


def _make_class(rule: type[Rule]) -> type[FusedOptimizer]:
    keywords = dict(inspect.signature(rule).parameters)
    is_exported = is_built_in(rule)
    bases: list[type] = [ScheduleFreeOptimizer if rule.schedule_free else FusedOptimizer]
    optional = set(rule.not_in_torch)
    if is_exported and rule.torch_forms:  # so that `isinstance` answers as it would for torch's
        theirs = getattr(torch.optim, rule.__name__)
        parent = all_rules().get(theirs.__base__.__name__)
        bases = [fuse(parent) if parent else FusedOptimizer, theirs]
        in_torch = inspect.signature(theirs).parameters
        optional |= set(TORCH_SWITCHES) - set(in_torch)
        # Some of torch's take `foreach` and the like by position.
        shared = (each for each in in_torch.values() if each.name in keywords)
        keywords = {p.name: keywords.pop(p.name).replace(kind=p.kind) for p in shared} | keywords
    signature = inspect.Signature(sorted(keywords.values(), key=lambda each: each.kind))

    def initialise(self: FusedOptimizer, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            message = f"{rule.__name__}: {error}. Its keywords are {', '.join(keywords)}"
            raise TypeError(message) from None
        FusedOptimizer.__init__(self, params, **given)

    leading = list(inspect.signature(initialise).parameters.values())[:2]
    vars(initialise)["__signature__"] = inspect.Signature(
        [*leading, *signature.parameters.values()]
    )
    members = {
        "rule": rule,
        "optional_keywords": frozenset(optional),
        "__init__": initialise,
        "__doc__": rule.__doc__,
        "__module__": "optim" if is_exported else rule.__module__,
    }
    return (type if is_exported else FusedClass)(rule.__name__, tuple(bases), members)


def _reduce(made: Any) -> Any:
    """Pickle a fused class by its name, by its rule's name, or else with its code."""
    if _has_its_name(made):  # a subclass, or `@optim.fuse` has given the class its rule's name
        return made.__qualname__
    if "rule" in vars(made) and _has_its_name(made.rule):
        return fuse, (made.rule,)

    from numba import cloudpickle

    # The class has no name to look up: it was made in a function, or in a notebook's cell that has
    # since run again.
    key = next((key for key, kind in _by_value.items() if kind is made), uuid4().hex)
    _by_value[key] = made
    return _restore, (key, cloudpickle.dumps(made))


def _restore(key: str, pickled: bytes) -> type:
    """Load a class that was pickled with its code, unless this process already has it.

    Loading it again would overwrite its members with copies.
    """
    return _by_value.get(key) or _by_value.setdefault(key, pickle.loads(pickled))


def _has_its_name(kind: type) -> bool:
    """Tell whether looking up a class by its module and name finds that very class."""
    try:
        return attrgetter(kind.__qualname__)(sys.modules.get(kind.__module__)) is kind
    except AttributeError:
        return False


copyreg.pickle(FusedClass, _reduce)
