"""A search in rounds: where it goes, where it stops, and how it is extended."""

import math

import pytest

from harness.scripted import curve, environment
from harness.studies import BEST, STUDY, accuracy, play, run, trials_of

ONE = {"optimizers": ["adam"], "trials": 8, "seeds": 1}


def tried(api, study, path="lr", entry="adam"):
    return [trial["values"][path] for trial in trials_of(api, study, entry)]


def opened(low, high, **more):
    return {"low": low, "high": high, "open": True} | more


def test_later_rounds_go_to_either_side_of_a_winner(api):
    submitted = api.post("/studies", STUDY | ONE)
    assert (submitted["progress"]["by_status"], submitted["spread"]) == ({"queued": 4}, 4)
    rates = tried(api, play(api, submitted["id"]))
    for done in 4, 6:
        best = min(rates[:done], key=lambda rate: abs(math.log(rate / BEST["adam"][0])))
        below, above = sorted(rates[done : done + 2])
        assert [rate for rate in rates[:done] if below < rate < above] == [best]


@pytest.mark.parametrize("ends", [(1e-8, 1e-5), (0.2, 200), (1e-5, 2e-5)])
def test_an_open_range_is_left_and_a_given_one_is_kept_to(api, ends):
    [found] = run(api, ONE | {"ranges": {"lr": opened(*ends)}})["entries"]
    assert 1 / 4 < found["chosen"]["lr"] / BEST["adam"][0] < 4

    kept = run(api, ONE | {"ranges": {"lr": list(ends)}})
    assert all(ends[0] <= rate <= ends[1] for rate in tried(api, kept))
    assert kept["entries"][0]["chosen"]["lr"] in ends
    assert "edge" in kept["entries"][0]["untuned"]


def test_a_catalogs_range_is_open(api):
    def work(job):
        return api.finish(
            job["id"], 0.9 - 0.02 * abs(math.log10(job["spec"]["hyperparameters"]["lr"]))
        )

    [entry] = run(api, ONE, work=work)["entries"]
    assert (
        entry["ranges"]["lr"]["open"] and entry["chosen"]["lr"] > 5 * entry["ranges"]["lr"]["high"]
    )


@pytest.mark.parametrize("ends", [(1e-9, 1e-6), (1, 1000)])
@pytest.mark.parametrize("too_high", ["rises", "diverges", "raises"])
def test_where_nothing_has_learnt_the_losses_give_the_direction(api, ends, too_high):
    def work(job):
        rate, epochs = job["spec"]["hyperparameters"]["lr"], curve(0.1, 3)
        if 1e-4 < rate < 0.1:
            return False
        if rate > 0.1 and too_high == "raises":
            held = api.claim(job["id"])
            held.begin(environment(), resumed=False)
            held.fail("not finite", worth_retrying=False, is_own=True)
            return True
        for epoch in epochs:  # luck points the wrong way
            epoch.val_accuracy = 0.1 + 0.005 * abs(math.log10(rate / 2e-3))
            epoch.train_loss = epoch.val_loss = 2.3
        epochs[0].train_loss = 9 if rate > 0.1 else 2.3
        return api.finish(job["id"], epochs=epochs, diverged=rate > 0.1 and too_high == "diverges")

    [entry] = run(api, ONE | {"ranges": {"lr": opened(*ends)}}, work=work)["entries"]
    assert entry["val_accuracy"]["mean"] > 0.9


