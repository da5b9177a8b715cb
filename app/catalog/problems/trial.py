"""Calls a problem's functions and checks what they return, first on a few examples."""

import copy
import numbers
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from app.catalog.info import ProblemError
from app.catalog.plugins import options_of
from app.catalog.problems.examples import mapped, moved, outline, sets_of
from optbench.problem import Problem
from optbench.schema.catalog import ProblemInfo
from optbench.schema.measures import OwnMetrics
from optbench.schema.typed import recorded_name

PARTS = ("train", "validation", "test")
COLLATED, TRIED = 32, 4  # examples of each set
LIBRARIES = {"site-packages", "dist-packages"}
BROADCAST = "Using a target size"  # torch only warns, and then compares every pair of examples


def call_factory(name: str, factory: Callable[[], Any]) -> Problem:
    problem = factory()
    if not isinstance(problem, Problem):
        raise ProblemError(
            f"The function of {name} must return an optbench.Problem, not {outline(problem)}."
        )
    return problem


def describe(name: str, problem: Problem) -> ProblemInfo:
    sets = sets_of(problem)
    return ProblemInfo(
        name=name,
        classes=0,
        **{f"{part}_size": sets[part].count if part in sets else 0 for part in PARTS},
        default_model=name,
        own_metrics=OwnMetrics(higher_is_better=problem.directions, has_test="test" in sets),
        **options_of(problem.model, skipped=0),
    )


def rehearse(name: str, make: Callable[[], Problem]) -> ProblemInfo:
    """Describe a problem, once its model, loss and metrics have worked on a batch of each set."""
    with blamed_on("Making it"):
        problem = make()
        info, batches = describe(name, problem), {}
    for part, examples in sets_of(problem).items():
        with blamed_on(f"Reading a batch of {part}"):
            examples.batch(examples.spread(COLLATED))
            batch = examples.batch((examples.spread(TRIED) * TRIED)[:TRIED])
            batches[part] = moved(batch, torch.device("cpu"))
    if info.required_options:  # only a job has them
        return info
    with blamed_on("model()"):
        model = build_model(problem, {}).cpu()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", BROADCAST)
        for part, batch in batches.items():
            model.train(part == "train")
            on_batch = f"on a batch of {part}, {outline(batch)[:200]},"
            with blamed_on(f"loss, {on_batch}"):
                loss = as_loss(problem.loss(model, mapped(torch.clone, batch)))
                if part == "train":
                    _check_gradients(model, loss)
            for key, metric in () if part == "train" else problem.metrics.items():
                with blamed_on(f"The metric {key}, {on_batch}"):
                    as_score(key, without_graph(metric, model, batch))
    return info


def build_model(problem: Problem, options: Mapping[str, Any]) -> nn.Module:
    model = problem.model(**copy.deepcopy(options))
    if not isinstance(model, nn.Module):
        raise ProblemError(f"model() must return a torch.nn.Module, not {outline(model)}.")
    return model


def without_graph(function: Callable[[Any, Any], Any], model: nn.Module, batch: Any) -> Any:
    """Evaluate a function on a copy of the batch. One that takes derivatives gets its graph."""
    try:
        with torch.no_grad():
            return function(model, mapped(torch.clone, batch))
    except RuntimeError as error:
        if "does not require grad" not in str(error):
            raise
    with torch.enable_grad():
        return function(model, mapped(torch.clone, batch))


def as_loss(value: Any) -> Tensor:
    if not (isinstance(value, Tensor) and value.numel() == 1 and value.is_floating_point()):
        advice = "Take the mean over the batch." if isinstance(value, Tensor) else ""
        advice = "Leave out .item()." if isinstance(value, float) else advice
        raise ProblemError(
            f"loss must return one number as a tensor of floats, not {outline(value)}. {advice}"
        )
    loss = value.reshape(()) if value.ndim else value
    return loss.float() if loss.itemsize < 4 else loss


def as_score(name: str, value: Any) -> Tensor:
    if isinstance(value, numbers.Real | np.ndarray | np.bool_):
        value = torch.as_tensor(value, dtype=torch.float64)
    if not (isinstance(value, Tensor) and value.numel() == 1):
        raise ProblemError(
            f"The metric {name} must return one number, its mean over the batch, not "
            f"{outline(value)}."
        )
    score = value.detach().reshape(()).double()
    if recorded_name(name) == "accuracy" and (score < 0 or score > 1):
        raise ProblemError(
            f"The metric {name} must be a share of the batch, from 0 to 1, and was "
            f"{float(score):g}. Divide it, or give it another name."
        )
    return score


def _check_gradients(model: nn.Module, loss: Tensor) -> None:
    trained = [param for param in model.parameters() if param.requires_grad]
    if not trained:
        raise ProblemError("The model has no parameter that requires a gradient.")
    grads = torch.autograd.grad(loss, trained, allow_unused=True) if loss.requires_grad else ()
    if all(grad is None for grad in grads):
        raise ProblemError(
            "The loss has no gradient for the model that it is given. It must use its first "
            "argument, and not detach the result."
        )


@contextmanager
def blamed_on(part: str) -> Iterator[None]:
    """Turn an error into a message that names the part, and the user's line that raised it."""
    try:
        yield
    except ProblemError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[2:]
        own = [each for each in frames if not _is_library(Path(each.filename))]
        where = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        raise ProblemError(f"{part} raised {type(error).__name__}{where}: {error}") from None


def _is_library(path: Path) -> bool:
    return bool(LIBRARIES & {*path.parts}) or path.parent == Path(__file__).parent
