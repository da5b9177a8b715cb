"""Thorough tuning, baselines and sweeps, on scripted runs whose truth is known."""

import math

import pytest

from harness.studies import STUDY, play, run, run_on_text, text_loss, trials_of
from optbench.views.claims import times

RATES = [
    {"name": name, "hyperparameters": {"lr": rate}}
    for name, rate in [("adam", 2e-3), ("lion", 3e-4)]
]
FIXED = {"optimizers": RATES, "trials": 0, "baseline": "adam"}


def entry(table, name):
    return next(each for each in table["entries"] if each["name"] == name)


def matched(spec, steps):
    """Ignores the momenta, so that at its best rate lion needs exactly half the steps."""
    return text_loss(spec | {"hyperparameters": {"lr": spec["hyperparameters"]["lr"]}}, steps)


def holds(interval, truth):
    return truth / 1.25 < interval["low"] <= truth <= interval["high"] < 1.25 * truth


def test_a_thorough_search_finds_each_setting_within_its_stated_budget(api):
    request = {"tune": "thorough", "trials": None, "seeds": 1, "optimizers": ["adam", "sgd"]}
    request = {name: value for name, value in (STUDY | request).items() if value is not None}
    planned = api.post("/studies", request | {"dataset": "shakespeare"})
    assert (planned["trials"], planned["progress"]["total"]) == (30, 62)
    api.post(f"/studies/{planned['id']}/cancel")

    study = run_on_text(api, request | {"dataset": "shakespeare", "trials": 30})
    adam = entry(study, "adam")
    assert adam["tuned"] == [
        *("lr", "weight_decay", "warmup_epochs", "betas.0", "betas.1"),
        *("lr_multipliers.embedding", "lr_multipliers.vectors", "schedule"),
    ]
    found = adam["lr_multipliers"]["embedding"], 1 - adam["hyperparameters"]["betas"][1]
    assert found == pytest.approx((6, 0.02), rel=0.5)
    assert abs(math.log10(adam["chosen"]["lr"] / 2e-3)) < 0.15
    assert adam["untuned"] is None
    for name in ("adam", "sgd"):
        assert len({str(trial["values"]) for trial in trials_of(api, study, name)}) == 30


def test_a_thorough_search_leaves_what_is_given_and_says_what_it_did_not_reach(api):
    optimizers = [{"name": "adam", "hyperparameters": {"weight_decay": 0}}, "sgd"]
    request = {"tune": "thorough", "trials": 8, "seeds": 2, "schedule": "constant"}
    study = run(api, request | {"optimizers": optimizers})
    adam = entry(study, "adam")
    assert not {"schedule", "weight_decay", "lr_multipliers.embedding"} & adam["ranges"].keys()
    assert "Tuning covered the rate, warm-up and weight decay, but had too few" in study["verdict"]
    again = api.post("/studies", study["request"])
    assert entry(again, "adam")["ranges"] == adam["ranges"]
    api.post(f"/studies/{again['id']}/cancel")

    before = trials_of(api, study, "adam")
    api.post(f"/studies/{study['id']}/extend", {"trials": 10, "retune": ["sgd"]})
    study = play(api, study["id"])
    assert [t["values"] for t in trials_of(api, study, "adam")[:16]] == [
        t["values"] for t in before
    ]
    assert (entry(study, "adam")["tuned"][-1], study["looks"]) == ("betas.0", 2)


def test_an_entry_whose_setting_was_still_gaining_is_not_declared_beaten(api):
    def loss(spec, steps):
        return text_loss(spec, steps) + 0.1 * spec["hyperparameters"]["weight_decay"] ** -0.1

    request = {"tune": "thorough", "trials": 10, "tuning": "once", "baseline": "adam"}
    study = run_on_text(api, request, loss)
    assert study["winner"] is None
    assert "adam is not tuned: its best weight_decay lies at the upper edge" in study["verdict"]
    assert "Speed-ups over adam may be too high" in study["verdict"]


def test_a_sweep_of_horizons_gives_speedups_from_final_results_or_bounds(api):
    study = run_on_text(api, FIXED | {"sweep": {"epochs": [1, 3, 9]}}, matched)
    assert [(p["name"], p["steps"]) for p in study["problems"]] == [
        ("epochs=1", 30),
        ("epochs=3", 90),
        ("epochs=9", 270),
    ]
    first, second, last = (entry(problem, "lion") for problem in study["problems"])
    for lion in (first, second, entry(study, "lion")):
        assert holds(lion["speedup"], 2)
        assert holds(lion["speedup_seconds"], 2 / 1.5)
    assert last["speedup"] == {"mean": None, "low": pytest.approx(1), "high": None}
    assert (study["speedup_from"], study["winner"]) == ("horizons", "lion")
    assert "The speed-up of lion over adam is " in study["verdict"]
    assert "| ≥ 1.00× |" in api.http.get("/studies/1?format=markdown").text
    assert api.get("/studies")["studies"][0]["epochs"] == 1


