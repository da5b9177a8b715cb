"""What a plug-in module offers, as plain data, and the stand-ins that are made of it.

It travels as JSON, since unpickling could import the plug-in.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter

from app import catalog
from app.plugins.loader import Key, Plugins, origins
from optbench.schema.catalog import ModelInfo, TaskInfo
from optim import registry
from optim.registry import Recipe

Resolve = Callable[[str, dict[str, Any], str], dict[str, Any]]  # name, values, implementation


class Entry(BaseModel):
    kind: str
    name: str
    origin: str
    fingerprint: str
    details: dict[str, Any]  # the fields of its `Recipe`, `ModelInfo` or `TaskInfo`

    @classmethod
    def list_all(cls, plugins: Plugins) -> list[Self]:
        return [
            cls(
                kind=kind,
                name=name,
                origin=origin,
                fingerprint=plugins.fingerprints[kind, name],
                details=_details(kind, name),
            )
            for (kind, name), origin in origins().items()
        ]

    @property
    def key(self) -> Key:
        return self.kind, self.name

    def stand_in(self, resolve: Resolve) -> "StandIn":
        placeholder = type(self.origin.rpartition(".")[2], (), {})
        if self.kind != "optimizer":
            info = {"model": ModelInfo, "task": TaskInfo}.get(self.kind)
            return StandIn(self, placeholder, info and info(**self.details))
        hints, config = get_type_hints(Recipe), ConfigDict(arbitrary_types_allowed=True)
        typed = {  # JSON has no tuples
            name: TypeAdapter(list[hints[name]], config=config).validate_python([value])[0]  # type: ignore[valid-type]
            for name, value in self.details.items()
        }
        return StandIn(self, placeholder, RemoteRecipe(**typed, plugin=placeholder, ask=resolve))


@dataclass(frozen=True)
class StandIn:
    entry: Entry
    placeholder: type  # for its class or function
    info: Any


@dataclass(frozen=True, kw_only=True)
class RemoteRecipe(Recipe):
    """Has its values checked in the process that holds the class."""

    ask: Resolve

    def _check(self, values: dict[str, Any], implementation: str) -> dict[str, Any]:
        return self.ask(self.name, values, implementation)

    def added_clipping(self, resolved: Mapping[str, Any], implementation: str) -> float | None:
        raise TypeError("only a worker builds a plug-in's optimizer")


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
