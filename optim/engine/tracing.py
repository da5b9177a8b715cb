"""Runs a rule on symbols, and makes a program of what it did.

What all optimizers share is written here once: gradient scaling and clipping, and master weights.
"""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from typing import Any, NamedTuple

from optim import logbook
from optim.engine import packing, passes
from optim.engine.options import Variant, split, symbolic, usual_numbers
from optim.engine.passes import Named, load
from optim.engine.program import SIGNALS, Program, log_columns
from optim.rules import mistakes, symbols
from optim.rules.base import Rule, State, final_values
from optim.rules.mistakes import RuleError
from optim.rules.symbols import at_least, at_most, differs, model_totals, rounded
from optim.rules.values import Value, apply, as_number, evaluator, where

HALF_TYPES = ("bfloat16", "float16")

# Kernels are cached by program and never by rule, so an edited rule never gets stale ones.
_programs: dict[str, Program] = {}
shows_values = ContextVar("shows_values", default=False)


class Update(NamedTuple):
    """Holds what one call of a rule's `update` did."""

    weight: Value
    state: Named
    logged: Named
    totals: list[Value]  # over the model, in the order of their calls


@contextmanager
def real_tensors() -> Iterator[None]:
    """Inside this block, call a rule's `update` at every step, with values that can be looked at.

    The kernels still take the step, so its results are the same. Register and fuse rules inside
    the block too: their prints and breakpoints are then skipped while they are traced.
    """
    with _setting(shows_values, True):
        yield


def trace(
    rule: type[Rule], variant: Variant, weight_dtype: str, grad_dtype: str, is_matrix: bool = True
) -> Program:
    """Trace a rule for one variant and kind of weight. Equal programs are the same object."""
    dtype = "float64" if weight_dtype == "float64" else "float32"
    options, option_count = symbolic(rule, variant, is_matrix, dtype)
    buffers = {"weight": weight_dtype, "grad": grad_dtype}
    buffers |= {"master": dtype} if weight_dtype in HALF_TYPES else {}
    w, g, squares = _inputs(options, weight_dtype)
    measure = passes.write_stage({}, {0: squares}, {}, {})

    with _silenced() if shows_values.get() else nullcontext():
        narrow = _narrowable(options, variant) if options.state_bits != 32 else {}
        packed = narrow if options.state_bits == 8 else {}
        new_weight, state, logged, totals = _settled_update(options, w, g, packed)
    moments = {name: value for name, value in state.items() if value.per_element}
    counters = {name: value for name, value in state.items() if name not in moments}
    are_declared = counters.keys() <= rule.declared_counters().keys() and not totals
    counter_dtype = rule.counter_dtype if are_declared else "float64"
    final: Named = {name: new_weight for name in ("master", "weight") if name in buffers}
    added = zip(log_columns(logged), [*logged.values(), as_number(1, False)], strict=False)
    logs = {name: Value("counter", (), name) + value for name, value in added}
    if narrow:
        noise, counters[packing.ROUNDINGS] = packing.noise()
    for name, kind in narrow.items():
        if packed:
            final |= packing.packed(name, kind, moments.pop(name), noise)
            buffers |= packing.buffers(name, kind)
        else:
            final[name] = apply("dithered", passes.flushed(moments.pop(name), "float32"), noise)
            buffers[name] = "bfloat16"
    changed = {name: v for name, v in moments.items() if (v.op, v.detail) != ("load", name)}
    stages, scratch = passes.split(final, changed, counters, logs, totals, dtype)
    grains = {name: value.grain for name, value in moments.items()} | scratch
    buffers |= dict.fromkeys(grains, dtype)
    buffers |= {name: work.dtype or dtype for stage in stages for name, work in stage.matrix_work}
    rest = counter_dtype, option_count, stages, measure, tuple(logged), packed
    coarse = {name: grain for name, grain in grains.items() if grain}
    parts = tuple(total.args[0] for total in totals)
    program = Program(dtype, buffers, tuple(counters), *rest, coarse, rule.stacks_matrices, parts)
    return _programs.setdefault(repr(program), program)


def trace_at(rule: type[Rule], settings: dict[str, object], is_matrix: bool = True) -> Program:
    """Trace a rule in float32, to find its mistakes before there are parameters."""
    return trace(rule, split(rule, settings)[0], "float32", "float32", is_matrix)


