"""Reads the signatures of a plug-in's constructor and of its `step`, even behind decorators."""

import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

# Calls a `step`, given that step, a closure and a function that returns the loss.
Caller = Callable[[Callable[..., Any], Callable[[], Any], Callable[[], Any]], Any]


def constructors(optimizer_class: type) -> Iterator[tuple[type, list[inspect.Parameter]]]:
    """Yield the class and each base that has an `__init__`, with its arguments after `self`."""
    for base in optimizer_class.__mro__:
        if "__init__" in vars(base):
            signature = inspect.signature(undecorated(vars(base)["__init__"]))
            yield base, list(signature.parameters.values())[1:]


def step_caller(step: Any, offers_closure: bool) -> tuple[Caller, bool]:
    """Return a function to call a bound `step` as it asks, and whether it gets the closure."""
    arguments = list(inspect.signature(undecorated(step)).parameters.values())
    if inspect.ismethod(step) and arguments[0].kind is not arguments[0].VAR_POSITIONAL:
        del arguments[0]  # `self`
    closure = next((each for each in arguments if "closure" in each.name), None)
    first = arguments[0] if arguments else None
    is_required = first is not None and first.default is first.empty
    if first and first.name == "loss" and (is_required or not closure):
        if closure and offers_closure:
            return lambda call, again, loss: call(loss=loss(), **{closure.name: again}), True
        return lambda call, _, loss: call(loss=loss()), False
    if not first or not offers_closure or not (closure or is_required):
        return lambda call, *_: call(), False
    if closure and (closure is not first or closure.kind is closure.KEYWORD_ONLY):
        return lambda call, again, _: call(**{closure.name: again}), True
    if first.kind is first.VAR_KEYWORD:
        return lambda call, again, _: call(closure=again), True
    return lambda call, again, _: call(again), True


def undecorated(method: Any) -> Any:
    """Find the function behind its decorators, even one without `functools.wraps`.

    Such a decorator is recognised by passing on `*args`.
    """
    function = inspect.unwrap(getattr(method, "__func__", method))
    if not (inspect.isfunction(function) and function.__code__.co_flags & inspect.CO_VARARGS):
        return function
    held = inspect.getclosurevars(function).nonlocals.values()
    inner = (undecorated(f) for f in held if isinstance(f, FunctionType) and f is not function)
    return next((each for each in inner if _is_method(each)), function)


def _is_method(function: Any) -> bool:
    """Tell whether a class's body defined the function, so that it is no decorator's helper."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner) and not owner.endswith("<locals>")
