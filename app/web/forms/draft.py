"""From a form's texts to a request for the API.

A field's name is its path, as in `optimizers/3/keywords/lr`. A row keeps its number when another
is removed, so the numbers need not be those of the request.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from app import notation
from app.presentation.names import Defaults
from app.presentation.wording import Json
from app.spec.job import TrainingRequest
from app.spec.plan import SEARCHABLE_FIELDS
from app.spec.study import Contender, Extension, StudyRequest
from app.web import typed

Kind = Literal["job", "study", "extension"]
Texts = Mapping[str, str]
Path = tuple[str | int, ...]

NESTED = {"optimizers", "problems", "hyperparameters", "ranges"}
FIELDS = {
    "job": TrainingRequest.model_fields.keys() - NESTED,
    "study": StudyRequest.model_fields.keys() - NESTED,
    "extension": Extension.model_fields.keys() - NESTED,
    "problems": TrainingRequest.model_fields.keys() - NESTED,
    "optimizers": Contender.model_fields.keys() - NESTED,
}
NAMES = {
    *("name", "label", "version", "dataset", "model", "precision", "implementation", "schedule"),
    *("augment", "device", "tuning", "objective"),
}
FLAGS = {"halving", "reuse", "decay_biases", "keep_weights"}
# Defaults that are no number. Typing one is the same as leaving the field blank.
PLACEHOLDERS = {
    "train_size": "all",
    "validation_size": "a tenth",
    "steps_per_epoch": "automatic",
    "spread": "half",
}


def rows(texts: Texts, group: str) -> list[str]:
    """The paths of a group's rows, in order."""
    first = "name" if group == "optimizers" else "dataset"
    found = (re.fullmatch(rf"{group}/([0-9]{{1,4}})/{first}", name) for name in texts)
    return [f"{group}/{n}" for n in sorted((each[1] for each in found if each), key=int)]


def inside(texts: Texts, path: str) -> dict[str, str]:
    prefix = f"{path}/"
    return {name.removeprefix(prefix): t for name, t in texts.items() if name.startswith(prefix)}


def _range(text: str) -> Json | None:
    return notation.searched(text, typed.value)


class Draft:
    """`mistakes` has the fields that could not be read, which `body` leaves out."""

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
        """The field that gave this part of the request, or would have if it were not blank."""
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
                    if part == "optimizers" and name in SEARCHABLE_FIELDS and _range(text):
                        self._set_keyword(target, path, field, name, text, usual)
                    else:
                        self._set(target, path, field, name, text)
        with self._reading(field := f"{prefix}more"):
            for name, text in typed.assignments(self._texts.get(field, "")).items():
                if part == "problems" and name in FIELDS[part]:
                    self._set(target, path, field, name, text)
                else:
                    self._set_keyword(target, path, field, name, text, usual)

    def _set(self, target: Json, path: Path, field: str, name: str, text: str) -> None:
        self._sources[*path, name] = field
        if name in NAMES:
            target[name] = text
        elif name == "precisions":
            target[name] = text.split(",")
        elif name == "retune":
            target[name] = [text]
        elif name in FLAGS:
            target[name] = typed.value(text)
        elif text.lower() != PLACEHOLDERS.get(name):
            number = notation.number(text)
            target[name] = int(number) if number % 1 == 0 else number  # 1e4 examples

    def _set_keyword(
        self, target: Json, path: Path, field: str, name: str, text: str, usual: Mapping[str, Any]
    ) -> None:
        if name in target.get("hyperparameters", {}) | target.get("ranges", {}):
            raise ValueError(f"{name} is given twice")
        if found := _range(text):
            if self._kind == "job" or path[:1] == ("problems",):
                raise ValueError("enter one value; only a study's optimizers search a range")
            group = "ranges"
        else:
            is_list = isinstance(usual.get(name), list | tuple)
            group, found = "hyperparameters", typed.value(text, is_list=is_list)
        self._sources[*path, group, name] = field
        target.setdefault(group, {})[name] = found

    @contextmanager
    def _reading(self, field: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.mistakes[field] = typed.as_sentence(str(error))
