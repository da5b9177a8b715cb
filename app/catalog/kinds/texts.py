"""Text data sets: the one that ships, and each NAME.txt of the data folder."""

import functools
import hashlib
import lzma
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, Self

from app.catalog.info import STANDARD_DATASETS, ProblemError, legible, text_info
from app.catalog.kinds import DataKind, Tick
from app.catalog.kinds.tokens import TokenFolder
from app.catalog.listing import file_stamps
from optbench.schema.catalog import DatasetInfo

if TYPE_CHECKING:
    from app.catalog.arrays import Tokens

SHAKESPEARE = Path(__file__).with_name("shakespeare.txt.xz")
MAX_BYTES = 128 << 20
FEWEST_CHARACTERS = 1000
MAX_ALPHABET = 20_000


class TextFile(DataKind):
    @classmethod
    def find(cls, data_dir: Path) -> list[Self]:
        """List the texts. The user's own shakespeare, as text or tokens, replaces ours."""
        files = sorted(data_dir.glob("[!.]*.[tT][xX][tT]"))
        own = {legible(file.stem): file for file in files if file.is_file()}
        has_tokens = TokenFolder("shakespeare", data_dir / "shakespeare").is_certain()
        texts = own if has_tokens else {"shakespeare": SHAKESPEARE} | own
        return [cls(name, file) for name, file in texts.items() if name.isprintable()]

    def describe(self) -> DatasetInfo:
        if self.path == SHAKESPEARE:
            return STANDARD_DATASETS[self.name]
        return _describe_file(self.name, self.path, *file_stamps([self.path]))

    def load(self, tick: Tick) -> "Tokens":
        import numpy as np

        from app.catalog.arrays import Tokens

        text = _read_text(self.path)
        info, alphabet = _describe_text(self.name, text), "".join(sorted(set(text)))
        numbers = np.zeros(ord(alphabet[-1]) + 1, np.int16)
        numbers[list(map(ord, alphabet))] = range(len(alphabet))
        tokens = numbers[np.frombuffer(text.encode("utf-32-le"), "<u4")]
        return Tokens(info, hashlib.sha256(text.encode()).hexdigest()[:16], alphabet, tokens)

    def is_certain(self) -> bool:
        return self.name.lower() == "shakespeare"


def _read_text(path: Path) -> str:
    """Read a text, drop its byte-order mark, unify its line ends and compose its accents."""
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


def _describe_text(name: str, text: str) -> DatasetInfo:
    if not 2 <= (alphabet := len(set(text))) <= MAX_ALPHABET:
        raise ProblemError(
            f"The text {name} must have from 2 to {MAX_ALPHABET:,} different characters, "
            f"and has {alphabet:,}."
        )
    return text_info(name, alphabet, len(text))


@functools.lru_cache(maxsize=256)
def _describe_file(name: str, path: Path, _stamp: object) -> DatasetInfo:
    return _describe_text(name, _read_text(path))
