"""A search for each seed: what it tries, what it chooses, and what is compared."""

import itertools
import math
from statistics import fmean

import pytest

from harness.scripted import curve
from harness.studies import STUDY, accuracy, play, ranks, run, trials_of
from optbench.schema.ranges import Range
from tests.support.loss_runs import finish_at


def by_search(trials):
    numbers = sorted({trial["search"] for trial in trials})
    return [[trial for trial in trials if trial["search"] == n] for n in numbers]


def test_each_seed_runs_the_winner_of_a_search_of_its_own(store):
    submitted = store.post("/studies", STUDY | {"ranges": {"lr": [1e-4, 1]}})
    assert (submitted["tuning"], submitted["progress"]["total"]) == ("each-seed", 2 * 3 * (4 + 1))
    study = play(store, submitted["id"])
    assert (study["progress"]["ended"], ranks(study)) == (30, [("adam", 1), ("sgd", 2)])
    assert study["verdict"] == "adam wins: it beats sgd on validation accuracy."
    adam, sgd = (trials_of(store, study, name) for name in ("adam", "sgd"))
    first_rounds = [[(t["seed"], t["values"]) for t in own[:6]] for own in (adam, sgd)]
    assert first_rounds[0] == first_rounds[1]
    assert len({t["values"]["lr"] for t in adam}) == 12
    assert len({t["seed"] for t in adam} - {1, 2, 3}) == 3

    entry = study["entries"][0]
    best = [max(own, key=lambda t: t["val_accuracy"])["values"] for own in by_search(adam)]
    specs = [store.get(f"/jobs/{job}")["spec"] for job in entry["jobs"]]
    assert entry["winners"] == best
    assert {s["seed"]: {"lr": s["hyperparameters"]["lr"]} for s in specs} == dict(
        enumerate(best, 1)
    )
    assert entry["chosen"] in best and entry["hyperparameters"]["lr"] == entry["chosen"]["lr"]

    [board] = store.get("/leaderboard")["boards"]
    shared = ("key", "seeds", "tuning", "ranges", "chosen", "hyperparameters", "val_accuracy")
    assert [[e[name] for name in shared] for e in board["entries"]] == [
        [e[name] for name in shared] for e in study["entries"]
    ]


def test_a_board_pools_the_seeds_of_one_search_and_no_other(api):
    alone = {"optimizers": ["adam"], "seeds": 2, "trials": 2}
    for change in ({}, {"seed": 1}, {"trials": 3}, {"ranges": {"lr": [1e-3, 1]}}):
        run(api, alone | change)
    [board] = api.get("/leaderboard")["boards"]
    assert sorted(entry["seeds"] for entry in board["entries"]) == [2, 2, 3]
    first, second = (trials_of(api, {"id": number}, "adam") for number in "12")
    assert [t["values"] for t in first[2:]] == [t["values"] for t in second[:2]]  # both for seed 2
    table = api.http.get("/leaderboard?format=markdown").text
    assert "adam lr=0.001..1 trials=2" in table and "trials=3" in table


def test_all_trials_give_the_setting_the_sensitivity_and_the_worth_of_a_budget(api):
    study = run(api, {"optimizers": ["adam"], "trials": 6, "seeds": 4})
    [entry], trials = study["entries"], trials_of(api, study, "adam")
    distances = sorted(abs(math.log10(winner["lr"] / 2e-3)) for winner in entry["winners"])
    assert abs(math.log10(entry["chosen"]["lr"] / 2e-3)) <= distances[1]
    curves = entry["tuning_curves"]
    peak = max(curves["sensitivity"]["lr"], key=lambda point: point["mean"])
    assert 2e-3 / 3 < peak["value"] < 2e-3 * 3
    assert peak["low"] < peak["mean"] < peak["high"]
    assert {p["value"] for p in curves["sensitivity"]["lr"]} <= {t["values"]["lr"] for t in trials}
    searches = [[trial["val_accuracy"] for trial in own] for own in by_search(trials)]
    drawn = [
        fmean(max(draw) for own in searches for draw in itertools.combinations(own[:3], size))
        for size in (1, 2, 3)
    ]
    in_order = [fmean(max(own[:size]) for own in searches) for size in (4, 5, 6)]
    assert [point["mean"] for point in curves["budget"]] == pytest.approx(drawn + in_order)


