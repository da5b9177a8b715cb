"""Recognises a log's format from its content, since file names and endings vary."""

import json
import re
from collections.abc import Sequence

from app.logs.cells import NUMBER
from app.logs.formats import bars, delimited, events, patterns, printed, records
from app.logs.names import role_of
from app.logs.table import LogError, Table, Wanted, check_size
from app.logs.writers import writer_of

PACKED = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"PAR1": "a Parquet file; save it as CSV",
    b"version https://git-lfs": "a pointer to a file in Git LFS; fetch it with `git lfs pull`",
}
SAMPLES, SAMPLE_SIZE = 16, 1 << 14  # stretches of the text, from which its format is recognised
COLOURS = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|\0+")
# A progress bar does not end its line, so whatever is printed next runs on from it.
AFTER_BAR = re.compile(r"(\[[\d:]{4,12}<[^\[\]\n]{0,400}+\])(?=[\w{\[])")
NAMED_LOSS = re.compile(rf"loss\w{{0,40}}'?[ :=\[]{{1,20}}'?(?:tensor\()?{NUMBER}", re.IGNORECASE)
RECORD = re.compile(r'^[^\n{]{0,200}\{ ?"', re.MULTILINE)


def read_table(content: bytes, wanted: Wanted, given: Sequence[str] = ()) -> Table:
    """Read a file's bytes, by the `given` patterns if there are any."""
    if events.is_event_file(content):
        return events.read({"": content}, wanted)
    text = _text_of(content)
    if not given and (table := records.read_document(text, wanted)) is not None:
        return table
    check_size(text.count("\n") - delimited.HEADER_LINES)
    if given:
        return patterns.read(text, given, wanted, "printed lines, by pattern")
    stride = max(SAMPLE_SIZE, len(text) // SAMPLES)
    sample = "".join(text[at : at + SAMPLE_SIZE] for at in range(0, len(text), stride))
    sample += text[-SAMPLE_SIZE:] if stride > SAMPLE_SIZE else ""
    if bars.is_keras(sample):
        return bars.read_keras(text, wanted)
    if (writer := writer_of(sample, has_lines=True)).lines:
        lines = [line.strip() for line in writer.lines.splitlines()]
        table = patterns.read(text, lines, wanted, f"printed lines of {writer.name}")
        if "train_loss" in map(role_of, table.names):
            return table
    named = len(NAMED_LOSS.findall(sample))
    if len(RECORD.findall(sample)) > named / 2:
        table = records.read_lines(text, wanted)
        if not named or any("loss" in name.lower() for name in table.names):
            return table
    table = delimited.read(text, wanted, is_first=named > 1)
    return printed.read(text, wanted) if table is None else table


def _text_of(content: bytes) -> str:
    """Decode a file, less a terminal's colours. Each redrawing of a line becomes a line."""
    for signature, what in PACKED.items():
        if content.startswith(signature):
            raise LogError(f"it is {what}")
    text = content.decode(json.detect_encoding(content), errors="replace")
    if not text or text.isspace():
        raise LogError("it is empty")
    if text[:4096].count("\0") > 3:
        raise LogError("it is neither text nor a TensorBoard event file")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    text = re.sub("\b+", "\n", text) if "\b" in text else text
    text = COLOURS.sub("", text) if "\x1b" in text or "\0" in text else text
    return AFTER_BAR.sub("\\1\n", text) if "<" in text else text
