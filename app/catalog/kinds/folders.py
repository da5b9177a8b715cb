"""Folders of images, with a folder for each class."""

import os
import re
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from app.catalog.info import ProblemError, dataset_info, legible
from app.catalog.kinds import DataKind, Priority, Tick
from app.catalog.layouts import read_layout
from app.catalog.listing import Listing, Watch, has_train_or_test, shows_images
from optbench.schema.catalog import DatasetInfo

if TYPE_CHECKING:
    from PIL import Image

    from app.catalog.arrays import Arrays

SAMPLED_IMAGES = 200
LONGEST_SIDE = 128
MAX_DECODED_BYTES = 4 * 2**30
ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz)|7z|rar)$", re.IGNORECASE)
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found")
# The built-in sets' folders and archives, where their names differ from the sets' own.
STANDARD_FILES = re.compile(r"fashionmnist|cifar-100?-(python|batches-py)|.*ubyte", re.IGNORECASE)

Examples = list[tuple[str, int]]  # each image's path and label


class Scan(NamedTuple):
    info: DatasetInfo
    train: Examples
    test: Examples


class ImageFolder(DataKind):
    noun = "image folder"
    ignores_case = is_cached = True

    @classmethod
    def find(cls, data_dir: Path) -> list[Self]:
        """List every folder and archive, so that naming one explains what is wrong with it."""
        found: dict[str, Path] = {}
        for path in sorted(data_dir.glob("[!.]*")):  # a folder sorts before its archive
            if os.path.isdir(path):  # noqa: PTH112 - Path's raises for a link to a forbidden place
                name = legible(path.name)
            elif ARCHIVE.search(path.name):
                name = ARCHIVE.sub("", legible(path.name))
            else:
                continue
            is_standard = STANDARD_FILES.fullmatch(name) and not has_train_or_test(path)
            if not is_standard and path.name not in SYSTEM_FOLDERS:
                found.setdefault(name, path)
        return [cls(name, path) for name, path in sorted(found.items())]

    def describe(self) -> DatasetInfo:
        return self._scan.info

    def load(self, tick: Tick) -> "Arrays":
        from app.catalog.arrays import Arrays

        return Arrays(*self._decode(self._scan.train, tick), *self._decode(self._scan.test, tick))

    def files(self) -> list[str]:
        return [path for path, _ in self._scan.train + self._scan.test]

    def is_certain(self) -> bool:
        return has_train_or_test(self.path)

    def priority(self) -> Priority:
        return Priority.FOLDER if shows_images(self.path) else Priority.GUESS

    @cached_property
    def _scan(self) -> Scan:
        if not self.path.is_dir():
            folder = self.path.parent / self.name
            raise ProblemError(f"{self.path} is an archive. Unpack it into {folder}.")
        return _scan_if_changed(self.path)

    def _decode(self, examples: Examples, tick: Tick) -> tuple[Any, Any]:
        """Return the images, fitted to the folder's shape, and their labels."""
        import numpy as np
        from PIL import Image, ImageOps

        info = self._scan.info
        size = info.width, info.height
        images = np.empty((len(examples), info.channels, info.height, info.width), np.uint8)
        for row, (path, _) in zip(images, examples, strict=True):
            tick()
            image = _read_image(path, max(size)).convert("L" if info.channels == 1 else "RGB")
            if image.size != size:
                image = ImageOps.fit(image, size, Image.Resampling.BICUBIC)
            row[:] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        return images, np.array([label for _, label in examples], np.int64)


# Errors are kept too, or each request would list a folder that is too large again.
_scans: dict[Path, tuple[Watch, Scan | str]] = {}


def _scan_if_changed(root: Path) -> Scan:
    if root not in _scans or _scans[root][0].has_changed():
        watch = Watch()
        try:
            _scans[root] = watch, _scan_folder(root, watch)
        except ProblemError as error:
            if error.__cause__:  # an unreadable image may be readable next time, so keep nothing
                raise
            _scans[root] = watch, str(error)
        except OSError as error:
            raise ProblemError(f"The image folder {root} cannot be read: {error}") from error
    if isinstance(found := _scans[root][1], str):
        raise ProblemError(found)
    return found


def _scan_folder(root: Path, watch: Watch) -> Scan:
    splits = read_layout(Listing(str(root), watch))
    labels = {name: label for label, name in enumerate(sorted(splits[0]))}
    train, test = (
        [(path, labels[name]) for name in sorted(classes) for path in classes[name]]
        for classes in splits
    )
    sample = [path for path, _ in train[:: -(-len(train) // SAMPLED_IMAGES)]]
    watch.add(*sample)
    shape = _common_shape(sample)
    info = dataset_info(legible(root.name), shape, len(labels), len(train), len(test))
    size = (len(train) + len(test)) * info.channels * info.height * info.width
    if size > MAX_DECODED_BYTES:
        raise ProblemError(
            f"{root} would take {size / 2**30:.1f} GiB once decoded, and the limit is "
            f"{MAX_DECODED_BYTES / 2**30:g} GiB. Use fewer or smaller images."
        )
    return Scan(info, train, test)


def _common_shape(paths: list[str]) -> tuple[int, int, int]:
    """Return the most channels and the commonest size among these images."""
    sizes: Counter[tuple[int, int]] = Counter()
    channels = 1
    for path in paths:
        image = _read_image(path, LONGEST_SIDE)
        scale = min(1.0, LONGEST_SIDE / max(image.size))
        sizes[max(1, round(image.height * scale)), max(1, round(image.width * scale))] += 1
        channels = max(channels, len(image.getbands()))
    return channels, *max(sizes, key=lambda size: (sizes[size], size))


def _read_image(path: str, side: int) -> "Image.Image":
    """Read an image as a viewer shows it: upright, opaque, and 8-bit grey or RGB.

    A JPEG may be shrunk while it is read, but not below `side` pixels.
    """
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            image.draft(None, (side, side))
            ImageOps.exif_transpose(image, in_place=True)
            return _flattened(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ProblemError(
            f"{path} cannot be read as an image ({error}). "
            "Replace it with a PNG or JPEG file, or remove it."
        ) from error


def _flattened(image: "Image.Image") -> "Image.Image":
    from PIL import Image

    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers with no fixed range")
    if image.mode.startswith("I"):  # 16 bits, which convert() would clip rather than scale
        return image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    is_grey, is_palette = image.mode in ("1", "L", "LA"), image.mode in ("P", "PA")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if is_palette:
        red, green, blue = image.convert("RGB").split()
        is_grey = red == green == blue
    return image.convert("L" if is_grey else "RGB")
