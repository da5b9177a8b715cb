"""Recognises a log's format from its content, since file names and endings vary."""

import json
import re

from app.logs.formats import delimited, events, keras, printed, records
from app.logs.table import LogError, Table, Wanted

PACKED = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"PAR1": "a Parquet file; save it as CSV",
    b"version https://git-lfs": "a pointer to a file in Git LFS; fetch it with `git lfs pull`",
}
HEAD = 1 << 20  # the format is recognised from this many characters
COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
JSON_START = re.compile(r'^(\{\s*$|\[\s*[{\]]|[^\n{"]{0,80}\{\s*")', re.MULTILINE)


def read_table(content: bytes, wanted: Wanted) -> Table:
    if events.is_event_file(content):
        return events.read({"": content}, wanted)
    for signature, what in PACKED.items():
        if content.startswith(signature):
            raise LogError(f"it is {what}")
    text = content.decode(json.detect_encoding(content), errors="replace")
    if not text or text.isspace():
        raise LogError("it is empty")
    if text[:4096].count("\0") > 3:
        raise LogError("it is neither text nor a TensorBoard event file")
    is_object, head = text.lstrip()[0] == "{", _plain(text[:HEAD])
    if not is_object and keras.is_console_output(head):
        return keras.read(_plain(text), wanted)
    if printed.is_printed(head):
        return printed.read(_plain(text), wanted)
    if is_object or JSON_START.search(text[:4096]):
        return records.read(text, wanted)
    return delimited.read(text, wanted)


def _plain(output: str) -> str:
    """Remove a terminal's colours, and the non-breaking spaces of text copied from a web page."""
    return COLOURS.sub("", output).replace("\xa0", " ")
