"""Finds a data set by its name."""

import os
import re
from pathlib import Path

from app.catalog.folders import scan_folder
from app.catalog.info import STANDARD_DATASETS, ProblemError
from app.catalog.listing import has_train_or_test, shows_images
from app.catalog.names import legible
from app.catalog.plugins import describe_plugin, plugin_of, registered
from app.catalog.texts import SHAKESPEARE, describe_file, text_files
from optbench.schema.catalog import DatasetInfo

ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz)|7z|rar)$", re.IGNORECASE)
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found")
# What the standard sets come in, apart from folders with their own names.
STANDARD_FILES = re.compile(r"fashionmnist|cifar-100?-(python|batches-py)|.*ubyte", re.IGNORECASE)


def dataset_names(data_dir: Path) -> list[str]:
    """With what only may be meant as one, so that naming it gets a message about its layout."""
    names = [*STANDARD_DATASETS, *_folders(data_dir), *registered("dataset"), *_own_texts(data_dir)]
    return list(dict.fromkeys(names))


def describe_dataset(name: str, data_dir: Path) -> DatasetInfo:
    try:
        return _describe(name, data_dir)
    except ProblemError as error:
        raise ProblemError(legible(str(error))) from error


def _describe(name: str, data_dir: Path) -> DatasetInfo:
    if (file := text_of(name, data_dir)) and file != SHAKESPEARE:
        return describe_file(name, file)
    if folder := folder_of(name, data_dir):
        return scan_folder(folder).info
    if plugin_of("dataset", name):
        return describe_plugin(name)
    return STANDARD_DATASETS[name]


def text_of(name: str, data_dir: Path) -> Path | None:
    """The file of the text with this name, or None for images."""
    if name in STANDARD_DATASETS and name != "shakespeare":
        return None
    return ({"shakespeare": SHAKESPEARE} | _own_texts(data_dir)).get(name)


def _own_texts(data_dir: Path) -> dict[str, Path]:
    """A file that is named after a set of images is taken for a note about them."""
    images = [*STANDARD_DATASETS, *_folders(data_dir), *registered("dataset")]
    taken = {name.lower() for name in images} - {"shakespeare"}
    return {name: file for name, file in text_files(data_dir).items() if name.lower() not in taken}


def _folders(data_dir: Path) -> dict[str, Path]:
    """By name. One without a `train` or a `test` gives way to another data set of its name."""
    entries = [path for path in sorted(data_dir.glob("[!.]*")) if path.name not in SYSTEM_FOLDERS]
    found = {legible(path.name): path for path in entries if has_train_or_test(path)}
    taken = {name.lower() for name in (*STANDARD_DATASETS, *registered("dataset"), *found)}
    texts = {name.lower() for name in text_files(data_dir)}
    for path in entries:  # a folder sorts before its archive
        if os.path.isdir(path):  # noqa: PTH112 - Path's raises for a link to a forbidden place
            name = legible(path.name)
        elif ARCHIVE.search(path.name):
            name = ARCHIVE.sub("", legible(path.name))
        else:
            continue
        is_taken = name.lower() in taken or (name.lower() in texts and not shows_images(path))
        if not is_taken and not STANDARD_FILES.fullmatch(name):
            found.setdefault(name, path)
    return dict(sorted(found.items()))


def folder_of(name: str, data_dir: Path) -> Path | None:
    """The image folder with this name, or None for a standard or plug-in data set."""
    folders = [path for found, path in _folders(data_dir).items() if found.lower() == name.lower()]
    is_other = name in STANDARD_DATASETS or plugin_of("dataset", name) is not None
    if not folders and not is_other:
        choices = ", ".join(dataset_names(data_dir))
        raise ProblemError(f"There is no data set {name!r} in {data_dir}; choose from {choices}.")
    if len(folders) + is_other > 1:
        raise ProblemError(
            f"The image folder {folders[0]} has the name of another data set, "
            "letter case aside. Rename the folder."
        )
    if folders and not folders[0].is_dir():
        raise ProblemError(f"{folders[0]} is an archive. Unpack it into {data_dir / name}.")
    return folders[0] if folders else None
