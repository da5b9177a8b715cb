"""Runs the benchmark's command line, importing torch only once the arguments have been read."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from optim.bench import gate, report, shapes
from optim.bench.results import TORCH_PEERS, title

RETRIES = 2
PRECISIONS = {
    "fp32": "float32",
    "fp64": "float64",
    "bf16-master": "bfloat16",
    "fp16-master": "float16",
}
USUAL_PEERS = [
    *TORCH_PEERS,
    "timm",
    "pytorch-optimizer",
    "schedulefree",
    "prodigyopt",
    "bitsandbytes",
]
IMPLEMENTATIONS = ["fused", "plugin", *USUAL_PEERS, "torch-compile", "heavyball", "torchao"]
# These arguments choose the cells to time. A baseline records them, and supplies their defaults.
SELECTION = (
    *("optimizers", "precisions", "implementations", "parameters"),
    *("hyperparameters", "fresh_gradients", "threads"),
)


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(name.strip().lower() for name in text.split(",")))


def _between(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return kind(text)

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="optbench bench",
        description="Time optimizer.step() against its peers, in turns, in one process.",
    )

    def option(name: str, default: Any, meaning: str, **how: Any) -> None:
        shown = ",".join(default) if isinstance(default, list) else default
        suffix = f" (default: {shown})" if default else ""
        parser.add_argument(f"--{name}", default=default, help=meaning + suffix, **how)

    option("optimizers", ["sgd", "adam", "nadam", "lamb"], "names, or all", type=_names)
    option("precisions", ["fp32"], f"of {', '.join(PRECISIONS)}", type=_names)
    compiling = "peers; also torch-compile, heavyball, torchao"
    option("implementations", USUAL_PEERS, compiling, type=_names)
    sets = f"of {', '.join(shapes.SETS)}, or shapes like '512x256*4,512'; spaces separate sets"
    option("parameters", ["mlp", "small", "resnet18"], sets, nargs="+", metavar="SET")
    option("hyperparameters", {}, "a JSON object, for every optimizer", type=json.loads)
    option("fresh-gradients", False, "move the gradients at every step", action="store_true")
    option("device", None, "cpu or cuda; by default cuda if there is one")
    option("threads", None, "CPU threads; by default torch's", type=_between(int, 1, 1024))
    option("seconds", 0.3, "per contender and cell", type=_between(float, 0, 3600))
    option("format", "table", "of the report", choices=("table", "json", "markdown"))
    option("output", None, "write the report to this file", type=Path)
    option("baseline", None, "an earlier JSON report: exit 1 on a regression", type=Path)
    option("tolerance", 0.2, "the loss that a baseline allows", type=_between(float, 0, 0.99))
    return parser


def main(argv: list[str]) -> int:
    """Run the benchmark. Return 0, or 1 if it fails its baseline, or 2 for bad arguments."""
    try:
        return _run(argv)
    except SystemExit as stop:  # argparse has printed its help or its complaint
        return int(stop.code or 0)
    except ValueError as error:
        print(f"optbench bench: error: {error}", file=sys.stderr)
        return 2


def _run(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    baseline = gate.read_baseline(arguments.baseline) if arguments.baseline else None
    if baseline:
        parser.set_defaults(**{k: v for k, v in baseline["arguments"].items() if k in SELECTION})
        arguments = parser.parse_args(argv)
    for given, known in (
        (arguments.precisions, PRECISIONS),
        (arguments.implementations, IMPLEMENTATIONS),
    ):
        if unknown := [name for name in given if name not in known]:
            raise ValueError(f"unknown name {unknown[0]!r}: choose from {', '.join(known)}")
    sets = {name: shapes.parse(name) for name in arguments.parameters}
    if (output := arguments.output) and (output.is_dir() or not output.parent.is_dir()):
        raise ValueError(f"cannot write {output}: name a file in a folder that exists")

    from optim.bench.grid import run_cells

    dtypes = {name: PRECISIONS[name] for name in arguments.precisions}
    run = run_cells(arguments, sets, dtypes)
    run["arguments"] = {name: getattr(arguments, name) for name in SELECTION}
    run["arguments"]["threads"] = run["machine"]["threads"]
    # The machine can disturb a whole cell, so one fails only if it does so every time.
    for _ in range(RETRIES):
        if baseline and (suspects := gate.compare(run, baseline, arguments.tolerance).regressed):
            again = {title(c): c for c in run_cells(arguments, sets, dtypes, suspects)["cells"]}
            run["cells"] = [again.get(title(cell), cell) for cell in run["cells"]]
    text = report.render(run, arguments.format)
    if output:
        output.write_text(text + "\n", encoding="utf-8")
    else:
        print(text)
    if not baseline:
        return 0
    verdict = gate.compare(run, baseline, arguments.tolerance)
    print(*verdict.lines, sep="\n", file=sys.stderr)
    return 0 if verdict.passed else 1
