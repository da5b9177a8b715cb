"""Loads a data set onto the device: decoded once per machine, and kept between jobs."""

import contextlib
import hashlib
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from app.catalog import plugin_of
from app.catalog.arrays import Arrays, call_loader
from app.catalog.datasets import text_of
from app.catalog.listing import file_stamps
from app.catalog.texts import describe_text, read_text
from optbench.schema.catalog import DatasetInfo
from workers.training.data.locking import OnStage, Tick, locked
from workers.training.data.sources import Source, source_of

DECODER_VERSION = 1  # raise it when the same files would decode to other arrays
SPLIT_SEED = 0


@dataclass(frozen=True)
class Dataset:
    info: DatasetInfo
    fingerprint: str


@dataclass(frozen=True)
class Text(Dataset):
    alphabet: str  # in the order of its characters' numbers
    train: Tensor  # jobs train on its head, and validate on its tail
    test: Tensor


@dataclass(frozen=True)
class Images(Dataset):
    train_images: Tensor  # N×C×H×W, from 0 to 255
    train_labels: Tensor
    test_images: Tensor
    test_labels: Tensor
    mean: Tensor  # of each channel of the training images, C×1×1
    deviation: Tensor
    order: Tensor  # a fixed shuffle of the training set, whose head trains and whose tail validates


# One data set only, so that a job's memory reading does not depend on the jobs before it.
_resident: dict[tuple[str, str, torch.device], Dataset] = {}


def load_dataset(
    name: str,
    device: torch.device,
    data_dir: Path,
    cache_dir: Path,
    on_stage: OnStage,
    tick: Tick,
) -> Dataset:
    if loader := plugin_of("dataset", name):
        on_stage("decoding")
        arrays = call_loader(name, loader)
        key = name, _fingerprint(arrays), device
        if key not in _resident:
            _resident.clear()
            _resident[key] = _place(name, arrays, device, tick)
        return _resident[key]

    if file := text_of(name, data_dir):
        key = name, f"{file}{file_stamps([file])}", device
        if key not in _resident:
            _resident.clear()
            _resident[key] = _place_text(name, read_text(file), device)
        return _resident[key]

    source = source_of(name, data_dir)
    key = name, _stamp(source), device
    if key not in _resident:
        _resident.clear()
        origin = hashlib.sha256(bytes(data_dir.resolve() / name)).hexdigest()[:16]
        cache = cache_dir / f"dataset-{origin}.npz"
        with locked(cache.with_suffix(".lock"), on_stage, tick):
            for download in source.missing():
                download.run(on_stage, tick)
            key = name, _stamp(source), device
            decoded = _read_cache(cache, key[1])
            if decoded is None:
                on_stage("decoding")
                decoded = source.decode(tick)
                _write_cache(cache, key[1], decoded)
        _resident[key] = _place(name, decoded, device, tick)
    return _resident[key]


def _stamp(source: Source) -> str:
    files = [str(path) for path in source.files()]
    state = DECODER_VERSION, files, file_stamps(files)
    return hashlib.sha256(pickle.dumps(state)).hexdigest()


def _fingerprint(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _read_cache(path: Path, stamp: str) -> Arrays | None:
    """None if the cache is absent, stale, cut short or fails the zip file's checksums."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            if stored["stamp"] == stamp:
                return Arrays(*(stored[field] for field in Arrays._fields))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        pass
    return None


def _write_cache(path: Path, stamp: str, arrays: Arrays) -> None:
    try:
        np.savez(path, stamp=stamp, **arrays._asdict())
    except OSError:  # a full disk costs the next job its head start, and this one nothing
        with contextlib.suppress(OSError):
            path.unlink()


def _place(name: str, arrays: Arrays, device: torch.device, tick: Tick) -> Images:
    mean, deviation = _channel_moments(torch.from_numpy(arrays.train_images), tick)
    # RandomState's stream is frozen, so the split outlives NumPy's and torch's releases.
    order = np.random.RandomState(SPLIT_SEED).permutation(len(arrays.train_labels))
    tensors = (torch.as_tensor(part, device=device) for part in (*arrays, mean, deviation, order))
    return Images(arrays.describe(name), _fingerprint(arrays), *tensors)


def _place_text(name: str, text: str, device: torch.device) -> Text:
    info, alphabet = describe_text(name, text), "".join(sorted(set(text)))
    numbers = np.zeros(ord(alphabet[-1]) + 1, np.int16)
    numbers[list(map(ord, alphabet))] = range(len(alphabet))
    coded = torch.as_tensor(numbers[np.frombuffer(text.encode("utf-32-le"), "<u4")], device=device)
    fingerprint = hashlib.sha256(text.encode()).hexdigest()[:16]
    return Text(info, fingerprint, alphabet, coded[: info.train_size], coded[info.train_size :])


def _channel_moments(images: Tensor, tick: Tick) -> tuple[Tensor, Tensor]:
    # In float64 the sums of 8-bit pixels are exact, whatever the number of threads.
    sums = torch.zeros(2, images.shape[1], dtype=torch.float64)
    for chunk in torch.split(images, max(1, 2**17 // images[0].numel())):
        tick()
        pixels = chunk.double()
        sums[0] += pixels.sum((0, 2, 3))
        sums[1] += pixels.square_().sum((0, 2, 3))
    mean, mean_square = (sums / images[:, 0].numel())[:, :, None, None]
    deviation = (mean_square - mean.square()).clamp(min=0).sqrt()
    return mean.float(), deviation.where(deviation > 0, 1).float()