def test_the_overall_entry_shows_no_setting_that_was_tuned_for_one_problem(api):
    request = {"sweep": {"epochs": [1, 2]}, "trials": 2, "seeds": 1, "min_lr_ratio": 0.1}
    ranges = {"warmup_epochs": [0.1, 0.5], "schedule": {"choices": ["linear", "wsd"]}}
    study = run_on_text(api, request | {"ranges": ranges, "optimizers": ["adam"]})
    assert entry(study["problems"][0], "adam")["warmup_epochs"] >= 0.1
    adam = entry(study, "adam")
    assert (adam["warmup_epochs"], adam["schedule"], adam["min_lr_ratio"]) == (0, "constant", 0.1)


@pytest.mark.parametrize(
    ("ends", "shown"),
    [((None, None), "0.50× (no interval)"), ((0.5, 0.5), "0.50×"), ((0.4, None), "0.50× (≥ 0.40)")],
)
def test_only_an_exact_speedup_stands_bare(ends, shown):
    assert times({"mean": 0.5, "low": ends[0], "high": ends[1]}) == shown


def test_a_baseline_takes_the_place_of_all_pairs_and_outlasts_an_extension(api):
    other = {"name": "sgd", "hyperparameters": {"lr": 0.1}}
    study = run_on_text(api, FIXED | {"optimizers": [*RATES, other], "epochs": 12}, matched)
    assert len(study["pairs"]) == 2
    assert all("adam" in (pair["first"], pair["second"]) for pair in study["pairs"])
    assert holds(entry(study, "lion")["speedup"], 2)
    assert holds(entry(study, "sgd")["speedup"] | {"low": 0.9}, 1)
    assert study["winner"] == "lion"
    assert "by the weaker estimate from one horizon" in study["verdict"]
    twin = {"name": "adam", "hyperparameters": {"lr": 0.01}}
    assert api.post("/studies/1/extend", {"optimizers": [twin]})["baseline"] == "adam lr=0.002"


def test_batch_sizes_share_one_target_and_a_miss_stays(api):
    request = FIXED | {"sweep": {"batch_size": [4, 16, 64, 256]}, "epochs": 16, "seeds": 2}
    study = run_on_text(api, request, matched)
    assert len({problem["target"] for problem in study["problems"]}) == 1
    study = api.get("/studies/1", target=2.0)
    assert entry(study["problems"][0], "adam")["missed_target_seeds"] == 2
    critical = entry(study["sweep"], "lion")["critical_batch_size"]
    assert critical["low"] < 64 < critical["high"]
    assert "| adam | 4 |" in (text := api.http.get("/studies/1?format=markdown&target=2").text)
    assert "not reached" in text
    assert "The critical batch size" in text


@pytest.mark.parametrize(("field", "moved"), [("width", True), ("depth", False)])
def test_a_sweep_says_whether_the_best_rate_moved(api, field, moved):
    request = {"optimizers": ["adam"], "trials": 8, "seeds": 4, "epochs": 1}
    values = [48, 192] if field == "width" else [2, 4]
    study = run_on_text(api, request | {"sweep": {f"model_options.{field}": values}})
    [adam] = study["sweep"]["entries"]
    assert adam["rate_moved"] is moved
    assert adam["rate_shift"]["low"] < (0.25 if moved else 1) < adam["rate_shift"]["high"]


@pytest.mark.parametrize(
    ("fields", "place", "words"),
    [
        ({"baseline": "adamw"}, "baseline", "did you mean 'adam'"),
        ({"baseline": "adam", "precisions": ["fp32", "bf16"]}, "baseline", "adam fp32, adam bf16"),
        ({"sweep": {"seed": [1, 2]}}, "sweep", "unknown field to sweep 'seed'"),
        ({"sweep": {"epochs": [1], "l2": [0]}}, "sweep", "give one field"),
        ({"sweep": {"epochs": [1, 0]}}, "sweep", "epochs=0"),
        ({"sweep": {"epochs": [1, 1]}}, "sweep", "listed twice"),
        ({"sweep": {"model_options.wdith": [8, 16]}}, "sweep", "wdith"),
        ({"sweep": {"epochs": [1, 2]}, "problems": [{"l2": 0}]}, "sweep", "leave out `problems`"),
        ({"sweep": {"epochs": [1, 2]}, "trials": 1000}, "trials", "the limit is 10000"),
        ({"tune": "thorough", "trials": 0}, "trials", "at least 1"),
    ],
)
def test_a_wrong_plan_is_refused_before_anything_is_queued(api, fields, place, words):
    response = api.http.post("/studies", json=STUDY | fields)
    [problem] = response.json()["detail"]
    assert (response.status_code, problem["loc"][1]) == (422, place)
    assert words in problem["msg"]
    assert api.get("/jobs")["jobs"] == api.get("/studies")["studies"] == []


def test_a_stored_study_keeps_its_own_rungs_when_it_gains_seeds(api, monkeypatch):
    from optbench.schema.study_results import Rung

    rungs = [Rung(trials=6, epochs=2), Rung(trials=2, epochs=5)]
    with monkeypatch.context() as patch:
        patch.setattr("app.studies.planning._rungs", lambda *_: rungs)
        study = run(
            api, {"optimizers": ["adam"], "halving": True, "trials": 6, "epochs": 5, "seeds": 1}
        )
    grown = api.post("/studies/1/extend", {"seeds": 2})
    assert (grown["rungs"], grown["progress"]["ended"]) == (study["rungs"], 9)
