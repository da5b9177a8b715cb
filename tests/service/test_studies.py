import pytest

from app.jobs.janitor import Janitor
from harness import studies
from harness.studies import trials_of

STUDY = studies.STUDY | {"tuning": "once"}


def run(api, request, **how):
    return studies.run(api, STUDY | request, **how)


def test_winners_are_repeated_on_fresh_shared_seeds(store):
    study = run(store, {})
    assert (study["status"], study["progress"]["ended"], study["progress"]["total"]) == (
        "succeeded",
        14,
        14,
    )
    assert [(e["name"], e["rank"]) for e in study["entries"]] == [("adam", 1), ("sgd", 2)]
    for entry in study["entries"]:
        best = max(trials_of(store, study, entry["name"]), key=lambda t: t["val_accuracy"])
        assert best["winner"] and entry["hyperparameters"]["lr"] == best["values"]["lr"]
        assert [store.get(f"/jobs/{job}")["spec"]["seed"] for job in entry["jobs"]] == [1, 2, 3]
    [pair] = study["pairs"]
    assert pair["distinguishable"] and pair["test_accuracy"]["low"] > 0
    [board] = store.get("/leaderboard")["boards"]
    assert [(e["seeds"], e["tuning_trials"]) for e in board["entries"]] == [(3, 4), (3, 4)]


def test_the_order_in_which_jobs_finish_changes_no_number(api):
    first, second = (run(api, {"halving": True, "tuning": "each-seed"}, order=n) for n in (1, 2))
    assert first["pairs"] == second["pairs"]
    for ours, theirs in zip(first["entries"], second["entries"], strict=True):
        assert (ours["chosen"], ours["val_accuracy"]) == (theirs["chosen"], theirs["val_accuracy"])


def test_halving_gives_more_epochs_to_fewer_trials(api):
    study = run(api, {"optimizers": ["adam"], "trials": 10, "epochs": 9, "halving": True})
    trials = trials_of(api, study, "adam")
    assert [t["epochs"] for t in trials] == [1] * 10 + [3] * 4 + [9] * 2
    best_early = sorted(trials[:10], key=lambda t: -t["val_accuracy"])[:4]
    assert [t["values"] for t in trials[10:14]] == [t["values"] for t in best_early]
    assert [board["job_count"] for board in api.get("/leaderboard")["boards"]] == [3]


def test_ranges_and_fixed_values_apply_to_all_or_to_one(api):
    own = {"name": "adam", "hyperparameters": {"lr": 0.002}, "ranges": {"betas.1": [0.99, 0.9999]}}
    study = run(api, {"optimizers": [own, "sgd"], "ranges": {"lr": [1e-4, 1e-2]}})
    adam, sgd = study["entries"]
    assert adam["hyperparameters"]["lr"] == 0.002
    assert adam["hyperparameters"]["betas"] == [0.9, adam["chosen"]["betas.1"]]
    assert len({t["values"]["betas.1"] for t in trials_of(api, study, "adam")}) == 4
    assert all(1e-4 <= t["values"]["lr"] <= 1e-2 for t in trials_of(api, study, "sgd"))
    assert "upper edge" in sgd["warnings"][0]


def test_a_winner_inside_its_range_draws_no_warning(api):
    study = run(api, {"optimizers": ["adam"], "ranges": {"lr": [2e-5, 0.2]}, "trials": 8})
    assert study["warnings"] == []


def test_nothing_to_search_goes_straight_to_the_seeds(api):
    study = run(api, {"hyperparameters": {"lr": 0.01}, "precisions": ["fp32", "bf16"]})
    assert study["progress"]["total"] == 12 and len(study["pairs"]) == 6
    assert {entry["tuning_trials"] for entry in study["entries"]} == {0}


def test_a_study_survives_failed_diverged_and_cancelled_trials(store):
    mishaps = iter(["fail", "cancel", "diverge"])

    def work(job):
        mishap = "diverge" if job["spec"]["optimizer"] == "sgd" else next(mishaps, None)
        if mishap == "fail":
            store.claim(job["id"]).fail("broken", worth_retrying=False)
        elif mishap == "cancel":
            store.post(f"/jobs/{job['id']}/cancel")
        elif mishap == "diverge":
            store.finish(job["id"], diverged=True)
        return mishap

    study = run(store, {}, work=work)
    adam, sgd = study["entries"]
    assert (study["status"], adam["seeds"], sgd["rank"]) == ("succeeded", 3, None)
    assert "broken" in " ".join(adam["warnings"]) and "no winner" in sgd["warnings"][0]


