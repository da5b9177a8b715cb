"""Models and data sets that plug-in modules register."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from app.problems.info import STANDARD_DATASETS, STANDARD_MODELS, DatasetInfo, ProblemError

Kind = Literal["model", "dataset"]

_plugins: dict[Kind, dict[str, Callable[..., Any]]] = {"model": {}, "dataset": {}}
_capturable: dict[str, bool] = {}  # by plug-in model


def register_model(
    name: str, factory: Callable[[DatasetInfo], Any], *, capturable: bool = False
) -> None:
    """Add a model. `factory(dataset_info)` returns a torch module from images to logits.

    A `capturable` one keeps no state in Python and reads no values, so a GPU may replay it.
    """
    _register("model", name, factory, STANDARD_MODELS)
    _capturable[name.lower()] = capturable


def is_capturable(model: str) -> bool:
    return plugin_of("model", model) is None or _capturable[model.lower()]


def register_dataset(name: str, loader: Callable[[], Any]) -> None:
    """Add a data set. `loader()` returns `(train_images, train_labels), (test_images, ...)`."""
    _register("dataset", name, loader, STANDARD_DATASETS)


def forget_plugins() -> None:
    for plugins in _plugins.values():
        plugins.clear()


def plugin_of(kind: Kind, name: str) -> Callable[..., Any] | None:
    return _plugins[kind].get(name.lower())


def registered(kind: Kind) -> dict[str, Callable[..., Any]]:
    return dict(_plugins[kind])


def _register(
    kind: Kind, name: str, plugin: Callable[..., Any], built_in: Mapping[str, object]
) -> None:
    name = name.lower()
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name):
        raise ProblemError(f"A {kind}'s name is up to 64 letters, digits and ._+-, not {name!r}.")
    if name in built_in:
        raise ProblemError(f"{name!r} is a built-in {kind}; give the plug-in another name.")
    if not callable(plugin):
        raise ProblemError(f"The {kind} {name!r} must be registered as a function or a class.")
    _plugins[kind][name] = plugin