def test_the_sensitivity_curve_shows_the_losses_that_were_seen(api):
    def work(job):
        return finish_at(api, job["id"], 2 + 1000 * job["spec"]["hyperparameters"]["lr"])

    request = {"dataset": "shakespeare", "optimizers": ["adam"], "tuning": "once"}
    study = run(api, request | {"ranges": {"lr": [1e-4, 1]}}, work=work)
    points = study["entries"][0]["tuning_curves"]["sensitivity"]["lr"]
    seen = {t["values"]["lr"]: t["val_loss"] for t in trials_of(api, study, "adam")}
    assert {point["value"]: point["mean"] for point in points} == seen
    assert max(seen.values()) > 10


def test_the_setting_to_use_is_never_a_winner_that_did_badly_on_its_seed(api):
    def work(job):  # the best rates in tuning are the worst on fresh seeds
        is_seed = api.row(job["id"]).rung is None
        return is_seed and api.finish(job["id"], 1.5 - accuracy(job["spec"] | {"seed": 0}))

    [entry] = run(api, {"optimizers": ["adam"], "trials": 2, "seeds": 5}, work=work)["entries"]
    by_distance = sorted(entry["winners"], key=lambda won: abs(math.log(won["lr"] / 2e-3)))
    assert entry["chosen"] in by_distance[2:]


def test_tuned_once_the_verdict_is_of_settings(api):
    verdict = run(api, {"tuning": "once"})["verdict"]
    assert verdict.startswith("adam's setting wins") and "not the optimizers" in verdict


def test_tuning_and_pairs_follow_the_objective(api):
    def work(job):  # the rates that are best for accuracy are worst for loss
        epochs = curve(accuracy(job["spec"]), 3)
        epochs[-1].val_loss = epochs[-1].val_accuracy
        return api.finish(job["id"], epochs=epochs)

    study = run(api, {"objective": "val_loss"}, work=work)
    assert (study["rank_by"], ranks(study)) == ("val_loss", [("sgd", 1), ("adam", 2)])
    first_search = by_search(trials_of(api, study, "adam"))[0]
    assert min(first_search, key=lambda trial: trial["val_loss"])["winner"]
    [pair] = study["pairs"]
    assert pair["gap"] == pair["val_loss"] and pair["gap"]["high"] < 0 and pair["distinguishable"]

    otherwise = api.get(f"/studies/{study['id']}", rank_by="val_accuracy")
    [pair] = otherwise["pairs"]
    assert (pair["first"], pair["gap"]) == ("adam", pair["val_accuracy"])
    assert any("tuned for validation loss" in text for text in otherwise["warnings"])


def test_a_schedule_is_set_or_searched_for_each_entry(api):
    searched = {"schedule": {"choices": ["cosine", "wsd"]}, "warmup_epochs": [0, 1]}
    fixed = {"name": "adam", "label": "steady", "schedule": "constant", "warmup_epochs": 0.5}
    study = run(api, {"optimizers": ["adam", fixed], "ranges": searched, "seeds": 1, "spread": 4})
    jobs = api.get("/jobs", study=study["id"])["jobs"]
    used = {
        (api.row(j["id"]).entry, j["spec"]["schedule"], j["spec"]["warmup_epochs"]) for j in jobs
    }
    assert {each[1:] for each in used if each[0]} == {("constant", 0.5)}
    assert {each[1] for each in used if not each[0]} == {"cosine", "wsd"} and len(used) == 5
    [adam] = [entry for entry in study["entries"] if entry["name"] == "adam"]
    assert adam["schedule"] == adam["chosen"]["schedule"]
    assert "schedule" not in adam["hyperparameters"]


def test_a_schedule_on_a_schedule_free_optimizer_is_warned_of_at_once(api):
    steady = {"name": "schedulefreeadamw", "label": "steady", "schedule": "constant"}
    request = {"optimizers": ["schedulefreeadamw", steady, "adamw"], "schedule": "cosine"}
    [warning] = api.post("/studies", STUDY | request)["warnings"]
    assert warning.startswith("schedulefreeadamw: a Schedule-Free optimizer")


