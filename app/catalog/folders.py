"""Lists a folder of images, and chooses their shape."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from app.catalog.info import ProblemError, dataset_info
from app.catalog.layouts import read_layout
from app.catalog.listing import Listing, Watch
from app.catalog.names import legible
from optbench.schema.catalog import DatasetInfo

SAMPLED_IMAGES = 200
LONGEST_SIDE = 128
MAX_DECODED_BYTES = 4 * 2**30

Examples = list[tuple[str, int]]  # each image's path and label


@dataclass(frozen=True)
class Folder:
    info: DatasetInfo
    train: Examples
    test: Examples


# A refusal is kept too, or each look at the catalog would list a folder that is too large again.
_scans: dict[Path, tuple[Watch, Folder | str]] = {}


def scan_folder(root: Path) -> Folder:
    if root not in _scans or _scans[root][0].has_changed():
        watch = Watch()
        try:
            _scans[root] = watch, _scan(root, watch)
        except ProblemError as error:
            if error.__cause__:  # an image that could not be read may be at the next try
                raise
            _scans[root] = watch, str(error)
        except OSError as error:
            raise ProblemError(f"The image folder {root} cannot be read: {error}") from error
    if isinstance(found := _scans[root][1], str):
        raise ProblemError(found)
    return found


def _scan(root: Path, watch: Watch) -> Folder:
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
    return Folder(info, train, test)


def _common_shape(paths: list[str]) -> tuple[int, int, int]:
    from app.catalog.images import read_image

    sizes: Counter[tuple[int, int]] = Counter()
    channels = 1
    for path in paths:
        image = read_image(path, LONGEST_SIDE)
        scale = min(1.0, LONGEST_SIDE / max(image.size))
        sizes[max(1, round(image.height * scale)), max(1, round(image.width * scale))] += 1
        channels = max(channels, len(image.getbands()))
    return channels, *max(sizes, key=lambda size: (sizes[size], size))
