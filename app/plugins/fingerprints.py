"""Hashes what a plug-in's source does, together with the versions of its libraries."""

import ast
from collections.abc import Iterable
from functools import lru_cache

from app.digest import digest


def fingerprint(texts: Iterable[bytes], libraries: Iterable[str] = ()) -> str:
    """Hash source files and library versions. Comments, docstrings and layout do not count."""
    return digest(sorted([*map(_meaning, texts), *libraries]))


@lru_cache(maxsize=1024)  # plug-ins are imported afresh after each job
def _meaning(text: bytes) -> str:
    try:
        return digest(_outline(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):  # it may be a file that is never imported
        return digest(text.hex())


def _outline(node: object) -> object:
    """Turn a tree into plain data that, unlike `ast.dump`, is the same in every Python."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Pythons differ in how they split an f-string's text
        text, values = "", []
        for part in node.values:
            text += str(part.value).replace("{", "{{") if isinstance(part, ast.Constant) else "{}"
            values += [] if isinstance(part, ast.Constant) else [_outline(part)]
        return ["JoinedStr", text, values]
    if isinstance(node, ast.AST):
        fields = {name: _outline(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {n: v for n, v in fields.items() if v not in (None, [])}]
    return node


def _does_nothing(node: object) -> bool:
    """Tell whether a statement does nothing: a docstring or a `pass`."""
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Pass)
