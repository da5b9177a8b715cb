"""Lists a data set laid out as NAME/{train,test}/CLASS/*, and chooses its images' shape."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from app.problems.info import DatasetInfo, ProblemError, dataset_info

SPLITS = ("train", "test")
SAMPLED_IMAGES = 200
LONGEST_SIDE = 128
MAX_DECODED_BYTES = 4 * 2**30
# Any other file must be an image: skipping what cannot be read would train on part of the data.
CLUTTER_NAMES = {"__macosx", "@eadir", "icon\r", "readme", "license"}
CLUTTER_SUFFIXES = (
    *(".db", ".ini", ".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".xmp", ".aae"),
    *(".yaml", ".yml", ".log", ".py", ".ipynb", ":zone.identifier"),
)

Examples = list[tuple[str, int]]  # each image's path and label


@dataclass(frozen=True)
class Folder:
    info: DatasetInfo
    train: Examples
    test: Examples
    watched: list[str]  # the folders and sampled images that `info` was read from
    stamps: list[tuple[int, int, int]]


_scans: dict[Path, Folder] = {}


def folder_names(data_dir: Path) -> list[str]:
    """Folders with either split, so that a half-made one gets a message about the other."""
    names = []
    for folder in sorted(data_dir.glob("[!.]*/")):
        try:
            if _split_folders(folder):
                names.append(folder.name)
        except OSError:  # such as lost+found
            continue
    return names


def scan_folder(root: Path) -> Folder:
    known = _scans.get(root)
    if known is None or file_stamps(known.watched) != known.stamps:
        try:
            known = _scans[root] = _scan(root)
        except OSError as error:
            raise ProblemError(f"The image folder {root} cannot be read: {error}") from error
    return known


def file_stamps(paths: Iterable[str | Path]) -> list[tuple[int, int, int]]:
    """Values that change when a file is written, replaced, created or removed."""
    stamps = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path for each image would triple the time
            stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            stamps.append((0, 0, 0))
    return stamps


def _split_folders(root: Path) -> dict[str, Path]:
    named = (entry for entry in os.scandir(root) if entry.name.lower() in SPLITS)
    return {entry.name.lower(): Path(entry) for entry in named if entry.is_dir()}


def _scan(root: Path) -> Folder:
    watched = [str(root)]
    stamps = file_stamps(watched)

    def entries(folder: str) -> list[os.DirEntry[str]]:
        # Stamped before it is listed, so that a file copied in meanwhile shows as a change.
        watched.append(folder)
        stamps.extend(file_stamps([folder]))
        return sorted(filter(_is_content, os.scandir(folder)), key=lambda entry: entry.name)

    def files(folder: str) -> Iterator[str]:
        for entry in entries(folder):
            yield from files(entry.path) if entry.is_dir() else [entry.path]

    def by_class(split: str) -> dict[str, list[str]]:
        layout = f"Lay the images out as {root.name}/{split}/CLASS/IMAGE."
        folder = _split_folders(root).get(split)
        if folder is None:
            raise ProblemError(f"{root} has no {split} folder. {layout}")
        classes: dict[str, list[str]] = {}
        for entry in entries(str(folder)):
            if not entry.is_dir():
                raise ProblemError(f"{entry.path} is in no class's folder. {layout}")
            if paths := list(files(entry.path)):
                classes.setdefault(unicodedata.normalize("NFC", entry.name), []).extend(paths)
        if not classes:
            raise ProblemError(f"{folder} holds no images. {layout}")
        return classes

    splits = [by_class(split) for split in SPLITS]
    labels = {name: label for label, name in enumerate(sorted(splits[0]))}
    if unknown := sorted(splits[1].keys() - labels):
        raise ProblemError(f"{root} has test images but no training images of class {unknown[0]}.")
    if len(labels) < 2:
        raise ProblemError(f"{root} needs training images of at least two classes.")
    train, test = (
        [(path, labels[name]) for name in sorted(classes) for path in classes[name]]
        for classes in splits
    )
    sample = [path for path, _ in train[:: -(-len(train) // SAMPLED_IMAGES)]]
    stamps += file_stamps(sample)
    info = dataset_info(root.name, _common_shape(sample), len(labels), len(train), len(test))
    size = (len(train) + len(test)) * info.channels * info.height * info.width
    if size > MAX_DECODED_BYTES:
        raise ProblemError(
            f"{root} would take {size / 2**30:.1f} GiB once decoded, and the limit is "
            f"{MAX_DECODED_BYTES / 2**30:g} GiB. Use fewer or smaller images."
        )
    return Folder(info, train, test, watched + sample, stamps)


def _is_content(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    if name.startswith(".") or name in CLUTTER_NAMES:
        return False
    return entry.is_dir() or not name.endswith(CLUTTER_SUFFIXES)


def _common_shape(paths: list[str]) -> tuple[int, int, int]:
    from app.problems.images import read_image

    sizes: Counter[tuple[int, int]] = Counter()
    channels = 1
    for path in paths:
        image = read_image(path, LONGEST_SIDE)
        scale = min(1.0, LONGEST_SIDE / max(image.size))
        sizes[max(1, round(image.height * scale)), max(1, round(image.width * scale))] += 1
        channels = max(channels, len(image.getbands()))
    return channels, *max(sizes, key=lambda size: (sizes[size], size))
