"""The built-in sets of images. torchvision gives the addresses of those that are downloaded."""

import gzip
import hashlib
import pickle
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from app.catalog.info import STANDARD_DATASETS, ProblemError
from app.catalog.kinds import DataKind, Download, Tick
from app.catalog.listing import file_stamps
from optbench.schema.catalog import DatasetInfo

if TYPE_CHECKING:
    from app.catalog.arrays import Arrays

# MD5 sums of the unzipped files, in the order of `Arrays`: distributions gzip them anew.
IDX_CHECKSUMS = {
    "MNIST": {
        "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
        "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
    },
    "FashionMNIST": {
        "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
    },
}
UNREADABLE = (OSError, EOFError, zlib.error, tarfile.TarError)
# Where else idx files are looked for. Kaggle calls every download archive.zip.
IDX_FOLDER = re.compile(r"mnist|^archive|^raw$|ubyte$", re.IGNORECASE)
IDX_FOLDER_DEPTH = 3


class BuiltIn(DataKind):
    names: ClassVar[dict[str, str]]  # the data sets of this kind, each with torchvision's name
    is_cached = True

    @classmethod
    def find(cls, data_dir: Path) -> list[Self]:
        return [cls(name, data_dir) for name in cls.names]

    def describe(self) -> DatasetInfo:
        return STANDARD_DATASETS[self.name]

    def is_certain(self) -> bool:
        return True

    @property
    def _published(self) -> Any:
        from torchvision import datasets

        return getattr(datasets, self.names[self.name])


class MnistMini(BuiltIn):
    """A tenth of MNIST, which ships in the package."""

    names: ClassVar = {"mnist-mini": "MNIST"}

    def load(self, tick: Tick) -> "Arrays":
        import numpy as np

        from app.catalog.arrays import Arrays

        with np.load(self.files()[0]) as stored:
            return Arrays(**stored)

    def files(self) -> list[Path]:
        return [Path(__file__).with_name("mnist-mini.npz")]


class Idx(BuiltIn):
    """MNIST or Fashion-MNIST: four idx files, each plain or gzipped."""

    names: ClassVar = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}

    def load(self, tick: Tick) -> "Arrays":
        import numpy as np

        from app.catalog.arrays import Arrays

        arrays: list[Any] = []
        for path, md5, origin in self._files:
            tick()
            content = _verified(path, md5, _unzipped, origin)
            if "labels" in origin.path.name:
                arrays.append(np.frombuffer(content, np.uint8, offset=8).astype(np.int64))
            else:
                pixels = np.frombuffer(content, np.uint8, offset=16)
                arrays.append(pixels.reshape(-1, 1, 28, 28).copy())
        return Arrays(*arrays)

    def files(self) -> list[Path]:
        return [path for path, _, _ in self._files]

    def downloads(self) -> list[Download]:
        return [origin for path, _, origin in self._files if not path.exists()]

    @cached_property
    def _files(self) -> list[tuple[Path, str, Download]]:
        """Each file's path, its checksum once unzipped, and the download that would fetch it."""
        published, files = self._published, []
        for name, zipped_md5 in published.resources:
            urls = [mirror + name for mirror in published.mirrors]
            origin = Download(urls, zipped_md5, self.path / published.__name__ / "raw" / name)
            md5 = IDX_CHECKSUMS[published.__name__][origin.path.stem]
            files.append((self._locate(origin.path, md5), md5, origin))
        return files

    def _locate(self, zipped: Path, md5: str) -> Path:
        """Find a copy of the file that would be downloaded to `zipped`, or return that path."""
        for path in (zipped.with_suffix(""), zipped):
            if path.is_file():
                return path
        # The two sets' files have the same names, so elsewhere only the checksum tells them apart.
        for path in _idx_files(self.path, IDX_FOLDER_DEPTH):
            is_named = path.name.lower().removesuffix(".gz").replace(".", "-") == zipped.stem
            if is_named and _unzipped_md5(path, *file_stamps([path])) == md5:
                return path
        return zipped


def _idx_files(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if "ubyte" in path.name.lower() and path.is_file():
                yield path
            elif depth and IDX_FOLDER.search(path.name):
                yield from _idx_files(path, depth - 1)


def _unzipped(path: Path) -> bytes:
    content = path.read_bytes()
    return gzip.decompress(content) if path.suffix.lower() == ".gz" else content


@lru_cache(maxsize=64)
def _unzipped_md5(path: Path, _stamp: object) -> str | None:
    try:
        return _md5(_unzipped(path))
    except UNREADABLE:
        return None


class Cifar(BuiltIn):
    """CIFAR-10 or CIFAR-100: pickled batches, unpacked or still in their archive."""

    names: ClassVar = {"cifar10": "CIFAR10", "cifar100": "CIFAR100"}

    def load(self, tick: Tick) -> "Arrays":
        import numpy as np

        from app.catalog.arrays import Arrays

        label_key = "labels" if self.name == "cifar10" else "fine_labels"
        arrays = []
        for split in self._published.train_list, self._published.test_list:
            batches = [self._read_batch(name, md5, tick) for name, md5 in split]
            images = np.concatenate([batch["data"] for batch in batches])
            labels = np.concatenate([batch[label_key] for batch in batches], dtype=np.int64)
            arrays += [images.reshape(-1, 3, 32, 32), labels]
        return Arrays(*arrays)

    def files(self) -> list[Path]:
        return [self._archive.path, *self._batches_in(self._folder)]

    def downloads(self) -> list[Download]:
        is_present = self._holds_batches(self._folder) or self._archive.path.exists()
        return [] if is_present else [self._archive]

    @cached_property
    def _archive(self) -> Download:
        published = self._published
        return Download([published.url], published.tgz_md5, self.path / published.filename)

    @cached_property
    def _folder(self) -> Path:
        # Unpacking often puts the folder inside another, named after the archive.
        name: str = self._published.base_folder
        places = [self.path / name, *self.path.glob(f"*/{name}")]
        return next(filter(self._holds_batches, places), places[0])

    def _batches_in(self, folder: Path) -> list[Path]:
        return [folder / name for name, _ in self._published.train_list + self._published.test_list]

    def _holds_batches(self, folder: Path) -> bool:
        return all(path.exists() for path in self._batches_in(folder))

    def _read_batch(self, name: str, md5: str, tick: Tick) -> Any:
        tick()
        archive = self._archive
        if self._holds_batches(self._folder):
            content = _verified(self._folder / name, md5, Path.read_bytes, archive)
        else:
            content = _verified(archive.path, md5, lambda path: _member(path, name), archive)
        # Unpickling is safe here, as the bytes have just matched the published checksum.
        return pickle.loads(content, encoding="latin1")


def _member(path: Path, name: str) -> bytes:
    with tarfile.open(path) as archive:
        for member in archive:
            if Path(member.name).name == name and (file := archive.extractfile(member)):
                return file.read()
    raise tarfile.ReadError(f"it lacks {name}")


def _verified(path: Path, md5: str, read: Callable[[Path], bytes], origin: Download) -> bytes:
    """Read a file, and raise `ProblemError` unless its bytes are the published ones."""
    try:
        content = read(path)
        if _md5(content) == md5:
            return content
        cause = "wrong checksum"
    except UNREADABLE as error:
        cause = str(error)
    raise ProblemError(f"{path} is damaged ({cause}). Delete it. {origin.remedy}")


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
