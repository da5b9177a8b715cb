"""Tables as people save them, and what a job makes of their columns."""

import csv
import io
import json

import numpy as np
import pytest
import torch

from app.catalog import ProblemError, describe_dataset
from app.catalog.kinds import tables
from app.catalog.tables.targets import predicting
from tests.training.support import load, results

HEADER = ["id", "size", "mass", "día", "colour", "note", "site", "stars", "price", "kind"]
SIZES = {"dataset": "shop", "train_size": 160, "validation_size": 20}


def rows():
    random = np.random.default_rng(0)
    for n in range(200):
        size, colour = round(random.normal(3000, 1000), 2), ["red", "grün", "a, b"][n % 3]
        price = round(size / 10 + 200 * (colour == "red") + random.normal(0, 5), 2)
        mass = "" if n % 7 == 3 else round(random.random(), 4)
        day, kind = f"2024-{n % 12 + 1:02}-{n % 28 + 1:02}", "big" if size > 3000 else "small"
        yield [7 * n, size, mass, day, colour, f"note {n}", "x", n % 5, price, kind]


def written(table=None, spell=lambda cell: cell, header=HEADER, **dialect):
    file = io.StringIO()
    cells = ([spell(cell) for cell in row] for row in table or rows())
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows([header, *cells])
    return file.getvalue()


def numbers(spell):
    return lambda cell: spell(cell) if isinstance(cell, float) else cell


def with_line(text, number, line):
    lines = text.split("\n")
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


