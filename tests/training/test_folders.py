import shutil

import numpy as np
import pytest
from PIL import Image

from app.catalog import ProblemError, dataset_names, describe_dataset
from app.catalog.kinds import folders
from tests.training.support import load
from workers.training.data import resident
from workers.training.errors import TrainingError

RAMP = (np.arange(12 * 10).reshape(12, 10) * 2).astype(np.uint8)
COLOUR = np.stack([RAMP, RAMP[::-1], 255 - RAMP], axis=2)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def make(root, pixels):
    for split, count in (("train", 4), ("test", 1)):
        for name in ("ant", "bee", "cat"):
            for index in range(count):
                save(root / split / name / f"{index}.png", pixels)
    return root


@pytest.fixture
def pets(data_dir):
    return make(data_dir / "Pets", COLOUR)


def test_a_folder_is_a_data_set(pets, data_dir, start):
    assert "Pets" in dataset_names(data_dir)
    info = describe_dataset("Pets", data_dir)
    assert list(info.model_dump().values()) == ["Pets", "images", 3, 12, 10, 3, 12, 3, "3c3d"]
    run = start(dataset="Pets", model="3c3d", train_size=10, validation_size=2, epochs=1)
    assert run.data.info == info
    assert next(run.epochs()).test_accuracy == 1 / 3  # the images are all alike


def test_clutter_is_ignored(pets, data_dir):
    clean = load("Pets", data_dir).fingerprint
    for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._0.png", "notes.TXT"):
        for folder in (pets, pets / "train", pets / "train/ant"):
            (folder / name).write_text("junk")
    save(pets / "train/.ipynb_checkpoints/0.png", RAMP)
    (pets / "train/empty").mkdir()
    resident._resident.clear()
    assert load("Pets", data_dir).fingerprint == clean


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(COLOUR).transpose(Image.Transpose.ROTATE_90), {"exif": exif}


@pytest.mark.parametrize(
    ("pixels", "name", "image", "options"),
    [
        (COLOUR, "0.PNG", Image.fromarray(COLOUR).convert("RGBA"), {}),
        (COLOUR, "0.png", Image.fromarray(COLOUR).quantize(256), {}),
        (COLOUR, "0.png", *rotated()),
        (COLOUR, "0.tiff", Image.fromarray(COLOUR).convert("CMYK"), {}),
        (COLOUR, "deeper/0.BMP", COLOUR, {}),
        (COLOUR, "0", COLOUR, {"format": "png"}),
        (RAMP, "0.png", RAMP.astype(np.uint16) * 257, {}),
        (RAMP, "0.tif", RAMP.astype(">u2") * np.array(257, ">u2"), {}),
        (RAMP, "0.gif", Image.fromarray(RAMP).quantize(256), {}),
        (RAMP, "0.png", np.stack([0 * RAMP, 255 - RAMP], axis=2), {}),  # black ink, on nothing
    ],
)
def test_a_file_reads_like_a_clean_one(data_dir, pixels, name, image, options):
    root = make(data_dir / "set", pixels)
    (root / "train/ant/0.png").unlink()
    save(root / "train/ant" / name, image, **options)
    images = load("set", data_dir).train_images.permute(0, 2, 3, 1).numpy()
    np.testing.assert_array_equal(images, [np.atleast_3d(pixels)] * 12)


def test_other_sizes_are_fitted_to_the_commonest(pets, data_dir):
    save(pets / "train/ant/0.png", COLOUR.repeat(8, 0).repeat(8, 1))
    save(pets / "train/ant/1.png", RAMP)
    images = load("Pets", data_dir).train_images.permute(0, 2, 3, 1).numpy()
    np.testing.assert_allclose(images[0].astype(int), COLOUR, atol=3)
    np.testing.assert_array_equal(images[1], np.stack([RAMP] * 3, axis=2))


def test_photographs_are_shrunk(data_dir):
    for name in ("train/a", "train/b", "test/a"):
        save(data_dir / "big" / name / "0.JPG", Image.new("RGB", (1600, 1200), "red"))
    assert load("big", data_dir).train_images.shape == (2, 3, 96, 128)


def test_a_class_missing_from_the_test_set_shifts_no_label(pets, data_dir):
    shutil.rmtree(pets / "test/ant")
    assert load("Pets", data_dir).test_labels.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: shutil.rmtree(root / "test"), "has no test folder"),
        (lambda root: shutil.rmtree(root / "train/bee"), "no training images of class bee"),
        (lambda root: save(root / "train/loose.png", RAMP), "loose.png is in no class"),
        (lambda root: (root / "train/ant/9.heic").write_text("?"), "9.heic cannot be read"),
        (lambda root: [path.unlink() for path in root.glob("test/*/*")], "holds no images"),
        (lambda root: [shutil.rmtree(path) for path in root.glob("*/[ab]*")], "two classes"),
        (lambda root: shutil.copytree(root, root.with_name("pets")), "Rename the folder"),
    ],
)
def test_an_unusable_folder_names_the_cause(pets, data_dir, spoil, message):
    describe_dataset("Pets", data_dir)
    spoil(pets)
    with pytest.raises(ProblemError, match=message):
        describe_dataset("Pets", data_dir)


def test_a_folder_past_the_size_limit_is_refused(pets, data_dir, monkeypatch):
    monkeypatch.setattr(folders, "MAX_DECODED_BYTES", 1000)
    with pytest.raises(ProblemError, match="limit"):
        describe_dataset("Pets", data_dir)


def test_a_folder_never_stands_in_for_a_standard_set(data_dir):
    make(data_dir / "cifar10", COLOUR)
    with pytest.raises(ProblemError, match="Rename the folder"):
        describe_dataset("cifar10", data_dir)


def test_a_damaged_image_fails_the_job_by_name(pets, start):
    path = pets / "test/bee/0.png"
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(TrainingError, match=r"bee.0\.png cannot be read"):
        start(dataset="Pets", train_size=10, validation_size=2)


def test_files_are_decoded_once_until_one_changes(pets, data_dir):
    stages = []
    first = load("Pets", data_dir, stages.append)
    assert load("Pets", data_dir, stages.append) is first
    resident._resident.clear()  # as in another worker
    assert load("Pets", data_dir, stages.append).fingerprint == first.fingerprint
    assert stages == ["decoding"]

    save(pets / "test/cat/0.png", COLOUR // 2)
    assert load("Pets", data_dir).fingerprint != first.fingerprint
    save(pets / "train/cat/new.png", COLOUR)
    assert describe_dataset("Pets", data_dir).train_size == 13


@pytest.mark.parametrize(
    "spoil", [lambda b: b[:100], lambda b: b"", lambda b: b[:2000] + b"?" * 9 + b[2009:]]
)
def test_a_damaged_cache_is_rebuilt(pets, data_dir, spoil):
    expected = load("Pets", data_dir).fingerprint
    (cache,) = data_dir.parent.glob("cache/*.npz")
    cache.write_bytes(spoil(cache.read_bytes()))
    resident._resident.clear()
    assert load("Pets", data_dir).fingerprint == expected
