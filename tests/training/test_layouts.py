"""Folders of images as people have them."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

from app.catalog import ProblemError, dataset_names, describe_dataset, register_dataset
from app.catalog.info import STANDARD_DATASETS
from tests.training.support import load
from workers.training.errors import TrainingError

CLASSES = ("ant", "bee", "cat")
# Of train/CLASS and test/CLASS as the first release read them.
RELEASED_FINGERPRINT = "5de1fd9176f075ac"
LATIN_1 = os.fsdecode(b"caf\xe9")


def fill(folder, count, shade=0, classes=CLASSES):
    """Every image has a shade of its own."""
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            Image.new("L", (4, 4), shade + 30 * label + index).save(folder / name / f"{index}.png")


def add_clutter(root):
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        (folder / ".DS_Store").write_text("junk")
        (folder / "__MACOSX/train/ant").mkdir(parents=True)
        (folder / "__MACOSX/train/ant/._0.png").write_text("junk")
    (root / "annotations").mkdir()
    (root / "annotations/labels.csv").write_text("junk")


@pytest.mark.parametrize(
    ("train", "test", "unused", "unlabelled"),
    [
        ("train", "test", None, None),
        ("train", "test", "val", None),
        ("train", "test", "train_set", None),
        ("train", "val", None, None),
        ("Train", "VALID", None, None),
        ("train", "validation", None, "test"),
        ("train", "val", None, "test/unknown"),
        ("train/train", "valid/valid", None, "test/test"),
        ("training", "testing", None, None),
        ("training_set/training_set", "test_set/test_set", None, None),
        ("seg_train/seg_train", "seg_test/seg_test", None, "seg_pred/seg_pred"),
        ("pets/train", "pets/test", None, None),
        ("pets/train", "pets/test", "samples", None),
        ("archive/Pets v2/Training", "archive/Pets v2/Testing", None, None),
    ],
)
def test_splits_read_alike_under_any_usual_name(data_dir, train, test, unused, unlabelled):
    root = data_dir / "pets"
    fill(root / train, 4)
    fill(root / test, 2, shade=100)
    if unused:
        fill(root / unused, 1, shade=150)
    if unlabelled:
        fill(root, 3, classes=[unlabelled])
    add_clutter(root)
    assert load("pets", data_dir).fingerprint == RELEASED_FINGERPRINT


def test_a_test_class_may_differ_in_case(data_dir):
    fill(data_dir / "pets/train", 4)
    fill(data_dir / "pets/test", 2, shade=100, classes=["ant", "Bee", "CAT"])
    assert load("pets", data_dir).fingerprint == RELEASED_FINGERPRINT


def test_without_labelled_test_images_a_tenth_of_each_class_is_held_out(data_dir):
    for folder in ("plain", "nested/nested", "twice", "twice/twice", "contest/train"):
        fill(data_dir / folder, 20)
    fill(data_dir / "contest", 5, classes=["test"])
    add_clutter(data_dir / "nested")
    data = load("plain", data_dir)
    assert data.test_labels.tolist() == [0, 0, 1, 1, 2, 2]
    shades = np.concatenate([data.train_images, data.test_images])[:, 0, 0, 0]
    assert len(set(shades)) == len(shades) == 60
    assert (shades // 30).tolist() == [*data.train_labels, *data.test_labels]
    assert shades[-6:].tolist() == [
        12,
        2,
        40,
        33,
        65,
        76,
    ]  # or stored results would be of other data
    for name in ("nested", "twice", "contest"):
        assert load(name, data_dir).fingerprint == data.fingerprint


def test_a_train_may_be_a_vehicle(data_dir):
    fill(data_dir / "vehicles", 3, classes=["bus", "car", "train"])
    assert load("vehicles", data_dir).test_labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["set/a.png", "set/b.png"], "has no folders of images.*NAME/CLASS/IMAGE"),
        (["set/rows.csv"], "has no folders of images"),
        (["set/a/x.npy", "set/b/x.npy"], "has no folders of images"),
        (["set/images/a.png", "set/labels.csv"], "at least two classes"),
        (["set/train/a.png", "set/test/b.png"], "a.png is in no class's folder"),
        (["set/a/1.png", "set/b/1.png", "set/2.png"], "2.png is in no class's folder"),
        (["set/a/1.png", "set/b/1.png"], "none is left to test on"),
        (["set/val/a/1.png", "set/val/b/1.png"], "has no train folder"),
        (["set/a/train/x/1.png", "set/b/train/x/1.png"], "has splits of its own"),
        (["set/a_train/x/1.png", "set/b_train/x/1.png"], "both a_train and b_train"),
        (["set.tar.gz"], "is an archive"),
        (["train/a/1.png", "train/b/1.png"], "one part of a data set"),
    ],
)
def test_what_cannot_be_read_is_refused_for_its_layout(data_dir, files, message):
    for name in files:
        (data_dir / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(data_dir / name, format="png")
    (name,) = set(dataset_names(data_dir)) - set(STANDARD_DATASETS)
    with pytest.raises(ProblemError, match=message):
        describe_dataset(name, data_dir)


def test_a_refusal_lasts_only_until_the_folder_is_mended(data_dir):
    fill(data_dir / "pets", 2, classes=["ant"])
    with pytest.raises(ProblemError, match="two classes"):
        describe_dataset("pets", data_dir)
    fill(data_dir / "pets", 2)
    assert describe_dataset("pets", data_dir).classes == 3


def test_other_folders_take_no_data_sets_name(data_dir):
    register_dataset("mine", lambda: [(np.zeros((2, 4, 4), np.uint8), np.arange(2))] * 2)
    for name in ("cifar10", "Mine", "pets/train", "pets/test", "PETS"):
        fill(data_dir / name, 2)
    for name in ("book", "FashionMNIST/raw", "__MACOSX"):
        (data_dir / name).mkdir(parents=True)
    (data_dir / "book.txt").write_text("words " * 200)
    found = {name: describe_dataset(name, data_dir) for name in dataset_names(data_dir)}
    sizes = {name: info.train_size for name, info in found.items() - STANDARD_DATASETS.items()}
    assert sizes == {"pets": 6, "mine": 2, "book": 1080}
    assert found["cifar10"] == STANDARD_DATASETS["cifar10"]


def test_names_that_are_not_utf_8_are_read_or_spelt_out(api, data_dir, start):
    fill(data_dir / LATIN_1, 2, classes=["ant", LATIN_1])
    (data_dir / f"{LATIN_1}s.txt").write_text("words " * 200)
    shutil.copytree(data_dir / LATIN_1, data_dir / "bad")
    (data_dir / "bad/ant/0.png").write_text("junk")
    (data_dir / "bad/ant/1.png").rename(data_dir / f"bad/{LATIN_1}.png")
    catalog = api.get("/catalog")
    assert {r"caf\xe9", r"caf\xe9s"} <= {info["name"] for info in catalog["datasets"]}
    assert r"caf\xe9.png is in no class" in catalog["dataset_errors"]["bad"]
    api.submit(dataset=r"caf\xe9")
    assert load(r"caf\xe9", data_dir).info.classes == 2
    refusal = api.http.post("/jobs", json={"dataset": "bad", "optimizer": "sgd"})
    assert refusal.status_code == 422 and "NAME/CLASS/IMAGE" in refusal.text
    with pytest.raises(TrainingError, match=r"caf\\xe9\.png"):
        start(dataset="bad")
