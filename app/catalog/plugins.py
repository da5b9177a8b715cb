"""The models, data sets and tasks that plug-in modules have registered in this process."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, get_args

from app.catalog.info import STANDARD_DATASETS, STANDARD_MODELS, STANDARD_TASKS, ProblemError
from optbench.schema.catalog import Modality, ModelInfo, TaskInfo

Kind = Literal["model", "dataset", "task"]
Key = tuple[str, str]  # a plug-in's kind, which may also be "optimizer", and its name
Layout = Literal["NCHW", "NHWC"]
DEFAULT_CONTEXT = 64

_plugins: dict[Kind, dict[str, Callable[..., Any]]] = {kind: {} for kind in get_args(Kind)}
_models: dict[str, ModelInfo] = {}
_tasks: dict[str, TaskInfo] = {}
layouts: dict[str, Layout | None] = {}  # of each data set's images


def register_model(
    name: str,
    factory: Callable[..., Any],
    *,
    task: str = "classification",
    context: int = DEFAULT_CONTEXT,
    capturable: bool = False,
) -> None:
    """Add a model. `factory(dataset_info)` returns a torch module that suits the `task`.

    The factory's other keywords are the model's options, which a job sets in `model_options`.
    A model of text reads `context` characters. A `capturable` one keeps no state in Python and
    reads no values, so a GPU may replay it.
    """
    if (known := tasks().get(task.lower())) is None:
        choices = ", ".join(tasks())
        raise ProblemError(
            f"There is no task {task!r}: register it first, or choose from {choices}."
        )
    if known.data == "problem":
        raise ProblemError("A problem brings its own model: use register_problem.")
    if context < 1:
        raise ProblemError(f"A model's context must be at least 1, not {context}.")
    name = _checked_name("model", name, factory, STANDARD_MODELS)
    _plugins["model"][name] = factory
    _models[name] = ModelInfo(
        name=name,
        description=_first_line(factory.__doc__ or "A plug-in model."),
        task=known.name,
        reads=_read_for(known),
        context=context if known.data == "text" else None,
        capturable=capturable,
        **options_of(factory, skipped=1),
    )


def register_dataset(name: str, loader: Callable[[], Any], *, layout: Layout | None = None) -> None:
    """Add a data set. `loader()` returns `(train_images, train_labels), (test_images, ...)`.

    `layout` says where the channels are, which is needed only if the shape does not show it.
    """
    if layout not in (None, *get_args(Layout)):
        raise ProblemError(f"A layout is 'NCHW' or 'NHWC', not {layout!r}.")
    name = _checked_name("dataset", name, loader, STANDARD_DATASETS)
    _plugins["dataset"][name], layouts[name] = loader, layout


def register_problem(name: str, factory: Callable[[], Any]) -> None:
    """Add a problem, which a job names as its `dataset`. `factory()` returns an `optbench.Problem`.

    It is a data set and a model of one name, so an edit to its code is noticed as a model's is.
    """
    name = _checked_name("problem", name, factory, STANDARD_DATASETS | STANDARD_MODELS)
    _plugins["dataset"][name] = _plugins["model"][name] = factory
    _models[name] = ModelInfo(
        name=name,
        description=_first_line(factory.__doc__ or "The model of a problem of your own."),
        task="problem",
        reads=["problem"],
        capturable=False,
    )


def is_problem(name: str) -> bool:
    return name in _models and _models[name].task == "problem"


def register_task(name: str, task_class: Any) -> None:
    """Add a task: a subclass of one of `workers.training.tasks`."""
    if not (isinstance(task_class, type) and hasattr(task_class, "info")):
        raise ProblemError(
            f"The task {name!r} must be a subclass of one of workers.training.tasks."
        )
    name = _checked_name("task", name, task_class, STANDARD_TASKS)
    own = {"name": name, "description": _first_line(task_class.__doc__ or "A plug-in task.")}
    _plugins["task"][name] = task_class
    _tasks[name] = task_class.info.model_copy(update=own)


def forget_plugins() -> None:
    _models.clear()
    _tasks.clear()
    for of_kind in _plugins.values():
        of_kind.clear()


def plugin_of(kind: Kind, name: str) -> Callable[..., Any] | None:
    return _plugins[kind].get(name.lower())


def registered(kind: Kind) -> dict[str, Callable[..., Any]]:
    return dict(_plugins[kind])


def models() -> dict[str, ModelInfo]:
    return STANDARD_MODELS | _models


def tasks() -> dict[str, TaskInfo]:
    return STANDARD_TASKS | _tasks


def _read_for(task: TaskInfo) -> list[Modality]:
    """List the kinds of data that a plug-in's model of this task may be given."""
    if task.data == "text":
        return ["text", "tokens"]
    return ["images", "table"] if task.name == "classification" else [task.data]


def options_of(factory: Callable[..., Any], skipped: int) -> dict[str, Any]:
    """Read a factory's keywords from its signature, after the `skipped` ones that it is given."""
    parameters = list(inspect.signature(factory).parameters.values())[skipped:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    options = {}
    for each in named:
        with suppress(TypeError, ValueError):  # a default that is code is no job's to set
            options[each.name] = json.loads(json.dumps(each.default, allow_nan=False))
    return {
        "options": options,
        "required_options": [each.name for each in named if each.default is each.empty],
        "takes_any_option": any(p.kind is p.VAR_KEYWORD for p in parameters),
    }


def _first_line(text: str) -> str:
    return inspect.cleandoc(text).partition("\n")[0]


def _checked_name(
    kind: str, name: str, plugin: Callable[..., Any], built_in: Mapping[str, object]
) -> str:
    name = name.lower()
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name):
        raise ProblemError(f"A {kind}'s name is up to 64 letters, digits and ._+-, not {name!r}.")
    if name in built_in:
        raise ProblemError(f"{name!r} is a built-in {kind}; give the plug-in another name.")
    is_taken = name in _plugins["model"] or name in _plugins["dataset"]
    if kind != "task" and is_taken and is_problem(name) != (kind == "problem"):
        raise ProblemError(f"A problem cannot share the name {name!r} with a model or a data set.")
    if not callable(plugin):
        raise ProblemError(f"The {kind} {name!r} must be registered as a function or a class.")
    return name
