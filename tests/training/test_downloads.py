"""Small files in the official layouts, served from loopback in place of the published ones."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from filelock import FileLock
from torchvision import datasets

from app.problems import dataset_names
from app.problems.info import STANDARD_DATASETS
from tests.training.support import load
from workers.training.data import download, resident, sources
from workers.training.errors import TrainingError

DIGITS = np.random.default_rng(0).integers(0, 256, (10, 1, 28, 28), np.uint8)
PHOTOS = np.random.default_rng(1).integers(0, 256, (10, 3, 32, 32), np.uint8)
LABELS = list(range(10))


def md5(content):
    return hashlib.md5(content).hexdigest()


class CancelledError(Exception):
    pass


def cancel():
    raise CancelledError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(self.path)
        if content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.server.stalls:
            self.server.closing.wait()
        else:
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def publish_idx(server, monkeypatch, published):
    resources, checksums = [], {}
    for name, _ in published.resources:
        plain = struct.pack(">4I", 2051, 10, 28, 28) + DIGITS.tobytes()
        if "labels" in name:
            plain = struct.pack(">2I", 2049, 10) + bytes(LABELS)
        server.files[f"/{name}"] = gzip.compress(plain, mtime=0)
        resources.append((name, md5(server.files[f"/{name}"])))
        checksums[name.removesuffix(".gz")] = md5(plain)
    monkeypatch.setattr(published, "mirrors", [f"{server.url}/dead/", f"{server.url}/"])
    monkeypatch.setattr(published, "resources", resources)
    monkeypatch.setitem(sources.IDX_CHECKSUMS, published.__name__, checksums)


def publish_cifar(server, monkeypatch, published, key):
    batch = {"data": PHOTOS.reshape(10, -1), "coarse_labels": [0] * 10, key: LABELS}
    content, buffer = pickle.dumps(batch), io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for split in ("train_list", "test_list"):
            names = [name for name, _ in getattr(published, split)]
            monkeypatch.setattr(published, split, [[name, md5(content)] for name in names])
            for name in names:
                member = tarfile.TarInfo(f"{published.base_folder}/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    server.files[f"/{published.filename}"] = buffer.getvalue()
    monkeypatch.setattr(published, "url", f"{server.url}/{published.filename}")
    monkeypatch.setattr(published, "tgz_md5", md5(buffer.getvalue()))


@pytest.fixture(autouse=True)
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    resident._resident.clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.stalls = {}, [], False
        server.url, server.closing = f"http://127.0.0.1:{server.server_port}", threading.Event()
        publish_idx(server, monkeypatch, datasets.MNIST)
        publish_idx(server, monkeypatch, datasets.FashionMNIST)
        publish_cifar(server, monkeypatch, datasets.CIFAR10, "labels")
        publish_cifar(server, monkeypatch, datasets.CIFAR100, "fine_labels")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "images", "batches"),
    [
        ("mnist", DIGITS, 1),
        ("fashion-mnist", DIGITS, 1),
        ("cifar10", PHOTOS, 5),
        ("cifar100", PHOTOS, 1),
    ],
)
def test_a_missing_set_is_downloaded_once(server, data_dir, name, images, batches):
    stages = []
    data = load(name, data_dir, stages.append)
    assert (stages[0], stages[-1]) == ("downloading", "decoding")
    np.testing.assert_array_equal(data.train_images, np.concatenate([images] * batches))
    np.testing.assert_array_equal(data.test_images, images)
    assert data.test_labels.tolist() == LABELS
    server.requests.clear()
    assert load(name, data_dir) is data
    resident._resident.clear()
    assert load(name, data_dir).fingerprint == data.fingerprint
    assert not server.requests


def test_idx_files_may_be_plain_or_gzipped_anew(server, data_dir):
    raw = data_dir / "MNIST/raw"
    raw.mkdir(parents=True)
    for name, _ in datasets.MNIST.resources:
        plain = gzip.decompress(server.files[f"/{name}"])
        if "labels" in name:
            (raw / name).write_bytes(gzip.compress(plain, 1))
        else:
            (raw / name.removesuffix(".gz")).write_bytes(plain)
    np.testing.assert_array_equal(load("mnist", data_dir).train_images, DIGITS)
    assert not server.requests


def test_cifar_may_be_unpacked(server, data_dir):
    with tarfile.open(fileobj=io.BytesIO(server.files["/cifar-100-python.tar.gz"])) as archive:
        archive.extractall(data_dir, filter="data")
    assert load("cifar100", data_dir).train_labels.tolist() == LABELS
    assert not server.requests
    assert dataset_names(data_dir) == list(STANDARD_DATASETS)  # its `train` is no image folder


@pytest.mark.parametrize(
    ("name", "file"),
    [("mnist", "MNIST/raw/t10k-images-idx3-ubyte.gz"), ("cifar10", "cifar-10-python.tar.gz")],
)
@pytest.mark.parametrize(
    "spoil", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:999] + b"??" + b[1001:]]
)
def test_a_damaged_file_is_named_and_left_alone(data_dir, name, file, spoil):
    load(name, data_dir)
    path = data_dir / file
    path.write_bytes(damaged := spoil(path.read_bytes()))
    with pytest.raises(TrainingError, match="is damaged") as failure:
        load(name, data_dir)
    assert str(path) in str(failure.value)
    assert f"put it in {path.parent}" in str(failure.value)
    assert path.read_bytes() == damaged


@pytest.mark.parametrize(
    ("fault", "message"), [("missing", "404"), ("wrong", "checksum"), ("stalled", "timed out")]
)
def test_a_failed_download_says_which_file_to_put_where(
    server, data_dir, monkeypatch, fault, message
):
    if fault == "stalled":
        server.stalls = True
        monkeypatch.setattr(download, "STALL_SECONDS", 0.2)
    else:
        server.files["/cifar-10-python.tar.gz"] = None if fault == "missing" else b"<html>"
    with pytest.raises(TrainingError, match=message) as failure:
        load("cifar10", data_dir)
    assert "Get cifar-10-python.tar.gz" in str(failure.value)
    assert f"put it in {data_dir}" in str(failure.value)
    assert not list(data_dir.iterdir())


def test_a_stalled_download_can_be_cancelled(server, data_dir):
    server.stalls = True
    with pytest.raises(CancelledError):
        load("cifar10", data_dir, tick=cancel)


def test_a_worker_waits_for_another_that_has_the_same_set_in_hand(data_dir):
    load("mnist", data_dir)
    resident._resident.clear()
    (cache,) = data_dir.parent.glob("cache/*.npz")
    other, stages = FileLock(cache.with_suffix(".lock")), []
    other.acquire()
    with pytest.raises(CancelledError):
        load("mnist", data_dir, tick=cancel)
    load("mnist", data_dir, stages.append, tick=other.release)
    assert stages == ["waiting for data"]


def test_mnist_mini_is_as_described(data_dir):
    data = load("mnist-mini", data_dir)
    assert data.info == STANDARD_DATASETS["mnist-mini"]
    assert data.train_labels.bincount().tolist() == [600] * 10
    assert data.test_labels.bincount().tolist() == [100] * 10
