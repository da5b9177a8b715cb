"""YAML and JSON as people write them: `1e-3` is a number, and `010` is ten."""

import re
from typing import Any

import yaml

from optbench.schema import typed

TAB_INDENT = re.compile(r"^ *\t[ \t]*[^\s#]", re.MULTILINE)
UNTAGGED = "?"
STANDARD_TAG = "tag:yaml.org,2002:"
CURLY_QUOTES = tuple("\u2018\u2019\u201a\u201c\u201d\u201e")


class Composer(yaml.BaseLoader):
    """Gives nodes, and builds no objects. What a bare word means depends on its field."""

    def resolve(self, *_: Any) -> str:
        return UNTAGGED

    def peek(self, index: int = 0) -> str:
        """Read a tab or a no-break space between tokens as a space. Inside a text it is kept."""
        character: str = self.buffer[self.pointer + index]
        return " " if character in "\t\xa0" else character


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    is_misread = meaning(text) != text or text.startswith(CURLY_QUOTES)
    return dumper.represent_scalar(
        f"{STANDARD_TAG}str", text, '"' if is_misread or not text.isprintable() else None
    )


Dumper.add_representer(str, _represent_text)


def compose(content: bytes) -> yaml.Node | None:
    composer = Composer(content)
    text = composer.buffer
    if not text.lstrip("\ufeff \t\r\n").startswith("{") and (tab := TAB_INDENT.search(text)):
        mark = yaml.Mark("", 0, text.count("\n", 0, tab.start()), 0, None, 0)
        raise yaml.MarkedYAMLError(problem="indent with spaces, not tabs", problem_mark=mark)
    return composer.get_single_node()


def meaning(word: str) -> Any:
    """Read a scalar that has no quotes."""
    if word in ("", "~"):
        return None
    found = typed.word(word)
    return float(found) if isinstance(found, typed.Percentage) else found


def dump(fields: dict[str, Any]) -> str:
    return yaml.dump(fields, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)
