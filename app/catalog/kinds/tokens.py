"""Token files as nanoGPT writes them: a folder with train.bin, val.bin and perhaps meta.pkl."""

import functools
import os
import pickletools
from pathlib import Path
from typing import NamedTuple, Self

from app.catalog.info import ProblemError, legible
from app.catalog.kinds import DataKind, Tick
from app.catalog.listing import file_stamps
from optbench.schema.catalog import DatasetInfo

PARTS = ("train.bin", "val.bin")
GPT2_VOCABULARY = 50_304  # 50,257 rounded up to a multiple of 64, as nanoGPT assumes
MAX_VOCABULARY = 1 << 18
MAX_META_BYTES = 16 << 20
FEWEST_TOKENS = 100
SAMPLED_BLOCKS, BLOCK_BYTES = 16, 1 << 14
HEADERS = {b"\x93NUM": "NumPy's save", b"PK\3\4": "torch.save", b"\x88\xd8\x34\x01": "llm.c"}
ADVICE = "Write it as nanoGPT does: np.array(tokens, dtype=np.uint16).tofile(path)."


class TokenFiles(NamedTuple):
    """Token files, as a `DataKind` loads them. They stay on disk."""

    info: DatasetInfo
    train: Path
    test: Path
    dtype: str


class TokenFolder(DataKind):
    noun = "token folder"

    @classmethod
    def find(cls, data_dir: Path) -> list[Self]:
        """List the folders that have either file, so that naming one explains what it lacks."""
        folders = sorted(data_dir.glob("[!.]*"))
        return [cls(legible(each.name), each) for each in folders if any(_has_parts(each))]

    def describe(self) -> DatasetInfo:
        return self.load(lambda: None).info

    def load(self, tick: Tick) -> TokenFiles:
        try:
            return _inspect(self.name, self.path, *file_stamps(self.files()))
        except OSError as error:
            raise ProblemError(f"{error.filename} cannot be read: {error.strerror}.") from None

    def files(self) -> list[Path]:
        return [self.path / name for name in (*PARTS, "meta.pkl")]

    def is_certain(self) -> bool:
        return all(_has_parts(self.path))


def check_largest(path: Path, largest: int, vocabulary: int) -> None:
    if largest >= vocabulary:
        raise ProblemError(
            f"{path} has the token {largest:,}, and the vocabulary has only {vocabulary:,}. "
            "Give its size as vocab_size in a meta.pkl beside it."
        )


def _has_parts(folder: Path) -> list[bool]:
    # Path's own test raises for a link to a forbidden place.
    return [os.path.isfile(folder / name) for name in PARTS]  # noqa: PTH113


@functools.lru_cache(maxsize=256)
def _inspect(name: str, folder: Path, *_stamps: object) -> TokenFiles:
    vocabulary = _vocabulary(folder / "meta.pkl")
    dtype = "<u2" if vocabulary <= 1 << 16 else "<u4"
    train, test = (folder / part for part in PARTS)
    info = DatasetInfo(
        name=name,
        kind="tokens",
        classes=vocabulary,
        train_size=_count_tokens(train, dtype, vocabulary),
        test_size=_count_tokens(test, dtype, vocabulary),
        default_model="gpt-mini",
    )
    return TokenFiles(info, train, test, dtype)


def _vocabulary(path: Path) -> int:
    """Read `vocab_size` from a pickle's instructions. They are only listed, and never run."""
    if not path.exists():
        return GPT2_VOCABULARY
    with path.open("rb") as file:
        steps = pickletools.genops(file.read(MAX_META_BYTES))
    values = (value for step, value, _ in steps if not step.name.endswith(("PUT", "IZE", "FRAME")))
    try:
        size = next(values) if "vocab_size" in values else None
    except ValueError:
        size = None
    if type(size) is not int or not 2 <= size <= MAX_VOCABULARY:
        raise ProblemError(
            f"{path} must be a pickled dict whose vocab_size is a plain int from 2 to "
            f"{MAX_VOCABULARY:,}. Without the file, the vocabulary is GPT-2's."
        )
    return size


def _count_tokens(path: Path, dtype: str, vocabulary: int) -> int:
    """Count a file's tokens, and check a sample of them. A worker checks them all."""
    import numpy as np

    size, each = path.stat().st_size, np.dtype(dtype).itemsize
    blocks = []
    with path.open("rb") as file:
        for number in range(SAMPLED_BLOCKS):
            file.seek(size * number // SAMPLED_BLOCKS // 8 * 8)
            block = file.read(BLOCK_BYTES)
            blocks.append(block[: len(block) // 8 * 8])
    if writer := HEADERS.get(blocks[0][:4]):
        raise ProblemError(f"{path} begins with the header of {writer}. {ADVICE}")
    if size % each or size < FEWEST_TOKENS * each:
        raise ProblemError(
            f"{path} must hold at least {FEWEST_TOKENS} tokens of {each} bytes each, and has "
            f"{size:,} bytes. {ADVICE}"
        )
    tokens = np.frombuffer(b"".join(blocks), dtype)
    if tokens[1::2].max() < min(4, tokens[::2].max() / 4):  # the upper halves of wider numbers
        raise ProblemError(f"{path} seems to have tokens of more than {each} bytes. {ADVICE}")
    check_largest(path, int(tokens.max()), vocabulary)
    return size // each