@pytest.mark.parametrize(
    ("optimizer", "path", "searched", "sign", "limit"),
    [
        ("adam", "betas.0", opened(0.5, 0.9), 1, 0.99999),
        ("adam", "betas.0", opened(0.5, 0.9, scale="log1m"), -1, 0),
        ("sgd", "momentum", opened(0.5, 0.9, scale="linear"), 1, 0.99999),
        ("adam", "weight_decay", opened(0.1, 0.2, scale="linear"), -1, 0),
        ("adam", "warmup_epochs", opened(1, 2, scale="integer"), 1, 3),
        ("adam", "warmup_epochs", [0, 2], -1, 0),
    ],
)
def test_a_limit_always_holds_and_is_no_edge(api, optimizer, path, searched, sign, limit):
    def work(job):
        name, _, item = path.partition(".")
        value = (job["spec"] | job["spec"]["hyperparameters"])[name]
        return api.finish(job["id"], 0.5 + 0.1 * sign * (value[int(item)] if item else value))

    request = {"optimizers": [optimizer], "hyperparameters": {"lr": 0.01}}
    study = run(api, ONE | request | {"ranges": {path: searched}}, work=work)
    values = [sign * value for value in tried(api, study, path, optimizer)]
    assert max(values) == pytest.approx(sign * limit, abs=1e-3) and max(values) <= sign * limit
    assert study["entries"][0]["untuned"] is None


def test_several_values_are_searched_at_once(api):
    def work(job):
        decay = job["spec"]["hyperparameters"]["weight_decay"]
        return api.finish(job["id"], accuracy(job["spec"]) - 0.02 * abs(math.log10(decay / 0.1)))

    ranges = {"lr": opened(1e-6, 1e-3), "weight_decay": opened(1e-6, 1e-3)}
    [entry] = run(api, ONE | {"ranges": ranges, "trials": 24, "spread": 8}, work=work)["entries"]
    assert entry["chosen"] == pytest.approx({"lr": 2e-3, "weight_decay": 0.1}, rel=0.8)


def test_every_choice_is_tried_and_an_outermost_rate_is_an_edge(api):
    rates = [1e-7, 1e-6, 1e-5, 1e-4, 1e-3]
    study = run(api, ONE | {"ranges": {"lr": {"choices": rates}}, "trials": 5})
    assert sorted(tried(api, study)) == rates
    assert "upper edge" in study["entries"][0]["untuned"]


@pytest.mark.parametrize("halving", [False, True])
@pytest.mark.parametrize("tuning", ["each-seed", "once"])
def test_more_trials_give_the_study_that_its_request_repeats(store, tuning, halving):
    first = run(store, {"tuning": tuning, "halving": halving, "trials": 5, "seeds": 2})
    old = trials_of(store, first, "adam")
    store.post("/studies/1/extend", {"trials": 8})
    grown = play(store, "1")
    assert {e["tuning_trials"] for e in grown["entries"]} == {8}
    assert old[0]["job_id"] == trials_of(store, grown, "adam")[0]["job_id"]
    [board] = store.get("/leaderboard")["boards"]
    assert board["job_count"] == 4  # the seeds that it replaced have left the board

    again = run(store, grown["request"])
    for ours, theirs in zip(grown["entries"], again["entries"], strict=True):
        assert (ours["winners"], ours["key"]) == (theirs["winners"], theirs["key"])
    assert grown["progress"]["total"] == again["progress"]["total"]


def test_a_running_study_takes_more_trials_and_an_untuned_one_its_first(api):
    api.post("/studies", STUDY | {"trials": 0})
    api.finish("1")
    running = api.claim("2")
    api.post("/studies/1/extend", {"trials": 4})
    assert api.get(f"/jobs/{running.job.id}")["status"] == "cancelled"
    extended, whole = play(api, "1"), run(api, {})
    assert [e["winners"] for e in extended["entries"]] == [e["winners"] for e in whole["entries"]]
    assert extended["progress"]["by_status"] == {"succeeded": 30}


@pytest.mark.parametrize(
    ("extension", "field"),
    [
        ({"trials": 3}, "trials"),
        ({"trials": 9999}, "trials"),
        ({"retune": ["lion"]}, "retune"),
        ({"ranges": {"eps": [1e-9, 1e-6]}}, "ranges"),
        ({"retune": ["sgd"], "ranges": {"eps": [1e-9, 1e-6]}}, "ranges"),
    ],
)
def test_a_bad_extension_of_the_search_changes_nothing(api, extension, field):
    before = api.post("/studies", STUDY)
    response = api.http.post("/studies/1/extend", json=extension)
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", field])
    assert api.get("/studies/1") == before