def show(
    rule: type[Rule],
    variant: Variant,
    program: Program,
    is_matrix: bool,
    evaluate: Callable[[Value], object],
) -> None:
    """Call `update` for its prints and breakpoints, on symbols that `evaluate` gives values to."""
    options, _ = symbolic(rule, variant, is_matrix, program.dtype)
    w, g, _ = _inputs(options, program.buffers["weight"])
    unpacked = {name: packing.unpacked(name, kind) for name, kind in program.packed.items()}
    held = {name: load(name, program.grain_of(name)) for name in program.buffers}
    with _setting(evaluator, evaluate), _setting(logbook.traced, []), _setting(model_totals, []):
        options.update(w, g, State(held | unpacked))


def _inputs(options: Rule, weight_dtype: str) -> tuple[Value, Value, Value]:
    """Return the weight and gradient that `update` gets, and the squares that clipping adds up."""
    w = load("weight")
    if weight_dtype in HALF_TYPES:
        # If the weight is not its master rounded, it was changed from outside, so use the weight.
        w = where(differs(rounded(load("master"), weight_dtype), w), w, load("master"))

    factor = where(differs(options.maximize, 0), -1, 1) * options.rescale_grad
    factor /= _signal("grad_scale")
    squares = symbols.sum_of_squares(factor * load("grad"))
    if options.max_grad_norm is not None:
        length = symbols.sqrt(_signal("grad_squares")) + 1e-6  # as in clip_grad_norm_
        factor *= at_most(options.max_grad_norm / length, 1)
    g = factor * load("grad")
    if options.clip_gradient is not None:
        g = at_most(at_least(g, -options.clip_gradient), options.clip_gradient)
    return w, g, squares


def _narrowable(options: Rule, variant: Variant) -> dict[str, str]:
    from optim.engine.narrowing import narrowable  # which imports NumPy

    rule = type(options)
    new_weight, state, *_ = _settled_update(options, load("weight"), load("grad"), {})
    moments = {name: value for name, value in state.items() if value.per_element}
    return narrowable(new_weight, moments, rule.weight_copies, usual_numbers(rule, variant))


def _settled_update(options: Rule, w: Value, g: Value, packed: Mapping[str, str]) -> Update:
    """Trace `update` until it is settled which state has a number for each element.

    State is taken to be one number for the whole tensor until it is assigned one per element.
    It ends with the finest grain that it is assigned.
    """
    per_element = {name: load(name) for name in options.weight_copies}
    per_element |= {name: packing.unpacked(name, kind) for name, kind in packed.items()}
    while True:
        update = _update(options, w, g, State(per_element))
        found = {(name, value.grain) for name, value in update.state.items() if value.per_element}
        if not (new := found - {(name, value.grain) for name, value in per_element.items()}):
            return update
        per_element |= {name: load(name, grain) for name, grain in new}


def _update(options: Rule, w: Value, g: Value, state: State) -> Update:
    before = dict(vars(options))
    calls: list[tuple[str, Any]] = []
    totals: list[Value] = []
    with (
        mistakes.located(type(options)),
        _setting(logbook.traced, calls),
        _setting(model_totals, totals),
    ):
        new_weight = options.update(w, g, state)
        if not isinstance(new_weight, Value):
            raise RuleError("it must return the new weight, as in `return w - self.lr * g`")
        for name, value in vars(options).items():
            if name not in before or value is not before[name]:
                raise RuleError(f"self.{name} would not last to the next step: keep state in s")
        if new_weight.op == "load":  # torch's back end would alias what this step overwrites
            new_weight *= 1
        values = final_values(state, options.weight_copies)
        for name in values.keys() & {*options.declared_counters(), *options.model_counters}:
            if values[name].per_element:
                raise RuleError(f"s.{name} is one number for the tensor: use norm() or mean()")
        return Update(as_number(new_weight, per_element=True), values, _means(calls), totals)


def _means(calls: list[tuple[str, Any]]) -> Named:
    """Return the mean of what was logged under each name."""
    by_name: dict[str, list[Value]] = {}
    for name, value in calls:
        number = as_number(value, per_element=False)
        if number.per_element:
            raise RuleError(f"log({name!r}, ...) takes one number: use norm() or mean()")
        by_name.setdefault(name, []).append(number)
    return {name: sum(each[1:], each[0]) / len(each) for name, each in by_name.items()}


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def _silenced() -> Iterator[None]:
    from unittest import mock  # slow to import

    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        mock.patch("sys.breakpointhook"),
    ):
        yield


def _signal(name: str) -> Value:
    return Value("signal", (), SIGNALS.index(name))