def test_a_log1m_scale_is_even_in_the_distance_from_one():
    betas = Range(low=0.9, high=0.99999, scale="log1m")
    assert [betas.at(n / 4) for n in range(5)] == [0.9, 0.99, 0.999, 0.9999, 0.99999]
    assert betas.position(0.999) == pytest.approx(0.5)


@pytest.mark.parametrize("tuning", ["each-seed", "once"])
def test_entries_that_end_on_equal_settings_both_stand(api, tuning):
    rivals = [{"name": "adam", "ranges": {"lr": {"choices": [2e-3, rate]}}} for rate in (1, 0.5)]
    study = run(api, {"optimizers": rivals, "tuning": tuning})
    assert sorted(ranks(study)) == [("adam lr=0.002|0.5", 1), ("adam lr=0.002|1", 1)]
    assert [pair["distinguishable"] for pair in study["pairs"]] == [False]
    assert "3 seeds are too few" in study["warnings"][-1]


def test_a_search_in_which_all_diverged_counts_against_its_entry(api):
    def work(job):
        return api.row(job["id"]).search == 1 and api.finish(job["id"], diverged=True)

    [entry] = run(api, {"optimizers": ["adam"]}, work=work)["entries"]
    assert (entry["seeds"], entry["diverged_seeds"]) == (3, 1)


@pytest.mark.parametrize("part", ["data", "model", "optimizer"])
@pytest.mark.parametrize("tuning", ["each-seed", "once"])
def test_jobs_from_before_an_edit_are_run_again_and_never_compared(api, tuning, part):
    numbers = itertools.count()

    def work(job):  # before the edit, the worst rates look best
        is_old = next(numbers) < 5
        score = 1.9 - accuracy(job["spec"]) if is_old else accuracy(job["spec"])
        code = {"data": "digits", part: "old" if is_old else "new"}
        return api.finish(job["id"], min(score, 1), fingerprints=code)

    request = {"tuning": tuning, "seeds": 2, "reuse": False}
    edited = run(api, request, work=work)
    undisturbed = run(api, request, work=work)
    for ours, theirs in zip(edited["entries"], undisturbed["entries"], strict=True):
        assert (ours["winners"], ours["val_accuracy"]) == (
            theirs["winners"],
            theirs["val_accuracy"],
        )
    assert "run again" in edited["warnings"][0]
    assert edited["progress"] == undisturbed["progress"]


def test_workers_that_never_agree_on_the_data_give_no_comparison(api):
    def work(job):
        return api.finish(job["id"], fingerprints={"data": job["spec"]["optimizer"]})

    study = run(api, {"trials": 1, "seeds": 2}, work=work)
    assert ([entry["rank"] for entry in study["entries"]], study["pairs"]) == ([1, None], [])
    assert "not scored" in " ".join(study["warnings"])


def test_a_seed_that_was_tuned_before_an_edit_joins_no_board(api):
    api.post("/studies", STUDY | {"optimizers": ["adam"], "trials": 1, "seeds": 1})
    api.finish("1", fingerprints={"data": "old"})
    api.finish("2", fingerprints={"data": "new"})
    assert api.get("/leaderboard")["boards"] == []
    assert api.get("/studies/1")["status"] == "running"


def test_the_time_left_follows_the_pace_so_far(api):
    study = api.post("/studies", STUDY)
    assert study["progress"]["seconds_left"] is None
    for job_id, began in (("1", 0), ("2", 0), ("3", 1000), ("4", 1000)):  # two at once, and a pause
        api.finish(job_id)
        api.update(job_id, started_at=began + 1, finished_at=began + 11)
    assert api.get("/studies/1")["progress"]["seconds_left"] == pytest.approx(26 * 10 / 2)


def test_only_trials_that_ran_are_counted(api):
    def work(job):
        return job["id"] in ("1", "2") and api.post(f"/jobs/{job['id']}/cancel")

    [entry] = run(api, {"optimizers": ["adam"], "seeds": 1}, work=work)["entries"]
    assert (entry["tuning_trials"], entry["seeds"]) == (2, 1)
