"""Loads a data set onto the device: decoded once per machine, and kept between jobs."""

import contextlib
import hashlib
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torchvision  # noqa: F401 - the built-in sets need it, and no job should wait for its import
from torch import Tensor

from app.catalog.arrays import Arrays, Tokens
from app.catalog.datasets import find_dataset
from app.catalog.kinds import DataKind, Tick
from app.catalog.kinds.tokens import TokenFiles
from app.catalog.listing import file_stamps
from app.catalog.tables.columns import Columns
from optbench.problem import Problem
from workers.training.data.batches import Dataset, fixed_order
from workers.training.data.locking import OnStage, locked
from workers.training.data.problems import place_problem
from workers.training.data.tables import Table
from workers.training.data.text import Text
from workers.training.data.tokens import map_tokens

DECODER_VERSION = 1  # raise it when the same files would decode to other arrays
__all__ = ["Dataset", "Images", "Text", "load_dataset"]


@dataclass(frozen=True)
class Images(Dataset):
    train_images: Tensor  # N×C×H×W, from 0 to 255
    train_labels: Tensor
    test_images: Tensor
    test_labels: Tensor
    mean: Tensor  # of each channel of the training images, C×1×1
    deviation: Tensor
    order: (
        Tensor  # a fixed shuffle of the training set: jobs train on its start, validate on its end
    )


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
    """Return a data set on the device, and load it only if it differs from the last job's."""
    source = find_dataset(name, data_dir)
    if not source.files():  # then only the data itself shows a change
        on_stage("decoding")
        decoded = source.load(tick)
        if isinstance(decoded, Problem):  # it holds code, so each job gets its own
            _resident.clear()
            return place_problem(name, decoded, device, tick)
        assert isinstance(decoded, Arrays)
        stamp = decoded.fingerprint
    elif (name, stamp := _stamp(source), device) not in _resident:
        _resident.clear()
        if source.is_cached:
            origin = hashlib.sha256(bytes(data_dir.resolve() / name)).hexdigest()[:16]
            stamp, decoded = _load_cached(
                source, cache_dir / f"dataset-{origin}.npz", on_stage, tick
            )
        else:
            _fetch_missing(source, on_stage, tick)
            stamp, decoded = _stamp(source), source.load(tick)
    key = name, stamp, device
    if key not in _resident:
        _resident.clear()
        if isinstance(decoded, Tokens):
            _resident[key] = _place_text(decoded, device)
        elif isinstance(decoded, Columns):
            _resident[key] = Table(decoded.info, decoded.fingerprint, decoded.columns, device)
        elif isinstance(decoded, TokenFiles):
            record = cache_dir / f"tokens-{stamp[:32]}.hash"
            _resident[key] = map_tokens(decoded, device, record, on_stage, tick)
        elif isinstance(decoded, Arrays):
            _resident[key] = _place_images(name, decoded, device, tick)
    return _resident[key]


def _load_cached(
    source: DataKind, cache: Path, on_stage: OnStage, tick: Tick
) -> tuple[str, Arrays | Tokens | TokenFiles | Columns | Problem]:
    """Return the files' stamp and their data, which only one process on a machine decodes."""
    with locked(cache.with_suffix(".lock"), on_stage, tick):
        _fetch_missing(source, on_stage, tick)
        stamp = _stamp(source)
        if cached := _read_cache(cache, stamp):
            return stamp, cached
        on_stage("decoding")
        decoded = source.load(tick)
        if isinstance(decoded, Arrays):
            _write_cache(cache, stamp, decoded)
        return stamp, decoded


def _fetch_missing(source: DataKind, on_stage: OnStage, tick: Tick) -> None:
    for download in source.downloads():
        from workers.training.data.download import fetch  # few workers ever need httpx

        fetch(download, on_stage, tick)


def _stamp(source: DataKind) -> str:
    """Return a value that changes whenever one of the data set's files does."""
    files = [str(path) for path in source.files()]
    state = DECODER_VERSION, files, file_stamps(files)
    return hashlib.sha256(pickle.dumps(state)).hexdigest()


def _read_cache(path: Path, stamp: str) -> Arrays | None:
    """Return the cached arrays, or None if the file is absent, stale or damaged."""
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
    except OSError:  # on a full disk this job can still run, and the next decodes again
        with contextlib.suppress(OSError):
            path.unlink()


def _place_images(name: str, arrays: Arrays, device: torch.device, tick: Tick) -> Images:
    mean, deviation = _channel_moments(torch.from_numpy(arrays.train_images), tick)
    order = fixed_order(len(arrays.train_labels))
    tensors = (torch.as_tensor(part, device=device) for part in (*arrays, mean, deviation, order))
    return Images(arrays.describe(name), arrays.fingerprint, *tensors)


def _place_text(text: Tokens, device: torch.device) -> Text:
    numbers, size = torch.as_tensor(text.numbers, device=device), text.info.train_size
    return Text(text.info, text.fingerprint, text.alphabet, numbers[:size], numbers[size:])


def _channel_moments(images: Tensor, tick: Tick) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation of each channel."""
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
