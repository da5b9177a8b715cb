"""Trains every optimizer of torch, timm and pytorch-optimizer in a textbook loop and as a job.

python -m benchmarks.plugins [MODULE or MODULE:CLASS ...]

It counts the classes whose job gives the loop's losses and weights to the bit. A refusal counts
only if the job does so once its advice is followed. The loop shares nothing with a job but the
batches, the first weights and the random seeds.
"""

import argparse
import copy
import importlib
import inspect
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import AdamW, Optimizer

import optim
from app.catalog import register_dataset, register_model
from optbench.schema.job import JobSpec
from optim.registry import forget_plugins
from optim.registry.habits import set_process_group
from workers.training import process
from workers.training.run import Run

LIBRARIES = ("torch.optim", "timm.optim", "pytorch_optimizer")
SAME, ADVISED, UNTRAINABLE, WRONG = OUTCOMES = (
    "same losses",
    "refused, and the advice works",
    "does not train in a plain loop",
    "wrong",
)
EPOCHS, STEPS = 2, 12
# What these classes' own manuals tell a loop to do. Any other gets `step(closure)`.
FIRST_PASS = {"SAM", "LookSAM", "FriendlySAM", "SSAM", "BSAM"}  # a pass comes before `step`
SECOND_ORDER = {"SophiaH", "AdaHessian", "Adahessian"}
NEVER_CLEARED = {"SCIONLight"}
REQUIRED = {"num_data": 64, "num_iterations": EPOCHS * STEPS}  # arguments with no default

Results = tuple[list[float], list[Tensor]]  # each epoch's mean loss, and the last weights


def network(data: Any) -> nn.Module:
    hidden = nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 8), nn.Tanh()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(8, data.classes))


def blobs() -> Any:
    random, labels = np.random.default_rng(0), np.arange(96) % 3
    images = random.random((3, 4, 4))[labels] / 2 + random.random((96, 4, 4)) / 2
    return (images[:80], labels[:80]), (images[80:], labels[80:])


def start(**fields: Any) -> Run:
    sizes = {"train_size": 64, "validation_size": 16, "batch_size": 16, "steps_per_epoch": STEPS}
    spec = JobSpec(dataset="blobs", model="network", epochs=EPOCHS, **sizes | fields)
    with tempfile.TemporaryDirectory() as name:
        folders: Any = {"data_dir": Path(name), "cache_dir": Path(name)}
        return Run(spec, device="cpu", threads=1, on_stage=str, tick=lambda: None, **folders)


def by_hand(kind: type, model: nn.Module) -> Iterator[Callable[[], list[Any]]]:
    """Yield the ways in which a user might build the class, the simplest first."""
    params = list(model.parameters())
    hidden = [param for param in params[:-2] if param.ndim == 2]
    rest = [param for param in params if all(param is not each for each in hidden)]
    groups = [{"params": hidden, "use_muon": True}, {"params": rest, "use_muon": False}]
    required = required_by(kind)
    keywords = {name: v for name, v in (REQUIRED | {"lr": 1e-3}).items() if name in required}
    if "base_optimizer" in required and len(required) > 1:
        leading = [model] if "model" in required else []
        yield lambda: [kind(*leading, params, AdamW, **keywords)]
    elif required[:1] in (["optimizer"], ["base_optimizer"]):
        yield lambda: [kind(AdamW(params), **keywords)]
    elif required[:1] == ["model"]:
        yield lambda: [kind(model, **keywords)]
    else:
        yield lambda: [kind(params, **keywords)]
        yield lambda: [kind(groups, **keywords)]
        yield lambda: [kind(hidden, **keywords), AdamW(rest, 3e-4, (0.9, 0.95), weight_decay=0)]


def required_by(kind: type) -> list[str]:
    arguments = inspect.signature(kind).parameters.values()
    named = (each for each in arguments if each.kind is each.POSITIONAL_OR_KEYWORD)
    return [a.name for a in named if a.default is a.empty or "required" in repr(a.default)]


