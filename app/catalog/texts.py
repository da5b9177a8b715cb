"""Text data sets: the one that ships, and each NAME.txt of the data folder."""

import functools
import lzma
import unicodedata
from pathlib import Path

from app.catalog.info import ProblemError, text_info
from app.catalog.listing import file_stamps
from app.catalog.names import legible
from optbench.schema.catalog import DatasetInfo

SHAKESPEARE = Path(__file__).with_name("shakespeare.txt.xz")
MAX_BYTES = 128 << 20
FEWEST_CHARACTERS = 1000
MAX_ALPHABET = 20_000


def text_files(data_dir: Path) -> dict[str, Path]:
    files = sorted(data_dir.glob("[!.]*.[tT][xX][tT]"))
    named = {legible(file.stem): file for file in files if file.is_file()}
    return {name: file for name, file in named.items() if name.isprintable()}


def read_text(path: Path) -> str:
    """Without a byte-order mark, with plain line ends, and with accents composed."""
    if path == SHAKESPEARE:
        return lzma.decompress(path.read_bytes()).decode()
    advice = "Save it as UTF-8 text."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ProblemError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
        text = unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ProblemError(f"{path} is not UTF-8: see byte {error.start:,}. {advice}") from None
    except OSError as error:
        raise ProblemError(f"{path} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise ProblemError(f"{path} is not UTF-8 text: it has NUL bytes, as UTF-16 has. {advice}")
    if len(text) < FEWEST_CHARACTERS:
        raise ProblemError(
            f"{path} is too short: it has {len(text):,} characters, and training and testing "
            f"need {FEWEST_CHARACTERS:,}."
        )
    return text


def describe_text(name: str, text: str) -> DatasetInfo:
    if not 2 <= (alphabet := len(set(text))) <= MAX_ALPHABET:
        raise ProblemError(
            f"The text {name} must have from 2 to {MAX_ALPHABET:,} different characters, "
            f"and has {alphabet:,}."
        )
    return text_info(name, alphabet, len(text))


def describe_file(name: str, path: Path) -> DatasetInfo:
    return _describe_file(name, path, *file_stamps([path]))


@functools.lru_cache(maxsize=256)
def _describe_file(name: str, path: Path, _stamp: object) -> DatasetInfo:
    return describe_text(name, read_text(path))