@pytest.mark.parametrize("tuning", ["each-seed", "once"])
def test_a_study_with_no_result_has_failed(api, tuning):
    study = run(api, {"tuning": tuning}, work=lambda job: api.finish(job["id"], diverged=True))
    assert study["status"] == "failed"


def test_a_large_study_is_accepted_cancelled_and_deleted_whole(store):
    study_id = store.post("/studies", STUDY | {"trials": 2500, "spread": 2500})["id"]
    first, second = (
        job["id"] for job in store.get("/jobs", study=study_id, offset=4998)["jobs"][::-1]
    )
    store.finish(first)
    store.claim(second)
    assert store.http.delete(f"/studies/{study_id}").status_code == 409
    study = store.post(f"/studies/{study_id}/cancel")
    assert study["progress"]["by_status"] == {"succeeded": 1, "cancelled": 4999}
    assert store.http.delete(f"/jobs/{first}").status_code == 409
    assert store.http.delete(f"/studies/{study_id}").status_code == 204
    assert store.get("/jobs")["jobs"] == []


def test_workers_that_join_late_get_jobs_before_any_ends(store):
    store.post("/studies", STUDY)
    for job_id in ("1", "2"):
        store.add_worker(job_id)
        store.claim(job_id, job_id)
    assert not store.row("3").ticket
    Janitor(store.service).sweep()
    assert store.row("3").ticket


def test_a_study_stays_on_one_kind_of_device(api):
    assert api.post("/studies", STUDY)["device"] == "cpu"
    api.add_worker("gpu", "cuda")
    study = api.post("/studies", STUDY)
    assert {j["spec"]["device"] for j in api.get("/jobs", study=study["id"])["jobs"]} == {"cuda"}


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"trials": 5000}, ["trials"]),
        ({"optimizers": []}, ["optimizers"]),
        ({"optimizers": ["adam", "adm"]}, ["optimizers", 1]),
        ({"optimizers": ["adam", "ADAM"]}, ["optimizers", 1]),
        ({"ranges": {"lr": [0.1, 0.01]}}, ["ranges", "lr"]),
        ({"ranges": {"lr": [0.1, 0.1]}}, ["ranges", "lr"]),
        ({"ranges": {"lr": []}}, ["ranges", "lr"]),
        ({"ranges": {"lr": {"choices": []}}}, ["ranges", "lr", "choices"]),
        ({"ranges": {"lr": [-1, 1]}}, ["ranges", "lr"]),
        ({"ranges": {"momentum": [0.1, 0.9]}}, ["ranges", "momentum"]),
        ({"ranges": {"lr": [0.1, 1]}, "hyperparameters": {"lr": 1}}, ["ranges", "lr"]),
        ({"ranges": {"lr": [0.1, 1]}, "trials": 0}, ["trials"]),
        ({"optimizers": ["adam"], "ranges": {"betas.0": [0.5, 1.01]}}, ["ranges", "betas"]),
        (
            {"optimizers": [{"name": "sgd", "hyperparameters": {"eps": 1}}]},
            ["optimizers", 0, "hyperparameters", "eps"],
        ),
        ({"trials": 2000, "tuning": "each-seed"}, ["trials"]),
        ({"ranges": {"lr": {"low": 0.5, "high": 1, "scale": "log1m"}}}, ["ranges", "lr"]),
        ({"ranges": {"schedule": {"choices": ["cosine", "sine"]}}}, ["ranges", "schedule"]),
        ({"ranges": {"schedule": [1, 2]}}, ["ranges", "schedule"]),
        ({"ranges": {"warmup_epochs": [0, 4]}}, ["ranges", "warmup_epochs"]),
        ({"optimizers": [{"name": "sgd", "warmup_epochs": 4}]}, ["optimizers", 0, "warmup_epochs"]),
        (
            {"optimizers": [{"name": name, "label": "x"} for name in ("sgd", "adam")]},
            ["optimizers", 1, "label"],
        ),
        ({"dataset": ""}, ["dataset"]),
        ({"validation_size": 0}, ["validation_size"]),
        ({"precisions": ["fp32", "tf32"]}, ["precisions"]),
    ],
)
def test_a_bad_study_queues_nothing(api, change, field):
    response = api.http.post("/studies", json=STUDY | change)
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"] == ["body", *field]
    assert api.get("/jobs")["jobs"] == api.get("/studies")["studies"] == []