def textbook(kind: type, twin: Run, way: int) -> Results:
    """Train a copy of `twin`'s model on its batches."""
    model, name = copy.deepcopy(twin.learner.model).train(), kind.__name__
    optimizer, *others = list(by_hand(kind, model))[way]()
    takes_closure = bool(inspect.signature(optimizer.step).parameters)

    def closure() -> Tensor:
        for each in () if name in NEVER_CLEARED else (optimizer, *others):
            each.zero_grad()
        with torch.enable_grad():
            loss = cross_entropy(model(inputs), targets)
            loss.backward(create_graph=name in SECOND_ORDER)  # type: ignore[no-untyped-call]
        passes.append(loss.item())
        return loss

    means = []
    for epoch in range(1, EPOCHS + 1):
        process.seed_everything(twin.spec.seed, epoch, twin.device)
        getattr(optimizer, "train", str)()
        total = 0.0
        for picks in twin.batches.epoch(twin.spec.seed, epoch).each_step():
            inputs, targets = twin.batches.batch(picks)
            passes: list[float] = []
            if name in FIRST_PASS or not takes_closure:
                closure()
            optimizer.step(*[closure] * takes_closure)
            for other in others:
                other.step()
            total += passes[0]
        getattr(optimizer, "eval", str)()
        means.append(total / STEPS)
    return means, list(model.parameters())


def plain_results(kind: type, twin: Run) -> Results:
    """Return the results of the first way that trains, or raise the simplest one's error."""
    errors = []
    for in_group in False, True:
        for way, _ in enumerate(by_hand(kind, twin.learner.model)):
            set_process_group(in_group)
            try:
                results = textbook(kind, twin, way)
            except Exception as error:
                errors.append(error)
                continue
            finally:
                set_process_group(False)
            is_still = all(map(torch.equal, results[1], twin.learner.model.parameters()))
            if np.isfinite(results[0]).all() and not is_still:
                return results
            errors.append(ArithmeticError("its weights do not move, or its loss is not finite"))
    raise errors[0]


def job_results(kind: type, **declared: Any) -> Results:
    forget_plugins()
    optim.register("tried", kind, **declared)
    run = start(optimizer="tried", implementation="plugin")
    return [epoch.train_loss or np.nan for epoch in run.epochs()], [*run.learner.model.parameters()]


def outcome(kind: type, twin: Run) -> tuple[str, str]:
    """Return one of OUTCOMES, and its reason."""
    try:
        losses, weights = plain_results(kind, twin)
    except Exception as error:
        return UNTRAINABLE, repr(error)
    declared: dict[str, Any] = {}
    while True:
        try:
            found = job_results(kind, **declared)
            break
        except Exception as error:
            before = copy.deepcopy(declared)
            if advice := re.search(r"[Rr]egister it with (\w+)=True", str(error)):
                declared[advice[1]] = True
            elif advice := re.search(r"requires (\w+): give it in register\(defaults", str(error)):
                declared.setdefault("defaults", {})[advice[1]] = REQUIRED.get(advice[1])
            if declared == before:
                return WRONG, repr(error)
    if not (np.allclose(found[0], losses, 1e-12, 0) and all(map(torch.equal, found[1], weights))):
        return WRONG, f"{found[0]} for {losses}"
    return (ADVISED, str(declared)) if declared else (SAME, "")


def classes_of(source: str) -> list[type]:
    name, _, only = source.partition(":")
    module = importlib.import_module(name)
    found = [getattr(module, each) for each in ([only] if only else dir(module))]
    kinds = [each for each in found if isinstance(each, type) and issubclass(each, Optimizer)]
    own = (kind for kind in kinds if kind.__module__.startswith(name) and kind is not Optimizer)
    return list(dict.fromkeys(own))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=LIBRARIES)
    warnings.simplefilter("ignore")
    register_dataset("blobs", blobs)
    register_model("network", network)
    twin, counts = start(optimizer="sgd", implementation="torch-loop"), {}
    for source in parser.parse_args().sources:
        counts[source] = Counter[str]()
        for kind in classes_of(source):
            found, reason = outcome(kind, twin)
            counts[source][found] += 1
            if found != SAME:
                print(f"{source} {kind.__name__}: {found}: {reason[:200]}", flush=True)
    print("", "| classes of | " + " | ".join(OUTCOMES) + " |", "|---" * 5 + "|", sep="\n")
    for source, count in counts.items():
        print(f"| {source} | " + " | ".join(str(count[each]) for each in OUTCOMES) + " |")
    sys.exit(any(count[WRONG] for count in counts.values()))


if __name__ == "__main__":
    main()
