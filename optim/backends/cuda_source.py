"""Writes a stage as Triton functions, one line for each instruction."""

import hashlib
import linecache
from functools import cache
from typing import Any

import triton

from optim.backends import cuda_kernels, table
from optim.engine.packing import is_scale
from optim.engine.program import Code, Program, Stage

EXPRESSIONS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "power({0}, {1})",
    "exp": "tl.exp({0})",
    "log": "tl.log({0})",
    "floor": "tl.floor({0})",
    "neg": "-{0}",
    "abs": "tl.abs({0})",
    "sqrt": "tl.sqrt({0})",
    "less": "{0} < {1}",
    "differs": "{0} != {1}",
    "where": "tl.where({0}, {1}, {2})",
    "constant": "tl.full((), float('{detail}'), tl.{dtype})",
    "option": "tl.load(options + {detail})",
    "signal": "tl.load(signals + {detail})",
    "total": "total(row, sums + {detail}, {sum_width})",
    "coefficient": "tl.load(coefficients + {detail})",
    "set_coefficient": "tl.store(coefficients + {detail}, {0})",
    "noise": "noise(start, {0}).to(tl.{dtype})",
    "dithered": "dithered_bfloat16_bits({0}, {1})",
    "kept": "{0}",
    "largest": "spread(largest({0}, left))",
    "accumulate": "tl.store(sums + {detail}, tl.sum(tl.where(tl.arange(0, BLOCK) < left, {0}, 0)))",
}
# In float32 Triton's plain forms are approximations.
EXACT_IN_FLOAT32 = {"div": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"}


def _expression(
    program: Program, stage: Stage, dtype: str, op: str, args: list[str], detail: Any
) -> str:
    def narrow(value: str, to: str) -> str:
        return f"to_bfloat16_bits({value})" if to == "bfloat16" else f"{value}.to(tl.{to})"

    def widen(value: str, source: str) -> str:
        number = f"from_bfloat16_bits({value})" if source == "bfloat16" else value
        return f"{number}.to(tl.{dtype})"

    cell = f"row + {table.column(program, detail)}" if detail in program.columns else None
    match op:
        case "load" if stage.average or program.grain_of(detail) != stage.grain:
            held, grain = program.buffers[detail], program.grain_of(detail)
            at = "at" if stage.average else "start + tl.arange(0, BLOCK)"
            inside = "inside" if stage.average else "tl.arange(0, BLOCK) < left"
            if is_scale(detail):
                at += " // SHARING"
            elif grain != stage.grain:
                at = f"coarser(row, {at}, {stage.grain}, {grain})"
            return widen(f"gather({cell}, {at}, {inside}, {_stored(held)})", held)
        case "store" if stage.average:
            return f"return {args[0]}"
        case "load" if is_scale(detail):
            return f"load_scales({cell}, start, left).to(tl.{dtype})"
        case "store" if is_scale(detail):
            return f"store_scales({cell}, start, left, {args[0]})"
        case "store" if program.buffers[detail] == "bfloat16" and detail in program.state_names:
            return f"store({cell}, start, left, {args[0]}, WHOLE)"  # `dithered` gave the bits
        case "load":
            held = program.buffers[detail]
            return widen(f"load({cell}, start, left, {_stored(held)}, WHOLE)", held)
        case "store":
            return f"store({cell}, start, left, {narrow(args[0], program.buffers[detail])}, WHOLE)"
        case "rounded":
            return widen(narrow(args[0], detail), detail)
        case "counter":
            return f"tl.load(counter({cell}, tl.{program.counter_dtype})).to(tl.float64)"
        case "set_counter":
            held = program.counter_dtype
            return f"tl.store(counter({cell}, tl.{held}), {narrow(args[0], held)})"
        case "shape":
            return f"tl.load(row + {table.LENGTHS[detail]}).to(tl.float64)"
    forms = EXPRESSIONS | EXACT_IN_FLOAT32 if dtype == "float32" else EXPRESSIONS
    sum_width = program.count("accumulate")
    return forms[op].format(*args, detail=detail, dtype=dtype, sum_width=sum_width)


def _stored(dtype: str) -> str:
    return "tl.uint16" if dtype == "bfloat16" else f"tl.{dtype}"


def _first_unordered_store(code: Code) -> int | None:
    """Find the first store that does not depend on the value it replaces, as in `s.last = g`.

    Triton may give an element's load and its store to different warps, and orders them only if
    data flows from one to the other.
    """
    loaded = {detail for op, _, detail in code if op == "load"}
    sources: list[set[str]] = []
    for at, (op, args, detail) in enumerate(code):
        sources.append({detail} if op == "load" else {name for a in args for name in sources[a]})
        if op == "store" and detail in loaded - sources[at]:
            return at
    return None


def _function(program: Program, stage: Stage, code: Code, dtype: str, parameters: str) -> Any:
    used = {arg for instruction in code for arg in instruction.args}
    body, barrier = "", _first_unordered_store(code)
    for at, (op, args, detail) in enumerate(code):
        body += "    tl.debug_barrier()\n" if at == barrier else ""
        expression = _expression(program, stage, dtype, op, [f"v{arg}" for arg in args], detail)
        body += f"    v{at} = {expression}\n" if at in used else f"    {expression}\n"
    return _jit(parameters, body or "    pass\n")


@cache
def _jit(parameters: str, body: str) -> Any:
    # Triton tells functions passed as arguments apart by name, and reads them through linecache.
    name = f"stage_{hashlib.sha256(body.encode()).hexdigest()[:20]}"
    source, filename = f"def {name}({parameters}):\n{body}", f"<optim {name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = dict(vars(cuda_kernels))
    exec(compile(source, filename, "exec"), namespace)
    return triton.jit(namespace[name])


@cache
def constants(program: Program, stage: Stage) -> tuple[dict[str, Any], ...]:
    """Return the compile-time arguments of `prepare`, and of `sweep` or `average`."""
    widths = {
        "ROW_WIDTH": table.ADDRESSES + len(program.columns),
        "SUM_WIDTH": program.count("accumulate"),
        "COEFFICIENT_WIDTH": program.count("coefficient"),
    }
    per_tensor = "row, options, signals, sums, coefficients"
    per_chunk = "row, coefficients, sums, start, left, WHOLE: tl.constexpr"
    for_sweep = {"BUFFERS": len(program.buffers), "GRAIN": stage.grain}
    if stage.average:
        per_chunk = "row, coefficients, at, inside"
        for_sweep["COARSE"] = program.grains[stage.average]
        for_sweep["TARGET"] = table.column(program, stage.average)
    return (
        widths
        | {"CODE": _function(program, stage, stage.prepare, "float64", per_tensor)}
        | {"OPTION_WIDTH": program.option_count},
        widths
        | {"CODE": _function(program, stage, stage.sweep, program.dtype, per_chunk)}
        | for_sweep,
    )
