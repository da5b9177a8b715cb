"""Runs every optimizer at every precision on every parameter set."""

import argparse
import importlib
import importlib.util
import itertools
import math
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import torch

from optim import registry
from optim.bench.contenders import contenders
from optim.bench.measure import copy_bandwidth, measure
from optim.bench.results import Cell, Run, title
from optim.bench.shapes import Shape, elements
from optim.registry.recipe import Recipe

BYTES_PER_ELEMENT = 24  # roughly, for each contender: weight, gradient, state and temporaries


def run_cells(
    arguments: argparse.Namespace,
    sets: dict[str, list[Shape]],
    dtypes: dict[str, str],
    only: list[str] | None = None,
) -> Run:
    """Time the whole grid, or `only` the cells with these titles."""
    device = _device(arguments.device)
    for library in ("heavyball", "torchao"):  # these are timed only on request
        if library in arguments.implementations and not importlib.util.find_spec(library):
            raise ValueError(f"{library} is not installed")
    recipes = _recipes(arguments.optimizers)
    makers = {
        recipe.name: contenders(recipe, arguments.hyperparameters, arguments.implementations)
        for recipe in recipes
    }
    for name, shapes in sets.items():
        needed = elements(shapes) * BYTES_PER_ELEMENT * max(map(len, makers.values()))
        if needed > _memory(device):
            raise ValueError(f"{name} needs about {needed // 10**9:,} GB, more than {device} has")
    if arguments.threads:
        torch.set_num_threads(arguments.threads)

    cells = []
    for recipe, precision, name in itertools.product(recipes, dtypes, sets):
        shapes = sets[name]
        if recipe.name in ("muon", "normuon"):  # the class itself takes only matrices
            shapes = [(shape[0], math.prod(shape[1:])) for shape in shapes if len(shape) > 1]
            if not shapes:
                raise ValueError(f"{recipe.name} needs matrices, and {name} has none")
        cell = Cell(
            optimizer=recipe.name,
            hyperparameters=arguments.hyperparameters,
            precision=precision,
            parameters=name,
            tensors=len(shapes),
            elements=elements(shapes),
            timings=[],
        )
        if only is not None and title(cell) not in only:
            continue
        if sys.stderr.isatty():
            print(title(cell), file=sys.stderr)
        dtype, how = (
            getattr(torch, dtypes[precision]),
            (arguments.seconds, arguments.fresh_gradients),
        )
        cell["timings"] = measure(makers[recipe.name], shapes, dtype, device, *how)
        cells.append(cell)
    return Run(machine=_machine(device), arguments={}, cells=cells)


def _recipes(names: list[str]) -> list[Recipe]:
    sys.path.append(str(Path.cwd()))  # a console script leaves it off the path
    for module in registry.plugin_modules():
        try:
            importlib.import_module(module)
        except Exception as error:
            print(f"the plug-in {module} failed to import: {error!r}", file=sys.stderr)
    known = registry.recipes()
    if names == ["all"]:
        return list(known.values())
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"unknown optimizer {unknown[0]!r}: choose from {', '.join(known)}")
    return [known[name] for name in names]


def _device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if gpus else ["cpu"]
    if name not in (None, *available):
        raise ValueError(f"no device {name!r} here: choose from {', '.join(available)}")
    return torch.device(name or available[0])


def _memory(device: torch.device) -> float:
    if device.type == "cuda":
        return float(torch.cuda.mem_get_info(device)[1])
    if sys.platform == "win32":
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _machine(device: torch.device) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    processor = model[1] if model else platform.machine()
    return {
        "device": device.type,
        "name": torch.cuda.get_device_name(device) if device.type == "cuda" else processor,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "copy_bytes_per_second": copy_bandwidth(device),
    }
