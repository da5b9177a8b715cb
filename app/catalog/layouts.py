"""Finds the training and the test images of each class, however a folder is laid out."""

import hashlib
import os
import re
import unicodedata

from app.catalog.info import ProblemError
from app.catalog.listing import Listing, is_named_as_image

# Such as Training, valid, test_set and seg_train.
SPLIT_NAME = re.compile(
    r"(.+[-_ ])?((?P<train>train(ing)?)|(?P<test>test(ing)?)|(?P<val>val(id(ation)?)?))"
    r"([-_ ]?(set|data|images))?",
    re.IGNORECASE,
)
PART_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
NO_CLASS = {"images", "unknown", "unlabeled", "unlabelled"}
HELD_OUT = 10  # one image in this many, where no test images have labels
ADVICE = (
    "Lay the images out as NAME/CLASS/IMAGE, or as NAME/train/CLASS/IMAGE beside "
    "NAME/test/CLASS/IMAGE."
)

Classes = dict[str, list[str]]  # each class's image paths


def read_layout(root: Listing) -> tuple[Classes, Classes]:
    """Return the training images and the test images."""
    if _is_split(root):
        return _read_splits(root)
    if root.name.lower() in PART_NAMES:
        raise ProblemError(
            f"{root.path} is one part of a data set. Put the parts in a folder of their own, or "
            f"set OPTBENCH_DATA_DIR to the folder above. {ADVICE}"
        )
    if inner := _wrapped(root):
        return read_layout(inner)
    if not any(folder.shows_images() for folder in root.folders):
        raise ProblemError(f"{root.path} has no folders of images. {ADVICE}")
    for folder in root.folders:
        if _is_split(folder):
            raise ProblemError(f"{folder.path} has splits of its own, so it is no class. {ADVICE}")
    _refuse_loose([path for path in root.loose_files if is_named_as_image(path)])
    return _hold_out(root, _training_classes(root))


def _role(folder: Listing) -> str | None:
    found = SPLIT_NAME.fullmatch(folder.name)
    return next(role for role in ("train", "test", "val") if found[role]) if found else None


def _is_split(root: Listing) -> bool:
    """Tell whether a folder holds splits. A `train` of images beside `bus` is a class instead."""
    named = [folder for folder in root.all_folders if _role(folder)]
    if len(set(map(_role, named))) > 1 or any(folder.folders for folder in named):
        return True
    return bool(named) and all(map(_role, root.folders))


def _wrapped(root: Listing) -> Listing | None:
    """Return the folder that unpacking has put inside this one, perhaps beside a second copy."""
    for inner in root.folders:
        if len(root.folders) == 1 and inner.all_folders:
            return inner
        if inner.name.lower() == root.name.lower():
            beside = {folder.name for folder in root.folders} - {inner.name}
            if _is_split(inner) or beside <= {folder.name for folder in inner.folders}:
                return inner
    return None


def _read_splits(root: Listing) -> tuple[Classes, Classes]:
    if not (folder := _split(root, "train")):
        raise ProblemError(f"{root.path} has no train folder. {ADVICE}")
    while len(folder.folders) == 1 and _role(folder.folders[0]) and not folder.loose_files:
        folder = folder.folders[0]
    _refuse_loose(folder.loose_files)
    train = _training_classes(folder)
    others = []
    for role in ("test", "val"):
        if other := _split(root, role):
            others.append(other := _unwrapped(other, train))
            if other.folders:
                _refuse_loose(other.loose_files)
                return train, _test_classes(root, other, train)
    if not others:
        raise ProblemError(f"{root.path} has no test folder, and no val folder. {ADVICE}")
    if not any(other.loose_files for other in others):
        raise ProblemError(f"{others[0].path} holds no images. {ADVICE}")
    return _hold_out(folder, train)


def _split(root: Listing, role: str) -> Listing | None:
    found = [folder for folder in root.all_folders if _role(folder) == role]
    found = [folder for folder in found if folder.name.lower() == role] or found
    if len(found) > 1:
        raise ProblemError(
            f"{root.path} has both {found[0].name} and {found[1].name}. "
            f"Name only the one to use {role}."
        )
    return found[0] if found else None


def _unwrapped(split: Listing, train: Classes) -> Listing:
    """Descend through wrappers such as test/test and test/unknown."""
    if len(split.folders) == 1 and (inner := split.folders[0]).name not in train:
        is_wrapper = _role(inner) or inner.name.lower() in NO_CLASS
        if is_wrapper and not split.loose_files:
            return _unwrapped(inner, train)
    return split


def _refuse_loose(paths: list[str]) -> None:
    if paths:
        raise ProblemError(f"{paths[0]} is in no class's folder. {ADVICE}")


def _classes(split: Listing) -> Classes:
    classes: Classes = {}
    for folder in split.folders:
        classes.setdefault(unicodedata.normalize("NFC", folder.name), []).extend(folder.files())
    return classes


def _training_classes(split: Listing) -> Classes:
    if not (classes := _classes(split)):
        raise ProblemError(f"{split.path} holds no images. {ADVICE}")
    if len(classes) < 2:
        raise ProblemError(f"{split.path} needs images of at least two classes. {ADVICE}")
    return classes


def _test_classes(root: Listing, split: Listing, train: Classes) -> Classes:
    """Return the test images, under the training set's spelling of each class."""
    classes: Classes = {}
    for name, paths in _classes(split).items():
        same = [name] if name in train else [c for c in train if c.casefold() == name.casefold()]
        if len(same) != 1:
            raise ProblemError(
                f"{root.path} has {split.name} images but no training images of class {name}."
            )
        classes.setdefault(same[0], []).extend(paths)
    return classes


def _hold_out(root: Listing, classes: Classes) -> tuple[Classes, Classes]:
    """Set test images aside by a hash of their names, so that every copy is split alike."""

    def name_hash(path: str) -> bytes:
        name = unicodedata.normalize("NFC", path.removeprefix(root.path))
        return hashlib.sha256(os.fsencode(name)).digest()

    train, test = {}, {}
    for name, paths in classes.items():
        count = max(1, len(paths) // HELD_OUT) if len(paths) > 1 else 0
        drawn = sorted(paths, key=name_hash)
        train[name], test[name] = drawn[count:], drawn[:count]
    if not any(test.values()):
        raise ProblemError(f"{root.path} has one image of each class, so none is left to test on.")
    return train, test
