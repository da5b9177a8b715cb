"""Finds a data set by its name."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from app.problems.folders import folder_names, scan_folder
from app.problems.info import STANDARD_DATASETS, DatasetInfo, ProblemError
from app.problems.plugins import plugin_of, registered
from app.problems.texts import SHAKESPEARE, describe_file, text_files

# Nothing tells when the files behind a plug-in's loader change, so its description expires.
PLUGIN_DESCRIPTION_SECONDS = 60


def dataset_names(data_dir: Path) -> list[str]:
    return list(dict.fromkeys([*_other_than_files(data_dir), *_own_texts(data_dir)]))


def describe_dataset(name: str, data_dir: Path) -> DatasetInfo:
    if (file := text_of(name, data_dir)) and file != SHAKESPEARE:
        return describe_file(name, file)
    if folder := folder_of(name, data_dir):
        return scan_folder(folder).info
    if loader := plugin_of("dataset", name):
        return _describe_plugin(name, loader, time.monotonic() // PLUGIN_DESCRIPTION_SECONDS)
    return STANDARD_DATASETS[name]


def text_of(name: str, data_dir: Path) -> Path | None:
    """The file of the text with this name, or None for images."""
    if name in STANDARD_DATASETS and name != "shakespeare":
        return None
    return ({"shakespeare": SHAKESPEARE} | _own_texts(data_dir)).get(name)


def _own_texts(data_dir: Path) -> dict[str, Path]:
    """A file that is named after a set of images is taken for a note about them."""
    taken = {name.lower() for name in _other_than_files(data_dir)} - {"shakespeare"}
    return {name: file for name, file in text_files(data_dir).items() if name.lower() not in taken}


def _other_than_files(data_dir: Path) -> list[str]:
    return [*STANDARD_DATASETS, *folder_names(data_dir), *registered("dataset")]


def folder_of(name: str, data_dir: Path) -> Path | None:
    """The image folder with this name, or None for a standard or plug-in data set."""
    folders = [found for found in folder_names(data_dir) if found.lower() == name.lower()]
    is_other = name in STANDARD_DATASETS or plugin_of("dataset", name) is not None
    if not folders and not is_other:
        choices = ", ".join(dataset_names(data_dir))
        raise ProblemError(f"There is no data set {name!r} in {data_dir}; choose from {choices}.")
    if len(folders) + is_other > 1:
        raise ProblemError(
            f"The image folder {data_dir / folders[0]} has the name of another data set, "
            "letter case aside. Rename the folder."
        )
    return data_dir / folders[0] if folders else None


@functools.lru_cache(maxsize=64)
def _describe_plugin(name: str, loader: Callable[[], Any], _period: float) -> DatasetInfo:
    from app.problems.arrays import call_loader

    return call_loader(name, loader).describe(name)
