"""A study gains seeds and optimizers, and takes finished runs."""

import pytest

from app.studies import extending
from harness.scripted import environment
from harness.studies import STUDY, play, ranks, run
from optbench.schema.job_results import Environment
from optbench.schema.measures import Epoch


def scores(study):
    return [(e["name"], e["winners"], e["val_accuracy"]) for e in study["entries"]]


@pytest.mark.parametrize("tuning", ["each-seed", "once"])
def test_an_extended_study_is_the_one_that_was_asked_for_whole(store, tuning):
    small = {"tuning": tuning, "trials": 2, "seeds": 2, "optimizers": ["adam"]}
    before = run(store, small)
    extended = store.post("/studies/1/extend", {"seeds": 3, "optimizers": ["sgd"]})
    assert (extended["status"], extended["finished_at"]) == ("running", None)
    assert extended["progress"]["ended"] == before["progress"]["total"]
    extended = play(store, "1")
    whole = run(store, small | {"seeds": 3, "optimizers": ["adam", "sgd"]})
    assert (scores(extended), extended["request"]) == (scores(whole), whole["request"])
    assert len(store.get("/jobs", study="1")["jobs"]) == whole["progress"]["total"]
    assert store.post("/studies/1/extend", {"seeds": 3})["status"] == "succeeded"


def test_extending_takes_up_a_cancelled_study(api):
    api.post("/studies", STUDY | {"seeds": 2})
    for job_id in "12345":
        api.finish(job_id, 0.5)
    api.post("/studies/1/cancel")
    assert api.post("/studies/1/extend", {})["progress"]["by_status"] == {
        "succeeded": 5,
        "queued": 7,  # the rest of the first rounds, and two second ones
    }
    study = play(api, "1")
    assert (ranks(study)[0], study["progress"]["by_status"]) == (("adam", 1), {"succeeded": 20})


@pytest.mark.parametrize(
    ("extension", "field"),
    [
        ({"seeds": 2}, ["seeds"]),
        ({"seeds": 5000}, ["seeds"]),
        ({"optimizers": ["lion", "adam"]}, ["optimizers", 1]),
        (
            {"optimizers": [{"name": "lion", "ranges": {"x": [1, 2]}}]},
            ["optimizers", 0, "ranges", "x"],
        ),
        ({"optimizers": [{"name": "adam", "version": "previous"}]}, ["optimizers", 0, "version"]),
    ],
)
def test_a_bad_extension_changes_nothing(api, extension, field):
    before = api.post("/studies", STUDY)
    response = api.http.post("/studies/1/extend", json=extension)
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", *field])
    assert api.get("/studies/1") == before


def test_a_taken_run_is_a_copy_that_outlives_its_source(store):
    single = {"optimizers": ["adam"], "trials": 0, "seeds": 2}
    run(store, single)
    store.post("/studies", STUDY | single)
    taking, too_late = store.claim("3"), store.claim("4")
    assert (list(taking.offers), list(too_late.offers)) == ([1], [2])
    results = store.get("/jobs/1/results")
    taking.reuse(1)
    store.http.delete("/studies/1")
    too_late.reuse(2)
    assert store.get("/jobs/3/results") == results | {"id": "3"}
    assert store.get("/jobs/4")["status"] == "queued"
    assert play(store, "2")["progress"]["reused"] == 1
    assert store.get("/leaderboard")["boards"][0]["entries"][0]["jobs"] == ["3", "4"]


@pytest.mark.parametrize(
    "change", [{"reuse": False}, {"keep_weights": True}, {"schedule": "cosine"}, {"seed": 1}]
)
def test_other_work_is_not_offered(api, change):
    single = {"optimizers": ["adam"], "trials": 0, "seeds": 1}
    run(api, single)
    api.post("/studies", STUDY | single | change)
    assert api.claim("2").offers == {}
    assert api.claim(api.submit(seed=1)).offers == {}  # a single job is there to be run


@pytest.mark.parametrize(
    "change",
    [{"threads": 2}, {"name": "Other CPU"}, {"launch": "replayed"}, {"versions": {"torch": "3"}}],
)
def test_a_run_from_another_kind_of_machine_would_not_be_repeated(change):
    here = Environment(**environment())
    assert here.would_repeat(here) and not here.would_repeat(Environment(**environment(**change)))


def test_a_repeat_with_the_same_key_extends_once(store, monkeypatch):
    def extend(study, optimizer):
        body, key = {"optimizers": [optimizer]}, {"Idempotency-Key": "k"}
        return store.http.post(f"/studies/{study}/extend", json=body, headers=key)

    def after_a_twin(*arguments):
        monkeypatch.undo()
        assert extend(2, "lion").status_code == 202
        return extending.plan_extension(*arguments)

    for _ in range(2):
        store.post("/studies", STUDY | {"trials": 0})
    first, again = extend(1, "lion"), extend(1, "lion")
    assert (again.status_code, again.json()) == (202, first.json())
    assert extend(1, "lamb").status_code == 409
    monkeypatch.setattr(extending, "plan_extension", after_a_twin)
    assert extend(2, "lion").json()["optimizers"] == ["adam", "sgd", "lion"]


def test_a_trial_that_was_stopped_is_explained_and_serves_no_seed(api):
    single = {"optimizers": ["adam"], "seeds": 1, "tuning": "once"}
    api.post("/studies", STUDY | single | {"trials": 1, "seed": 1})
    trial = api.claim("1")
    trial.begin(environment(initial_loss=2.3), resumed=False)
    trial.record(Epoch(epoch=1, train_loss=900, val_loss=5000, val_accuracy=0.1, test_accuracy=0.1))
    trial.end("diverged")
    [finding] = api.get("/jobs/1/results")["findings"]
    assert "exploded in epoch 1" in finding["message"]
    fixed = {"hyperparameters": trial.job.spec["hyperparameters"], "trials": 0}
    api.post("/studies", STUDY | single | fixed)
    assert api.claim("2").offers == {}
