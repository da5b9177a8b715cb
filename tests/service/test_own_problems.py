"""`model_options`, `lr_multipliers` and `predict`, from a request to its key."""

import numpy as np
import pytest

from app.catalog import Catalog, ProblemError, describe_dataset, forget_plugins
from app.errors import FieldError
from app.identity import work_key
from app.jobs.resolving import resolve
from app.plugins import register_dataset, register_model
from optbench.cli.requests import NESTED
from optbench.schema import typed
from optbench.schema.job import JobRequest


@pytest.fixture
def spec(tmp_path):
    rows = (f"row {n},{n % 7},{n / 8},{'ab'[n % 2]}\n" for n in range(40))
    (tmp_path / "shop.csv").write_text("name,stars,price,kind\n" + "".join(rows))
    register_model("mine", lambda data, rate=0.5, sizes=(1, 2), *, blocks: None)

    def resolved(dataset="mnist-mini", **fields):
        request = JobRequest(dataset=dataset, optimizer="adam", **fields)
        return resolve(request, Catalog.of_this_process(tmp_path), gpu_is_live=False)

    yield resolved
    forget_plugins()


TEXT, SHOP, MINE = {"dataset": "shakespeare"}, {"dataset": "shop"}, {"model": "mine"}


@pytest.mark.parametrize(
    ("shared", "first", "second", "other"),
    [
        ({}, {}, {"model_options": {"Width": 256.0}}, {"model_options": {"width": 8}}),
        ({}, {}, {"lr_multipliers": {"head": 1}, "trace_every": 5}, {"lr_multipliers": {"*": 2}}),
        (SHOP, {}, {"predict": " KIND as classes"}, {"predict": "price"}),
        (SHOP, {"predict": "stars"}, {"predict": "Stars"}, {"predict": "stars as numbers"}),
        (
            TEXT,
            {"model_options": {"width": 64}},
            {"model_options": {"width": 64, "heads": 4, "depth": 2}},
            {"model_options": {"width": 64, "heads": 2}},
        ),
        (
            MINE,
            {"model_options": {"blocks": 2}},
            {"model_options": {"blocks": 2, "rate": 0.5, "sizes": [1, 2]}},
            {"model_options": {"blocks": 3}},
        ),
    ],
)
def test_equal_meanings_are_the_same_work(spec, shared, first, second, other):
    keys = [work_key(spec(**shared, **own), None) for own in (first, second, other)]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_options": {"widht": 8}}, "did you mean 'width'"),
        ({"model_options": {"width": "wide"}}, "width must be a number"),
        ({"model_options": {"depth": 1.5}}, "depth must be a whole number from 1 to 128"),
        ({"model_options": {"width": 16_000, "depth": 9}}, "about 1.9 billion weights"),
        ({"model": "logreg", "model_options": {"width": 8}}, "logreg has no options"),
        (TEXT | {"model_options": {"heads": 5}}, "heads, 5, must divide width, 48"),
        (MINE, "mine needs blocks"),
        (MINE | {"model_options": {"blocks": float("nan")}}, "blocks must be finite"),
        ({"lr_multipliers": {"haed": 2}}, "did you mean 'head'"),
        ({"predict": "price"}, "only a table has columns"),
        (SHOP | {"predict": "prize"}, r"no column 'prize' \(did you mean 'price'\?\)"),
        (SHOP | {"predict": "name"}, "holds free text. Set predict to one of stars, price, kind"),
        (SHOP | {"predict": "kind as numbers"}, "holds categories"),
        (SHOP | {"predict": "price", "label_smoothing": 0.1}, "regression has no labels"),
        (SHOP | {"model": "2c2d"}, "2c2d reads images, and shop is a table"),
    ],
)
def test_a_mistake_is_named_before_anything_is_queued(spec, fields, message):
    with pytest.raises(FieldError, match=message):
        spec(**fields)


@pytest.mark.parametrize("shape", [(30, 1, 1), (3, 32, 3), (32, 32, 4)])
def test_an_ambiguous_layout_must_be_declared(spec, tmp_path, shape):
    split = np.zeros((4, *shape), np.uint8), np.arange(4)
    register_dataset("odd", lambda: (split, split))
    with pytest.raises(ProblemError, match=r"layout of N×.* is ambiguous"):
        describe_dataset("odd", tmp_path)
    for layout, channels in ("NCHW", shape[0]), ("NHWC", shape[2]):
        register_dataset("odd", lambda: (split, split), layout=layout)
        assert describe_dataset("odd", tmp_path).channels == channels


@pytest.mark.parametrize("text", ["a=9:b.*=1,2", "a=9, b.*=[1, 2]", '{"a": 9, "b.*": [1, 2]}'])
def test_a_mapping_is_typed_in_any_usual_way(text):
    assert typed.mapping(text) == {"a": 9, "b.*": [1, 2]}


def test_a_mapping_reads_back_as_it_was_written():
    for values in {"a": 2.0, "b": "none"}, {"a": "x:y=1"}:
        assert typed.mapping(typed.written_mapping(values)) == values


def test_a_problem_and_an_optimizer_name_one_item():
    [problem] = NESTED["problems"](["mnist:model_options.width=8:model_options.depth=3"])
    assert problem == {"dataset": "mnist", "model_options": {"width": 8, "depth": 3}}
    [adam] = NESTED["optimizers"](["adam:lr_multipliers.blocks.0.*=0.1"])
    assert adam["lr_multipliers"] == {"blocks.0.*": 0.1}
