"""A study's request, read from a YAML or JSON file. A mistake names its line."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from optbench.client import yaml_text
from optbench.client.yaml_text import CURLY_QUOTES, STANDARD_TAG, UNTAGGED
from optbench.errors import FileError, RefusedError
from optbench.schema import typed
from optbench.schema.fields import described
from optbench.schema.job import MAPPINGS
from optbench.schema.study import Contender, StudyRequest
from optbench.views.wording import Json

Place = tuple[str | int, ...]
MAX_BYTES = 1 << 20  # the service takes no more
MAX_DEPTH = 20
NODE_COST = 8  # each value counts as this many bytes beside its text, which bounds the work
FIELDS = described(StudyRequest) | described(Contender)
LISTS_OF_FIELDS = ("optimizers", "problems")
BY_NAME = {"hyperparameters": "ranges", "ranges": "hyperparameters"}  # and what each displaces
HARMLESS_TAGS = ("float", "int", "bool", "null", "str", "seq", "map", "python/tuple")


class StudyFile:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._lines: dict[Place, int] = {}
        self._room = 2 * MAX_BYTES
        root = self._compose()
        if not isinstance(root, yaml.MappingNode):
            raise self._mistake(root, "expected a study's fields, such as `dataset: mnist`")
        self.fields: Json = self._build(root, (), 0)

    def under(self, given: Mapping[str, Any]) -> Json:
        """Lay the given fields over the file's. Named values and ranges go one by one."""
        request = {**self.fields, **given}
        for field, rival in BY_NAME.items():
            replaced = {name.lower() for name in (*given.get(field, ()), *given.get(rival, ()))}
            request[field] = own = self.fields.get(field, {})
            if isinstance(own, dict):  # or else the service says what is wrong
                kept = {name: value for name, value in own.items() if name.lower() not in replaced}
                request[field] = kept | dict(given.get(field, {}))
        for field in given.keys() & self.fields.keys() & {*MAPPINGS}:
            if isinstance(self.fields[field], dict) and isinstance(given[field], dict):
                request[field] = self.fields[field] | given[field]
        if "precision" in given and "precisions" not in given:
            request.pop("precisions", None)
        return request

    def locate(self, error: RefusedError, given: Mapping[str, Any]) -> RefusedError:
        """Add to the service's refusal the line of each field that came from the file."""
        if not error.problems:
            return error
        problems = []
        for problem in error.problems:
            place = tuple(problem["loc"][1:])
            field, name = (*place, None, None)[:2]
            is_given = name in given.get(field, ()) if field in BY_NAME else field in given
            problems.append(problem if is_given else problem | {"where": self._where(place)})
        return RefusedError.of_fields(error.status, problems)

    def _where(self, place: Place) -> str:
        """Name the nearest line that gave this place. A problem may inherit it from the study."""
        if place[:1] == ("problems",) and place not in self._lines and place[2:] in self._lines:
            place = place[2:]
        while place and place not in self._lines:
            place = place[:-1]
        return f"{self.path}, line {self._lines[place]}" if place else str(self.path)

    def _compose(self) -> yaml.Node | None:
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise FileError(f"{self.path} is larger than the limit of {MAX_BYTES >> 20} MiB")
            return yaml_text.compose(content)
        except OSError as error:
            raise FileError(f"cannot read {self.path}: {error.strerror}") from None
        except RecursionError:
            raise FileError(f"{self.path} is nested too deeply") from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            problem = "this is not plain text in UTF-8; save the file as that"
            raise FileError(f"{self.path}, line {line}: {problem}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            start = error.context_mark
            context = f" ({error.context} on line {start.line + 1})" if start else ""
            raise FileError(f"{self.path}, line {line}: {error.problem}{context}") from None

    def _build(self, node: yaml.Node, place: Place, depth: int) -> Any:
        self._admit(node, depth)
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, place)
        if getattr(node, "flow_style", False):
            self._check_commas(node)

        def member(key: str | int, start: yaml.Node, value: yaml.Node) -> Any:
            self._lines[(*place, key)] = start.start_mark.line + 1
            return self._build(value, (*place, key), depth + 1)

        if isinstance(node, yaml.SequenceNode):
            return [member(index, item, item) for index, item in enumerate(node.value)]
        found = {name: member(name, *nodes) for name, nodes in self._members(node, depth).items()}
        # A field that is left empty takes its default.
        return {k: v for k, v in found.items() if v is not None or not _holds_fields(place)}

    def _check_commas(self, node: yaml.Node) -> None:
        """Refuse a decimal comma inside brackets or braces, which YAML reads as two values."""
        is_list = isinstance(node, yaml.SequenceNode)
        parts = node.value if is_list else [part for pair in node.value for part in pair]
        text, end = "", node.start_mark
        for part in parts:
            start, is_bare = part.start_mark, isinstance(part, yaml.ScalarNode) and not part.style
            is_tight = start.index == end.index + 1
            text += ",\n" if start.line != end.line else "," if is_tight else ", "
            text, end = text + (part.value if is_bare else "text"), part.end_mark
        try:
            typed.check_commas(text.lstrip(", \n"))
        except ValueError as error:
            raise self._mistake(node, str(error)) from None

    def _members(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Gather a mapping's keys and values by name, with those that `<<` brings in."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._admit(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self._mistake(key, "expected a name before the colon")
            if (name := self._text(key)) in own:
                first = own[name][0].start_mark.line + 1
                raise self._mistake(key, f"{name[:100]} is given twice, first on line {first}")
            own[name] = key, value
        if "<<" in own and not getattr(own["<<"][0], "style", None):
            key, merged = own.pop("<<")
            for source in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                self._admit(source, depth + 1)
                if not isinstance(source, yaml.MappingNode):
                    raise self._mistake(key, "<< takes a mapping, or a list of them")
                own = self._members(source, depth + 1) | own
        return own

    def _scalar(self, node: yaml.ScalarNode, place: Place) -> Any:
        text = self._text(node)
        if node.tag == f"{STANDARD_TAG}str" or (node.style and node.tag == UNTAGGED):
            return text
        value = yaml_text.meaning(text)
        swept = FIELDS.get(str(place[1])) if place[0] == "sweep" and place[1:] else None
        if swept and swept.kind is str:  # as in `augment: [none, crop-flip]`
            return text
        if not _holds_fields(place[:-1]):
            return text if place[:-1] == ("optimizers",) else value
        # `label: 2024`, `augment: none` and `version: 1234e56` stay text.
        if (field := FIELDS.get(str(place[-1]))) and field.kind is str and not field.is_list:
            return None if text.lower() in ("", "~", "null") else text
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _text(self, node: yaml.ScalarNode) -> str:
        if not node.style and node.value.startswith(CURLY_QUOTES):
            raise self._mistake(node, f'{node.value[:100]} has curly quotes; use straight ones (")')
        # JSON spells a character such as an emoji in two halves.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _admit(self, node: yaml.Node, depth: int) -> None:
        self._room -= NODE_COST + len(node.value)
        if self._room < 0:
            raise self._mistake(node, "the study is too large, with its aliases written out")
        if depth > MAX_DEPTH:
            raise self._mistake(node, "this is nested too deeply, or holds itself")
        if node.tag.removeprefix(STANDARD_TAG) not in (UNTAGGED, *HARMLESS_TAGS):
            raise self._mistake(node, f"a study holds plain values, and no {node.tag[:100]}")

    def _mistake(self, node: yaml.Node | None, message: str) -> FileError:
        return FileError(f"{self.path}, line {node.start_mark.line + 1 if node else 1}: {message}")


def _holds_fields(place: Place) -> bool:
    """Tell whether this place is the study, one of its optimizers or one of its problems."""
    return not place or (len(place) == 2 and place[0] in LISTS_OF_FIELDS)
