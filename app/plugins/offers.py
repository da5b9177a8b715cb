"""What a plug-in module offers, as plain data that an inspector can send to the API."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, Protocol, get_type_hints

from pydantic import ConfigDict, TypeAdapter

from app import catalog
from app.catalog.plugins import Key
from app.children import Message
from app.plugins.loader import Plugins, origins
from optim import registry
from optim.registry import Recipe


class Checker(Protocol):
    """Puts questions to the process that holds a plug-in's class."""

    def resolve(self, name: str, values: dict[str, Any], implementation: str) -> dict[str, Any]: ...

    def follows_group_rates(self, name: str, values: dict[str, Any]) -> bool: ...


class Offer(Message):
    """One optimizer, model, data set or task."""

    kind: str
    name: str
    origin: str  # the full name of its class or function
    fingerprint: str
    details: dict[str, Any]  # the fields of its `Recipe`, `ModelInfo` or `TaskInfo`

    @property
    def key(self) -> Key:
        return self.kind, self.name

    def recipe(self, checker: Checker) -> Recipe:
        """Make an optimizer's recipe, with an empty class in place of the plug-in's."""
        hints, config = get_type_hints(Recipe), ConfigDict(arbitrary_types_allowed=True)
        typed = {  # JSON has no tuples
            name: TypeAdapter(list[hints[name]], config=config).validate_python([value])[0]  # type: ignore[valid-type]
            for name, value in self.details.items()
        }
        placeholder = type(self.origin.rpartition(".")[2], (), {})
        return RemoteRecipe(**typed, plugin=placeholder, checker=checker)


@dataclass(frozen=True, kw_only=True)
class RemoteRecipe(Recipe):
    """A recipe that has its values checked in the process that holds the class."""

    checker: Checker

    def _check(self, values: dict[str, Any], implementation: str) -> dict[str, Any]:
        return self.checker.resolve(self.name, values, implementation)

    def follows_group_rates(self, resolved: Mapping[str, Any]) -> bool:
        return self.checker.follows_group_rates(self.name, dict(resolved))

    def added_clipping(self, resolved: Mapping[str, Any], implementation: str) -> float | None:
        raise TypeError("only a worker builds a plug-in's optimizer")


def list_offers(plugins: Plugins) -> list[Offer]:
    """Describe all that is registered in this process."""
    return [
        Offer(kind, name, origin, plugins.fingerprints[kind, name], _details(kind, name))
        for (kind, name), origin in origins().items()
    ]


def _details(kind: str, name: str) -> dict[str, Any]:
    if kind == "dataset":
        return {}  # its loader is called only when it must be described
    if kind != "optimizer":
        return (catalog.models() if kind == "model" else catalog.tasks())[name].model_dump()
    recipe, details = registry.recipes()[name], {}
    for field in fields(Recipe):
        with suppress(TypeError):  # code, such as its class
            details[field.name] = json.loads(json.dumps(getattr(recipe, field.name)))
    return details
