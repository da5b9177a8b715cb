"""A new kind of data needs only a class and a line in the registry."""

import numpy as np
import pytest

from app.catalog import ProblemError, dataset_names, datasets, describe_dataset
from app.catalog.arrays import Arrays
from app.catalog.kinds import DataKind
from tests.training.support import load


class NumpyFile(DataKind):
    @classmethod
    def find(cls, data_dir):
        return [cls(path.stem, path) for path in data_dir.glob("*.npz")]

    def describe(self):
        return self.load(lambda: None).describe(self.name)

    def load(self, tick):
        with np.load(self.path) as stored:
            return Arrays(*stored.values())


def save(path, count=12):
    images = np.random.default_rng(0).integers(0, 256, (count, 1, 4, 4), np.uint8)
    np.savez(path, *[images, np.arange(count) % 3] * 2)


@pytest.fixture(autouse=True)
def _listed(monkeypatch):
    monkeypatch.setattr(datasets, "KINDS", [*datasets.KINDS, NumpyFile])


def test_it_is_listed_described_and_trained_on(data_dir, start):
    save(data_dir / "mine.npz")
    assert "mine" in dataset_names(data_dir)
    run = start(dataset="mine", train_size=8, validation_size=4, epochs=1)
    assert run.data.info == describe_dataset("mine", data_dir)
    assert next(run.epochs()).train_loss > 0


def test_it_is_loaded_again_only_after_a_change(data_dir):
    save(data_dir / "mine.npz")
    assert load("mine", data_dir) is load("mine", data_dir)
    save(data_dir / "mine.npz", count=15)
    assert load("mine", data_dir).info.train_size == 15


def test_it_shares_names_with_the_other_kinds(data_dir):
    for name in ("mnist", "mine"):
        save(data_dir / f"{name}.npz")
    (data_dir / "mine").mkdir()
    assert describe_dataset("mnist", data_dir).train_size == 60_000
    assert describe_dataset("mine", data_dir).train_size == 12
    (data_dir / "mine.txt").write_text("words " * 200)
    with pytest.raises(ProblemError, match=r"mine\.txt has the name of another.*Rename the file"):
        describe_dataset("mine", data_dir)