CLEAN = written()
GERMAN = str.maketrans(",.", ".,")
SAVED = {
    "tabs": written(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "quoted": written(quoting=csv.QUOTE_ALL, lineterminator="\r").encode("utf-8-sig"),
    "commas": written(None, numbers(lambda n: f"{n:,}".translate(GERMAN)), delimiter=";").encode(),
    "dollars": written(None, numbers(lambda n: f"${n:,}")).encode(),
    "missing": written(None, lambda cell: "N/A" if cell == "" else cell).encode(),
    "title": ("Shop,,,,,,,,,\nSaved,today,,,,,,,,\n\n" + CLEAN + "\nSource: us\n").encode(),
    "gaps": with_line(with_line(CLEAN, 9, "," * 9), 30, ",".join(HEADER)).encode(),
    "units": with_line(CLEAN, 2, ",cm,kg,,,,,,EUR,").encode(),
    "margins": CLEAN.replace("\n", ",,\n").encode(),
    "total": (CLEAN + "Total,1,2,,,,,3,4,\n").encode(),
}


@pytest.fixture
def shop(data_dir):
    (data_dir / "shop.csv").write_text(CLEAN, "utf-8")
    return describe_dataset("shop", data_dir)


def test_each_column_is_read_for_what_it_is(shop):
    assert [(each.read_as, each.inputs) for each in shop.columns] == [
        *[("identifier", 0), ("number", 1), ("number", 2), ("date", 1), ("category", 3)],
        *[("text", 0), ("constant", 0), ("number", 1), ("number", 1), ("category", 2)],
    ]
    assert (shop.target, shop.inputs, shop.train_size, shop.test_size) == ("kind", 9, 180, 20)
    targets = [predicting(shop, name) for name in ("PRICE", "stars", "stars as numbers", "mass")]
    assert [(each.task, each.classes, each.train_size) for each in targets] == [
        *[("regression", 1, 180), ("classification", 5, 180)],
        *[("regression", 1, 180), ("regression", 1, 154)],
    ]


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_reads_like_a_clean_one(shop, data_dir, how):
    (data_dir / "Saved.CSV").write_bytes(SAVED[how])
    assert load("Saved", data_dir).fingerprint == load("shop", data_dir).fingerprint


def test_a_table_without_a_header_keeps_its_first_row(data_dir):
    (data_dir / "bare.csv").write_text(
        "".join(f"{n / 4},{n % 9},{'ab'[n % 2]}\n" for n in range(30))
    )
    found = describe_dataset("bare", data_dir)
    assert (found.rows, found.target, found.classes) == (30, "column 3", 2)


def test_a_first_row_of_missing_numbers_is_not_taken_for_units(data_dir):
    (data_dir / "gap.csv").write_text("x,colour,y\nNA,red,a\n" + "1,red,a\n2,blue,b\n" * 15)
    assert describe_dataset("gap", data_dir).rows == 31


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "two columns or more"),
        ("PK\3\4\0\0\0" * 9 + "\0", "it is not text"),
        ("\n".join(CLEAN.split("\n")[:6]), "it has 5 rows"),
        (with_line(CLEAN, 9, "1," * 11 + "1"), "line 9 has 12 cells"),
        (with_line(CLEAN, 9, "1,12 kg"), "'size', '12 kg' on line 9 is not a number"),
        (CLEAN + '1,2,3,,"red\n4,5\n', "line 202 .* never closed"),
        ("a;b\n" + "1,234;7\n999;8\n" * 20, "'1,234' may have a decimal comma"),
        ("a,b\n" + "01/02/2024,7\n03/02/2024,8\n" * 20, "may give the day or the month first"),
        (CLEAN * 9, "larger than the limit"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_an_unusable_file_names_the_cause(data_dir, monkeypatch, text, message):
    monkeypatch.setattr(tables, "MAX_BYTES", 50_000)
    (data_dir / "mine.csv").write_text(text, "utf-8")
    with pytest.raises(ProblemError, match=message):
        describe_dataset("mine", data_dir)


def test_only_the_training_rows_decide_the_encoding(shop, data_dir, start):
    before = start(**SIZES, predict="price").batches.encoded
    assert before.inputs[:160, 0].mean().abs() < 1e-6
    assert before.inputs[:160, 0].std(correction=0) == pytest.approx(1)
    table = list(rows())
    for row in np.random.RandomState(0).permutation(200)[160:]:  # validation and test
        table[row][1], table[row][2], table[row][8] = 1e6 + row, "", -1e6 - row
    (data_dir / "shop.csv").write_text(written(table), "utf-8")
    after = start(**SIZES, predict="price").batches.encoded
    assert torch.equal(after.inputs[:160], before.inputs[:160])
    assert torch.equal(after.targets[:160], before.targets[:160])
    assert after.inputs[160:, 1:3].tolist() == [[0, 1]] * 40  # the mean, and a flag


def test_one_file_serves_classification_and_regression(shop, start):
    fields = SIZES | {"hyperparameters": {"lr": 0.03}, "epochs": 12}
    assert list(start(**fields).epochs())[-1].val_accuracy >= 0.9
    run = start(**fields, model="logreg", predict="price")
    last = list(run.epochs())[-1]
    assert (run.task.name, last.val_accuracy) == ("regression", None)
    assert last.val_loss < 0.1

    *_, target = json.loads(run.task.metadata["columns"])
    assert target["mean"] == pytest.approx(np.mean([row[8] for row in rows()]), rel=0.05)


def test_a_regression_resumes_exactly(shop, start):
    whole, cut, resumed = (start(**SIZES, predict="price") for _ in range(3))
    first = next(cut.epochs())
    resumed.restore(cut.checkpoint())
    assert results([first, *resumed.epochs()]) == results(whole.epochs())


def test_a_regression_has_the_loss_and_gradients_of_autograd(shop, start):
    run = start(**SIZES, predict="price")
    model, (inputs, targets) = run.learner.model, next(run.batches.test(16))
    expected = torch.nn.functional.mse_loss(model(inputs), targets)
    gradients = torch.autograd.grad(expected, list(model.parameters()))
    loss = run.learner.differentiate(inputs, targets, lambda: None)
    assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close([each.grad for each in model.parameters()], list(gradients))
