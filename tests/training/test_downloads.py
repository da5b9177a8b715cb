"""Small files in the official layouts, served from loopback in place of the published ones."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from filelock import FileLock
from torchvision import datasets

from app.catalog import ProblemError, dataset_names, describe_dataset
from app.catalog.datasets import find_dataset
from app.catalog.info import STANDARD_DATASETS
from app.catalog.kinds import builtin
from tests.training.support import load
from workers.training.data import download, resident
from workers.training.errors import Unavailable

DIGITS = np.random.default_rng(0).integers(0, 256, (10, 1, 28, 28), np.uint8)
PHOTOS = np.random.default_rng(1).integers(0, 256, (10, 3, 32, 32), np.uint8)
LABELS = list(range(10))
CIFAR = "cifar-10-python.tar.gz"


def md5(content):
    return hashlib.md5(content).hexdigest()


class CancelledError(Exception):
    pass


def cancel():
    raise CancelledError


class Handler(BaseHTTPRequestHandler):
    """Each request meets the next of `server.faults`: a status, a share to cut at, or a word."""

    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append(start)
        content = server.files.get(self.path)
        fault = server.faults.pop(0) if content and server.faults else None
        if content is None or isinstance(fault, int) or start >= len(content):
            self.send_error(404 if content is None else fault or 416)
            return
        if fault == "dropped":
            return
        if fault == "moved":
            self.send_response(302)
            self.send_header("Location", f"{server.url}/moved")
            self.end_headers()
            return
        if fault == "sign-in":
            content = b"<html>"
        if fault == "sign-in" or not server.resumes:
            start = 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", "text/html" if fault == "sign-in" else "application/gzip")
        if fault == "encoded":  # as Apache labels any .gz file
            self.send_header("Content-Encoding", "gzip")
        if server.tells_length:
            self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        if fault == "stalled":
            server.closing.wait()
        else:
            end = int(fault * len(content)) if isinstance(fault, float) else None
            self.wfile.write(content[start:end])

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
    monkeypatch.setitem(builtin.IDX_CHECKSUMS, published.__name__, checksums)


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
    monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(download, "REPORT_SECONDS", 0)
    resident._resident.clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.faults = {}, [], []
        server.resumes = server.tells_length = True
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


def unzipped(server):
    names = [name for name, _ in datasets.MNIST.resources]
    return {name[:-3]: gzip.decompress(server.files[f"/{name}"]) for name in names}


@pytest.mark.parametrize(
    "place",
    [
        "MNIST/raw/{dotted}",
        "MNIST/raw/{name}/{name}",
        "MNIST/raw/{name}/{dotted}",
        "mnist/{dotted}",
        "mnist-dataset/mnist-dataset/{name}",
        "archive/{name}/{name}",
        "{dotted}",
    ],
)
def test_idx_files_may_be_as_kaggle_has_them(server, data_dir, place):
    for name, content in unzipped(server).items():
        path = data_dir / place.format(name=name, dotted=name.replace("-idx", ".idx"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    assert describe_dataset("mnist", data_dir) == STANDARD_DATASETS["mnist"]
    np.testing.assert_array_equal(load("mnist", data_dir).train_images, DIGITS)
    assert not server.requests


def test_another_sets_idx_files_are_not_taken_for_mnists(server, data_dir):
    for name, content in unzipped(server).items():
        (data_dir / name).write_bytes(content[::-1])
    np.testing.assert_array_equal(load("mnist", data_dir).train_images, DIGITS)
    assert dataset_names(data_dir) == list(STANDARD_DATASETS)


@pytest.mark.parametrize("folder", ["", "cifar-100-python", "cifar100"])
def test_cifar_may_be_unpacked(server, data_dir, folder):
    with tarfile.open(fileobj=io.BytesIO(server.files["/cifar-100-python.tar.gz"])) as archive:
        archive.extractall(data_dir / folder, filter="data")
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
    with pytest.raises(ProblemError, match="is damaged") as failure:
        load(name, data_dir)
    assert str(path) in str(failure.value)
    assert f"put it in {path.parent}" in str(failure.value)
    assert path.read_bytes() == damaged


def test_a_cut_download_goes_on_from_there_and_shows_its_progress(server, data_dir):
    server.faults, stages = [0.9], []
    np.testing.assert_array_equal(load("cifar10", data_dir, stages.append).test_images, PHOTOS)
    size = len(server.files[f"/{CIFAR}"])
    assert server.requests == [0, int(0.9 * size)]
    assert f"downloading {CIFAR}: 89% of {size / 1e6:.3g} MB" in stages
    assert [path.name for path in data_dir.glob("[!.]*")] == [CIFAR]


@pytest.mark.parametrize("tells_length", [True, False])
@pytest.mark.parametrize(
    ("faults", "resumes"),
    [
        ([tenths / 10 for tenths in range(1, 10)], True),  # more cuts than there are tries
        ([503, "dropped", 429, 0.5, "stalled", "sign-in", 500], True),
        ([0.9, 0.5], False),
    ],
)
def test_a_download_outlasts_a_bad_network(
    server, data_dir, monkeypatch, faults, resumes, tells_length
):
    monkeypatch.setattr(download, "STALL_SECONDS", 0.5)
    server.faults, server.resumes, server.tells_length = list(faults), resumes, tells_length
    np.testing.assert_array_equal(load("cifar10", data_dir).test_images, PHOTOS)
    assert len(server.requests) == len(faults) + 1
    assert not resumes or server.requests == sorted(server.requests)


@pytest.mark.parametrize(
    ("fault", "message", "tries"),
    [(404, "404", 1), (503, "503", 4), ("stalled", "timed out", 4), ("sign-in", "web page", 4)],
)
def test_a_failed_download_keeps_its_part_and_says_which_file_to_put_where(
    server, data_dir, monkeypatch, fault, message, tries
):
    monkeypatch.setattr(download, "STALL_SECONDS", 0.3)
    server.faults = [0.9, *[fault] * tries]
    with pytest.raises(Unavailable, match=message) as failure:
        load("cifar10", data_dir)
    assert f"Get {CIFAR}" in str(failure.value)
    assert f"put it in {data_dir}" in str(failure.value)
    assert not server.faults
    load("cifar10", data_dir)
    assert server.requests[-1] == int(0.9 * len(server.files[f"/{CIFAR}"]))


@pytest.mark.parametrize("spoil", [lambda b: b"?" * 999, lambda b: b + b"?", lambda b: b])
def test_whatever_part_was_left_the_right_file_arrives(server, data_dir, spoil):
    content = server.files[f"/{CIFAR}"]
    (data_dir / f"{CIFAR}.part").write_bytes(spoil(content))
    load("cifar10", data_dir)
    assert (data_dir / CIFAR).read_bytes() == content


def test_a_download_goes_on_after_a_redirect_and_is_saved_as_it_was_sent(server, data_dir):
    content = server.files["/moved"] = server.files[f"/{CIFAR}"]
    server.faults = [0.5, "moved", "encoded"]
    load("cifar10", data_dir)
    assert (data_dir / CIFAR).read_bytes() == content
    assert server.requests == [0, len(content) // 2, len(content) // 2]


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_download_uses_the_environments_proxy(server, data_dir, monkeypatch, scheme):
    address = server.url.removeprefix("http://")
    monkeypatch.setenv("http_proxy", scheme + address)
    monkeypatch.setenv("all_proxy", f"socks5://{address}")
    monkeypatch.setenv("no_proxy", "fd00::/8")
    # Only a proxy is asked for a whole address.
    server.files[f"{server.url}/{CIFAR}"] = server.files.pop(f"/{CIFAR}")
    np.testing.assert_array_equal(load("cifar10", data_dir).test_images, PHOTOS)


def test_an_unusable_proxy_is_named_unless_it_is_bypassed(server, data_dir, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.replace("http", "gopher"))
    load("cifar100", data_dir)
    monkeypatch.setenv("no_proxy", "fd00::/8")
    with pytest.raises(Unavailable, match="http_proxy is not an HTTP proxy"):
        load("cifar10", data_dir)


def test_a_wrong_file_is_not_kept(server, data_dir):
    server.files[f"/{CIFAR}"] = b"another file"
    with pytest.raises(Unavailable, match="wrong checksum"):
        load("cifar10", data_dir)
    assert not list(data_dir.glob("[!.]*"))
    assert len(server.requests) == 2


def test_two_homes_that_share_the_data_folder_fetch_a_file_once(server, data_dir):
    server.faults = [0.3, 503, 0.6]
    (archive,) = find_dataset("cifar10", data_dir).downloads()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: download.fetch(archive, lambda _: None, lambda: None), range(2)))
    assert archive.path.read_bytes() == server.files[f"/{CIFAR}"]
    assert len(server.requests) == 4


@pytest.mark.parametrize("fault", ["stalled", 503])
def test_a_waiting_download_can_be_cancelled(server, data_dir, monkeypatch, fault):
    monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 2)
    server.faults, ticks = [0.5, fault], []

    def cancel_while_it_waits():
        ticks.extend(server.requests[1:])
        if len(ticks) > 4:
            cancel()

    with pytest.raises(CancelledError):
        load("cifar10", data_dir, tick=cancel_while_it_waits)
    assert (data_dir / f"{CIFAR}.part").stat().st_size == server.requests[-1] > 0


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
    assert data.fingerprint == "eb7a5853f73f7218"  # or stored results would be of other data
    assert data.train_labels.bincount().tolist() == [600] * 10
    assert data.test_labels.bincount().tolist() == [100] * 10
