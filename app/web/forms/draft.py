"""From a form's texts to a request for the API.

A field's name is its path, as in `optimizers/3/keywords/lr`. A row keeps its number when another
is removed, so the numbers need not be those of the request.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from pydantic import BaseModel

from app.web import messages
from optbench.schema import typed
from optbench.schema.fields import Described, described, put
from optbench.schema.job import SEARCHABLE, TrainingRequest
from optbench.schema.study import Contender, Extension, StudyRequest
from optbench.views.names import Defaults
from optbench.views.wording import Json

Kind = Literal["job", "study", "extension"]
Texts = Mapping[str, str]
Path = tuple[str | int, ...]

MODELS: dict[str, type[BaseModel]] = {
    "job": TrainingRequest,
    "study": StudyRequest,
    "extension": Extension,
    "problems": TrainingRequest,
    "optimizers": Contender,
}
# For each part of a form, the fields that one box holds.
FIELDS = {
    part: {name: field for name, field in described(model).items() if field.is_plain}
    for part, model in MODELS.items()
}


def rows(texts: Texts, group: str) -> list[str]:
    """List the paths of a group's rows, in order."""
    first = "name" if group == "optimizers" else "dataset"
    found = (re.fullmatch(rf"{group}/([0-9]{{1,4}})/{first}", name) for name in texts)
    return [f"{group}/{n}" for n in sorted((each[1] for each in found if each), key=int)]


def inside(texts: Texts, path: str) -> dict[str, str]:
    prefix = f"{path}/"
    return {name.removeprefix(prefix): t for name, t in texts.items() if name.startswith(prefix)}


class Draft:
    """A form as a request's `body`. `mistakes` has the fields that could not be read."""

    def __init__(self, kind: Kind, texts: Texts, defaults: Defaults) -> None:
        self._kind, self._texts = kind, texts
        self.body: Json = {}
        self.mistakes: dict[str, str] = {}
        self._sources: dict[Path, str] = {}
        self._fill(self.body, (), "", kind, {})
        problems, optimizers = rows(texts, "problems"), rows(texts, "optimizers")
        is_suite = len(problems) > 1 or any(
            f"{row}/{name}" in texts for row in problems for name in ("label", "more")
        )
        for row in problems if kind != "extension" else ():
            self._add(row, "problems", {}, is_listed=is_suite and kind == "study")
        if kind != "job":
            self.body["optimizers"] = []
        for row in optimizers:
            usual = defaults.get(texts[f"{row}/name"], {})
            self._add(row, "optimizers", usual, is_listed=kind != "job")
        if "name" in self.body:
            self.body["optimizer"] = self.body.pop("name")
            self._sources["optimizer",] = self._sources["name",]

    def field_at(self, path: Path) -> str:
        """Find the box that gave this part of the request, or would have if it were not blank."""
        for size in range(len(path), 0, -1):
            if source := self._sources.get(path[:size]):
                return source
        return "/".join(map(str, path))

    def _add(self, row: str, group: str, usual: Mapping[str, Any], *, is_listed: bool) -> None:
        target: Json = self.body
        path: Path = ()
        if is_listed:
            listed = self.body.setdefault(group, [])
            target, path = {}, (group, len(listed))
            listed.append(target)
            self._sources[path] = row
        self._fill(target, path, f"{row}/", group, usual)
        for name, text in inside(self._texts, f"{row}/keywords").items():
            with self._reading(field := f"{row}/keywords/{name}"):
                self._set_keyword(target, path, field, name, text, usual)

    def _fill(
        self, target: Json, path: Path, prefix: str, part: str, usual: Mapping[str, Any]
    ) -> None:
        for name in sorted(FIELDS[part]):
            if text := self._texts.get(field := prefix + name):
                with self._reading(field):
                    is_searchable = part == "optimizers" and name in SEARCHABLE
                    if is_searchable and FIELDS[part][name].is_mapping and "{" not in text:
                        for key, each in typed.mapping_texts(text).items():
                            self._set_keyword(target, path, field, f"{name}.{key}", each, usual)
                    elif is_searchable and typed.searched(text):
                        self._set_keyword(target, path, field, name, text, usual)
                    else:
                        self._set(target, path, field, FIELDS[part][name], text)
        with self._reading(field := f"{prefix}more"):
            for name, text in typed.line_of_names(self._texts.get(field, "")).items():
                if part == "problems" and name in FIELDS[part]:
                    self._set(target, path, field, FIELDS[part][name], text)
                else:
                    self._set_keyword(target, path, field, name, text, usual)

    def _set(self, target: Json, path: Path, field: str, known: Described, text: str) -> None:
        self._sources[*path, known.name] = field
        if known.is_list:
            target[known.name] = text.split(",") if known.choices else [text]
        else:
            put(target, known.name, text, {known.name: known})

    def _set_keyword(
        self, target: Json, path: Path, field: str, name: str, text: str, usual: Mapping[str, Any]
    ) -> None:
        if name in target.get("hyperparameters", {}) | target.get("ranges", {}):
            raise ValueError(f"{name} is given twice")
        if found := typed.searched(text):
            if self._kind == "job" or path[:1] == ("problems",):
                raise ValueError("enter one value; only a study's optimizers search a range")
            group = "ranges"
        elif "." in name and put(target, name, text, FIELDS["problems"]):
            self._sources[*path, name.partition(".")[0]] = field
            return
        else:
            if type(usual.get(name)) in (int, float) and "," in text:
                typed.number(text)  # which explains a decimal comma
            group, found = "hyperparameters", typed.value(text)
        self._sources[*path, group, name] = field
        target.setdefault(group, {})[name] = found

    @contextmanager
    def _reading(self, field: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.mistakes[field] = messages.as_sentence(str(error))
