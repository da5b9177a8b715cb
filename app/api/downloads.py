"""An export as an HTTP response, and as the OpenAPI schema declares it."""

from collections.abc import Sequence
from typing import Any, Literal

from fastapi import Response

from optbench.views.render.latex import to_latex
from optbench.views.render.markup import to_markdown
from optbench.views.table import Table

Format = Literal["json", "csv", "markdown", "latex"]
MEDIA_TYPES = {"csv": "text/csv", "markdown": "text/markdown", "latex": "application/x-latex"}
EXTENSIONS = {"csv": "csv", "markdown": "md", "latex": "tex"}


def declared(*formats: str) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPES[format]: {"schema": {"type": "string"}} for format in formats}
    return {200: {"content": content}}


def typeset(tables: Sequence[Table], format: str) -> str:
    return to_markdown(tables) if format == "markdown" else to_latex(tables)


def download(text: str, name: str, format: str) -> Response:
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.{EXTENSIONS[format]}"',
        "X-Content-Type-Options": "nosniff",
    }
    return Response(text, headers=headers, media_type=f"{MEDIA_TYPES[format]}; charset=utf-8")
