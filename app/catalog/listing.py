"""Lists a folder without its clutter, and notices when files change."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

# Any other file must be an image: skipping what cannot be read would train on part of the data.
CLUTTER_NAMES = {"__macosx", "@eadir", "icon\r", "readme", "license"}
CLUTTER_SUFFIXES = (
    *(".db", ".ini", ".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".xmp", ".aae"),
    *(".yaml", ".yml", ".log", ".py", ".ipynb", ":zone.identifier"),
)
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".heic", ".ppm", ".pgm", ".pbm", ".jp2", ".tga"),
)
SAMPLED_FILES = 100

Stamp = tuple[int, int, int]


def file_stamps(paths: Iterable[str | Path]) -> list[Stamp]:
    """Return values that change when a file is written, replaced, created or removed."""
    stamps = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path for each image would triple the time
            stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            stamps.append((0, 0, 0))
    return stamps


class Watch:
    """Notices changes to the files and folders that something was read from."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp] = {}

    def add(self, *paths: str) -> None:
        """Watch these paths. Call it before reading them, so that no change is missed."""
        self._stamps.update(zip(paths, file_stamps(paths), strict=True))

    def has_changed(self) -> bool:
        return file_stamps(self._stamps) != list(self._stamps.values())


class Listing:
    """A folder's contents, read only when they are needed."""

    def __init__(self, path: str, watch: Watch) -> None:
        self.path, self.name, self._watch = path, Path(path).name, watch

    @cached_property
    def _entries(self) -> list["Listing | str"]:
        self._watch.add(self.path)
        entries = sorted(filter(_is_content, os.scandir(self.path)), key=lambda entry: entry.name)
        return [Listing(each.path, self._watch) if each.is_dir() else each.path for each in entries]

    @property
    def loose_files(self) -> list[str]:
        return [entry for entry in self._entries if isinstance(entry, str)]

    @property
    def all_folders(self) -> list["Listing"]:
        return [entry for entry in self._entries if isinstance(entry, Listing)]

    @cached_property
    def folders(self) -> list["Listing"]:
        """The folders that hold a file, at any depth."""
        return [folder for folder in self.all_folders if any(folder.files())]

    def files(self) -> Iterator[str]:
        for entry in self._entries:
            yield from [entry] if isinstance(entry, str) else entry.files()

    def shows_images(self) -> bool:
        """Tell whether the first few files include an image. The folder may be of any size."""
        return any(map(is_named_as_image, islice(self.files(), SAMPLED_FILES)))


def is_named_as_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def shows_images(path: Path) -> bool:
    try:
        return Listing(str(path), Watch()).shows_images()
    except OSError:
        return False


def has_train_or_test(path: Path) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(each.name.lower() in ("train", "test") and each.is_dir() for each in entries)
    except OSError:
        return False


def _is_content(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    if name.startswith(".") or name in CLUTTER_NAMES:
        return False
    return entry.is_dir() or not name.endswith(CLUTTER_SUFFIXES)
