"""Text files as people save them."""

import unicodedata

import pytest

from app.catalog import ProblemError, dataset_names, describe_dataset
from app.catalog.info import STANDARD_DATASETS
from app.catalog.kinds import texts
from tests.training.support import load

TEXT = "Größe, naïve 🙂\nand a second line\n" * 40


def test_the_shipped_text_is_as_described(data_dir):
    data = load("shakespeare", data_dir)
    assert data.info == STANDARD_DATASETS["shakespeare"]
    assert data.fingerprint == "86c4e6aa9db7c042"  # or stored results would be of other data
    assert (len(data.train), len(data.test)) == (1_003_854, 111_540)  # as in nanoGPT
    assert "".join(data.alphabet[number] for number in data.train[:13]) == "First Citizen"


@pytest.mark.parametrize(
    ("name", "encoding", "line_end"),
    [("bom.txt", "utf-8-sig", "\n"), ("My Book.TXT", "utf-8", "\r\n"), ("a.b.txt", "utf-8", "\r")],
)
def test_a_saved_file_reads_like_a_clean_one(data_dir, name, encoding, line_end):
    (data_dir / "clean.txt").write_text(TEXT, "utf-8")
    (data_dir / name).write_text(unicodedata.normalize("NFD", TEXT), encoding, newline=line_end)
    assert load(name[:-4], data_dir).fingerprint == load("clean", data_dir).fingerprint
    assert describe_dataset(name[:-4], data_dir).classes == len(set(TEXT))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("utf-16"), "not UTF-8: see byte 0"),
        (("plain " * 400).encode("utf-16-le"), "NUL bytes"),
        (("café " * 400).encode("cp1252"), "not UTF-8: see byte 3"),
        (b"", "too short: it has 0"),
        (b"ab" * 499, "too short: it has 998"),
        (b"a" * 2000, "from 2 to"),
        (b"ab" * 9000, "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_names_the_cause(data_dir, monkeypatch, content, message):
    monkeypatch.setattr(texts, "MAX_BYTES", 10_000)
    (data_dir / "mine.txt").write_bytes(content)
    for read in describe_dataset, load:
        with pytest.raises(ProblemError, match=message):
            read("mine", data_dir)


def test_an_edit_shows_and_ones_own_shakespeare_is_used(data_dir):
    for text in TEXT, TEXT + "more":
        (data_dir / "shakespeare.txt").write_text(text, "utf-8")
        info = describe_dataset("shakespeare", data_dir)
        assert info == load("shakespeare", data_dir).info
        assert info.train_size + info.test_size == len(text)


def test_a_note_beside_a_set_of_images_does_not_replace_it(data_dir):
    (data_dir / "MNIST.txt").write_text("downloaded on Monday")
    assert dataset_names(data_dir) == list(STANDARD_DATASETS)
    assert describe_dataset("mnist", data_dir).kind == "images"
