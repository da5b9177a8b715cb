"""Where each kind of data set lies, and how it is decoded."""

import functools
import gzip
import hashlib
import pickle
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torchvision import datasets

from app.catalog.arrays import Arrays
from app.catalog.datasets import folder_of
from app.catalog.folders import Examples, Folder, scan_folder
from app.catalog.images import read_image
from app.catalog.listing import file_stamps
from workers.training.data.download import Download
from workers.training.data.locking import Tick
from workers.training.errors import TrainingError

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


class Source(Protocol):
    def files(self) -> Iterable[str | Path]:
        """Every file whose change would change the data."""

    def missing(self) -> list[Download]: ...

    def decode(self, tick: Tick) -> Arrays: ...


def source_of(name: str, data_dir: Path) -> Source:
    if folder := folder_of(name, data_dir):
        return ImageFolder(scan_folder(folder))
    standard: dict[str, Callable[[], Source]] = {
        "mnist": lambda: Idx(datasets.MNIST, data_dir),
        "fashion-mnist": lambda: Idx(datasets.FashionMNIST, data_dir),
        "cifar10": lambda: Cifar(datasets.CIFAR10, data_dir, "labels"),
        "cifar100": lambda: Cifar(datasets.CIFAR100, data_dir, "fine_labels"),
        "mnist-mini": lambda: Shipped(Path(__file__).with_name("mnist-mini.npz")),
    }
    return standard[name]()


class Idx:
    """MNIST or Fashion-MNIST: four idx files, each plain or gzipped."""

    def __init__(self, published: Any, data_dir: Path) -> None:
        self.checksums = IDX_CHECKSUMS[published.__name__]
        folder = data_dir / published.__name__ / "raw"
        self.downloads = {
            name.removesuffix(".gz"): Download(
                [mirror + name for mirror in published.mirrors], md5, folder / name
            )
            for name, md5 in published.resources
        }
        self.paths = {name: self._find(name, data_dir) for name in self.downloads}

    def files(self) -> list[Path]:
        return list(self.paths.values())

    def missing(self) -> list[Download]:
        return [self.downloads[name] for name, path in self.paths.items() if not path.exists()]

    def decode(self, tick: Tick) -> Arrays:
        return Arrays(*(self._read(name, tick) for name in self.downloads))

    def _find(self, name: str, data_dir: Path) -> Path:
        """Where the file is, or else where it will be downloaded to."""
        zipped = self.downloads[name].path
        for path in (zipped.with_name(name), zipped):
            if path.is_file():
                return path
        # The two sets' files have the same names, so elsewhere only the content tells.
        for path in _idx_files(data_dir, IDX_FOLDER_DEPTH):
            is_named = path.name.lower().removesuffix(".gz").replace(".", "-") == name
            if is_named and _unzipped_md5(path, *file_stamps([path])) == self.checksums[name]:
                return path
        return zipped

    def _read(self, name: str, tick: Tick) -> NDArray[Any]:
        tick()
        path, download = self.paths[name], self.downloads[name]
        content = _verified(path, self.checksums[name], lambda: _unzipped(path), download)
        if "labels" in name:
            return np.frombuffer(content, np.uint8, offset=8).astype(np.int64)
        return np.frombuffer(content, np.uint8, offset=16).reshape(-1, 1, 28, 28).copy()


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


@functools.lru_cache(maxsize=64)
def _unzipped_md5(path: Path, _stamp: object) -> str | None:
    try:
        return _md5(_unzipped(path))
    except UNREADABLE:
        return None


class Cifar:
    """CIFAR-10 or CIFAR-100: pickled batches, unpacked or still in their archive."""

    def __init__(self, published: Any, data_dir: Path, label_key: str) -> None:
        self.archive = Download([published.url], published.tgz_md5, data_dir / published.filename)
        self.splits = [dict(published.train_list), dict(published.test_list)]
        self.checksums = self.splits[0] | self.splits[1]
        self.label_key = label_key
        # Unpacking often puts the folder inside another, named after the archive.
        places = [data_dir / published.base_folder, *data_dir.glob(f"*/{published.base_folder}")]
        self.folder: Path = next(filter(self._holds_batches, places), places[0])

    def files(self) -> list[Path]:
        return [self.archive.path, *(self.folder / name for name in self.checksums)]

    def missing(self) -> list[Download]:
        return [] if self._is_unpacked() or self.archive.path.exists() else [self.archive]

    def decode(self, tick: Tick) -> Arrays:
        arrays = []
        for split in self.splits:
            # Unpickling is safe here, as the bytes have just matched the published checksum.
            batches = [pickle.loads(self._read(name, tick), encoding="latin1") for name in split]
            images = np.concatenate([batch["data"] for batch in batches])
            labels = np.concatenate([batch[self.label_key] for batch in batches], dtype=np.int64)
            arrays += [images.reshape(-1, 3, 32, 32), labels]
        return Arrays(*arrays)

    def _is_unpacked(self) -> bool:
        return self._holds_batches(self.folder)

    def _holds_batches(self, folder: Path) -> bool:
        return all((folder / name).exists() for name in self.checksums)

    def _read(self, name: str, tick: Tick) -> bytes:
        tick()
        path, md5 = self.folder / name, self.checksums[name]
        if self._is_unpacked():
            return _verified(path, md5, path.read_bytes, self.archive)
        return _verified(self.archive.path, md5, lambda: self._member(name), self.archive)

    def _member(self, name: str) -> bytes:
        with tarfile.open(self.archive.path) as archive:
            for member in archive:
                if Path(member.name).name == name and (file := archive.extractfile(member)):
                    return file.read()
        raise tarfile.ReadError(f"it lacks {name}")


@dataclass
class Shipped:
    path: Path

    def files(self) -> list[Path]:
        return [self.path]

    def missing(self) -> list[Download]:
        return []

    def decode(self, tick: Tick) -> Arrays:
        with np.load(self.path) as stored:
            return Arrays(**stored)


@dataclass
class ImageFolder:
    folder: Folder

    def files(self) -> list[str]:
        return [path for path, _ in self.folder.train + self.folder.test]

    def missing(self) -> list[Download]:
        return []

    def decode(self, tick: Tick) -> Arrays:
        return Arrays(*self._read(self.folder.train, tick), *self._read(self.folder.test, tick))

    def _read(self, examples: Examples, tick: Tick) -> tuple[NDArray[Any], NDArray[Any]]:
        info = self.folder.info
        size = info.width, info.height
        images = np.empty((len(examples), info.channels, info.height, info.width), np.uint8)
        for row, (path, _) in zip(images, examples, strict=True):
            tick()
            image = read_image(path, max(size)).convert("L" if info.channels == 1 else "RGB")
            if image.size != size:
                image = ImageOps.fit(image, size, Image.Resampling.BICUBIC)
            row[:] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        return images, np.array([label for _, label in examples], np.int64)


def _verified(path: Path, md5: str, read: Callable[[], bytes], origin: Download) -> bytes:
    """The bytes of a file, if they are the published ones."""
    try:
        content = read()
        if _md5(content) == md5:
            return content
        cause = "wrong checksum"
    except UNREADABLE as error:
        cause = str(error)
    raise TrainingError(f"{path} is damaged ({cause}). Delete it. {origin.remedy}")


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
