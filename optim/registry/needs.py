"""Reads an optimizer's code to find what it needs from a training loop.

A trial step would not tell: many ask for a second pass or a Hessian only now and then.
"""

import ast
import dis
import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import dropwhile, pairwise
from types import CodeType, FunctionType
from typing import Any

# Methods that authors leave to the loop. Without them the optimizer is another one, or none.
LOOP_CALLS = ("update_hessian", "second_step", "descent_step", "fused_backward", "backward")
# The customary first lines of `step`, which call a closure once. Such an optimizer works just as
# well if the gradients are computed beforehand.
CUSTOMARY_CALL = re.compile(
    r"""\A(?:\w+(?::.*)?\ =\ None\n)*
    (?:if\ closure(?:\ is\ not\ None)?:\n(?:\ +with\ torch\.enable_grad\(\):\n)?
       \ +(?:\w+\ =\ )?closure\(\)\n(?!\ |el)
     | \w+\ =\ closure\(\)\ if\ closure(?:\ is\ not\ None)?\ else\ None\n)""",
    re.VERBOSE,
)
PASSED_ON = re.compile(
    r"(?m)^ *(?:return |\w+(?::.*)? = )?"
    r"(?:super\(.*?\)|[\w.]+)\.step\((?:\w+, )?(?:closure=)?closure\b"
)
ONLY_TESTED = re.compile(r"\bclosure is (?:not )?None|\b(?:if|not) closure(?=[:,\n])")


def needs_closure(optimizer_class: type) -> bool:
    """Tell whether a `step` of the class or its bases does more with a closure than is usual."""
    bases = (base for base in optimizer_class.__mro__ if not base.__module__.startswith("optim."))
    steps = (vars(base).get("step") for base in bases)
    return any(_uses_closure(undecorated(step)) for step in steps if callable(step))


def needs_graph(optimizer_class: type) -> bool:
    """Tell whether `step` differentiates the gradients, for a product with the Hessian."""
    return any(map(_differentiates_gradients, _reachable(optimizer_class, "step")))


def reads_names(optimizer_class: type) -> bool:
    """Tell whether the class reads `param_names`, which torch sets only for named parameters."""
    functions = _reachable(optimizer_class, "__init__", "step")
    return any("param_names" in code.co_consts for f in functions for code in _codes(f.__code__))


def left_to_the_loop(optimizer_class: type) -> str | None:
    """Name a method that training depends on, and that the class never calls itself."""
    functions = _reachable(optimizer_class, "__init__", "step")
    called = {name for f in functions for code in _codes(f.__code__) for name in code.co_names}
    uncalled = (name for name in LOOP_CALLS if name not in called)
    return next((name for name in uncalled if hasattr(optimizer_class, name)), None)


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


def closure_of(step: Any) -> inspect.Parameter | None:
    parameters = inspect.signature(undecorated(step)).parameters.values()
    return next((parameter for parameter in parameters if "closure" in parameter.name), None)


def _uses_closure(step: Any) -> bool:
    closure = closure_of(step)
    if closure is None or closure.default is closure.empty:
        return closure is not None
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(step))).body
    except Exception:  # no file, or one that is being edited: to give a closure is the safer guess
        return True
    if not isinstance(function, ast.FunctionDef) or function.name != step.__name__:
        return True
    for node in ast.walk(function):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = ""  # messages speak of closures too
    text = "".join(f"{ast.unparse(line)}\n" for line in dropwhile(_is_preamble, function.body))
    text = re.sub(rf"\b{closure.name}\b", "closure", text)
    losses = re.findall(r"(\w+)(?::.*)? = .*\bclosure\b", text)
    rest = ONLY_TESTED.sub("", PASSED_ON.sub("", CUSTOMARY_CALL.sub("", text)))
    for loss in losses:  # only setting or returning the loss does not count as using it
        rest = re.sub(rf"\b{loss}(?::.*)? = |return {loss}\n", "", rest)
    return any(re.search(rf"\b{name}\b", rest) for name in ("closure", *losses))


def _is_preamble(statement: ast.stmt) -> bool:
    """Tell whether this is a docstring, or a check that changes nothing and ignores the closure."""
    match statement:
        case ast.If(test, body, otherwise):
            return "closure" not in ast.unparse(test) and all(map(_is_preamble, body + otherwise))
        case ast.Expr(ast.Call(ast.Attribute(_, name))):
            return name.endswith("_health_check")
        case ast.Expr(ast.Constant()) | ast.Raise():
            return True
    return False


def _differentiates_gradients(function: FunctionType) -> bool:
    """Tell whether it calls `autograd.grad` on gradients or with a vector, not on a loss alone."""
    from torch.autograd import grad

    codes = list(_codes(function.__code__))
    names = {name for code in codes for name in code.co_names}
    if "autograd" not in names and not any(function.__globals__.get(n) is grad for n in names):
        return False  # disassembling every function would slow each job's start
    calls = reads = False
    for code in codes:
        for before, this in pairwise(dis.get_instructions(code)):
            if this.opname == "LOAD_GLOBAL":
                calls |= function.__globals__.get(this.argval) is grad
            elif this.opname in ("LOAD_ATTR", "LOAD_METHOD") and this.argval == "grad":
                calls |= before.argval == "autograd"
                reads |= before.argval != "autograd"
        reads |= any(type(keys) is tuple and "grad_outputs" in keys for keys in code.co_consts)
    return calls and reads


def _reachable(optimizer_class: type, *names: str) -> list[FunctionType]:
    """List the named methods, and all the methods and functions that they lead to."""
    found: list[FunctionType] = []
    waiting: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in names]
    while waiting:
        name, scope = waiting.pop()
        for member in scope.get(name), *(vars(base).get(name) for base in optimizer_class.__mro__):
            if not isinstance(member, FunctionType | staticmethod | classmethod):
                continue
            function = undecorated(member)
            if not isinstance(function, FunctionType) or function in found:
                continue
            if not (function.__module__ or "").startswith(("torch.", "optim.")):
                found.append(function)
                named = {name for code in _codes(function.__code__) for name in code.co_names}
                waiting += [(name, function.__globals__) for name in named]
    return found


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
