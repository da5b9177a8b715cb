"""One study over several problems."""

import csv
import io

import pytest

from harness.studies import STUDY, accuracy, ranks, run
from tests.support.loss_runs import finish_at

SUITE = {
    "optimizers": ["sgd", "adam", "lion"],
    "trials": 0,
    "hyperparameters": {"lr": 0.01},
    "problems": [{}, {"batch_size": 32}, {"dataset": "shakespeare", "label": "Text", "epochs": 2}],
}
LOSSES = {"adam": 2.0, "sgd": 3.0, "lion": 3.5}


def work(api, skip=None):
    def finish(job):
        spec = job["spec"]
        if (spec["optimizer"], spec["batch_size"]) == skip:
            api.claim(job["id"]).fail("broken", worth_retrying=False)
            return True
        loss = LOSSES[spec["optimizer"]] + 0.01 * spec["seed"]
        return spec["dataset"] == "shakespeare" and finish_at(api, job["id"], loss)

    return finish


def test_each_problem_has_a_table_and_all_have_one_ranking(api):
    suite = run(api, SUITE, work=work(api))
    assert [(p["name"], p["rank_by"], p["counted"]) for p in suite["problems"]] == [
        ("mlp on mnist-mini batch_size=128", "val_accuracy", True),
        ("mlp on mnist-mini batch_size=32", "val_accuracy", True),
        ("Text", "val_loss", True),
    ]
    for table in (suite, *suite["problems"]):
        assert ranks(table) == [("adam", 1), ("sgd", 2), ("lion", 3)]
        assert [pair["distinguishable"] for pair in table["pairs"]] == [True] * 3
    adam, sgd, _ = (entry["score"] for entry in suite["entries"])
    assert adam["low"] < adam["mean"] == pytest.approx(1)

    def gain(optimizer):
        specs = [SUITE | {"optimizer": optimizer, "seed": seed} for seed in (1, 2, 3)]
        return sum(accuracy(spec) - 0.1 for spec in specs)

    on_text = (4.174387 - 3.02) / (4.174387 - 2.02)  # an untrained model has a loss of ln 65
    assert sgd["mean"] == pytest.approx((2 * gain("sgd") / gain("adam") + on_text) / 3)
    assert suite["winner"] == "adam"
    assert suite["verdict"].startswith(
        "adam wins: it beats sgd and lion overall, on validation accuracy and validation loss, "
        "at settings that were not tuned."
    )
    assert suite["progress"]["total"] == suite["progress"]["ended"] == 27

    def export(**query):
        return api.http.get("/studies/1", params=query).text

    rows = list(csv.DictReader(io.StringIO(export(format="csv"))))
    assert [(row["problem"], row["name"]) for row in rows[8:10]] == [
        ("Text", "lion"),
        ("overall", "adam"),
    ]
    assert len(export(format="csv", table="pairs").splitlines()) == 1 + 4 * 3
    assert export(format="markdown").count("### ") == 8 and "Overall, on 3" in export(
        format="latex"
    )
    page = api.http.get("/ui/studies/1?problem=2").text
    assert "Overall, on 3 problems" in page and "Val. loss" in page


def test_a_problem_that_an_entry_lacks_is_left_out_and_named(api):
    suite = run(api, SUITE, work=work(api, skip=("adam", 32)))
    assert [problem["counted"] for problem in suite["problems"]] == [True, False, True]
    assert suite["entries"][0]["score"]["mean"] == pytest.approx(1)
    notes = api.http.get("/studies/1?format=markdown").text
    assert r"has a result there: mlp on mnist-mini batch\_size=32." in notes


def test_by_a_cost_a_miss_scores_nothing(api):
    run(api, SUITE | {"problems": SUITE["problems"][:2]})
    suite = api.get("/studies/1", rank_by="steps_to_target", target=0.9)
    assert [entry["score"]["mean"] for entry in suite["entries"]] == [1, 0, 0]
    assert [entry["rank"] for entry in suite["entries"]] == [1, 2, 2]


def test_the_problems_may_name_the_data_and_the_request_repeats_it(api):
    request = {"optimizers": ["adam"], "problems": [{"dataset": "shakespeare", "epochs": 2}]}
    first = api.post("/studies", request)
    second = api.post("/studies", first["request"])
    assert (first["request"], first["problems"]) == (second["request"], second["problems"])
    assert [(s["dataset"], s["epochs"]) for s in api.get("/studies")["studies"]] == [
        ("shakespeare", 2)
    ] * 2


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"problems": [{}, {"model": "gpt"}]}, ["problems", 1, "model"]),
        ({"problems": [{}, {"epochs": 0}]}, ["problems", 1, "epochs"]),
        ({"problems": [{"seed": 1}]}, ["problems", 0, "seed"]),
        ({"problems": [{}, {"model": "mlp", "label": "again"}]}, ["problems", 1]),
        ({"problems": [{"dataset": "mnist-mini"}, {}], "dataset": ""}, ["problems", 1, "dataset"]),
        ({"problems": [{"hyperparameters": {"x": 1}}]}, ["problems", 0, "hyperparameters", "x"]),
        ({"problems": [{"dataset": "shakespeare"}], "objective": "val_accuracy"}, ["objective"]),
    ],
)
def test_a_bad_suite_queues_nothing(api, change, field):
    response = api.http.post("/studies", json=STUDY | change)
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", *field])
    assert api.get("/studies")["studies"] == []
