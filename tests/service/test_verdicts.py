"""A study says "wins" only when that is true, and otherwise says what would settle it."""

import html
import re
import shlex

import pytest

from harness.scripted import curve, environment
from harness.studies import STUDY, accuracy, play, ranks, run
from optbench.schema import typed
from tests.support.loss_runs import finish_at

TUNED = {"trials": 8, "seeds": 5}
UNTUNED = {"trials": 0, "seeds": 10, "hyperparameters": {"lr": 0.01}}
SUITE = {"problems": [{}, {"batch_size": 32}]}


def mend(api, study, **how):
    """Run the command that the verdict gives."""
    command, verb, study_id, *words = shlex.split(re.search("`(.*)`", study["verdict"])[1])
    assert (command, verb, study_id) == ("optbench", "extend", study["id"])
    options = list(zip(words[::2], words[1::2], strict=True))
    extension = {"retune": [value for name, value in options if name == "--retune"]}
    extension["trials"] = int(dict(options).get("--trials", 0)) or None
    api.post(f"/studies/{study_id}/extend", extension)
    return play(api, study_id, **how)


def fail(api, job, *, is_own=True, has_begun=True):
    held = api.claim(job["id"])
    if has_begun:
        held.begin(environment(), resumed=False)
    held.fail("broken", worth_retrying=False, is_own=is_own)
    return True


@pytest.mark.parametrize(
    ("rival", "reason"),
    [
        ({"ranges": {"lr": [1e-5, 1e-3]}}, "upper edge of what was tried in 5 of 5 searches"),
        ({"ranges": {"lr": {"low": 1e-10, "high": 1e-7, "open": True}}}, "upper edge"),
        ({"ranges": {"lr": {"choices": [1, 10, 100]}}}, "lower edge"),
        ({"hyperparameters": {"lr": 1e-4}}, "it had nothing to search"),
        ({"hyperparameters": {"lr": 1e-4}, "ranges": {"momentum": [0, 0.5]}}, "its lr was fixed"),
    ],
)
def test_an_untuned_entry_is_not_beaten_until_the_verdicts_command_has_run(api, rival, reason):
    study = run(
        api, TUNED | {"optimizers": ["adam", "lion", {"name": "sgd", "label": "a b"} | rival]}
    )
    assert study["winner"] is None
    assert study["verdict"].startswith(
        "No clear winner. adam leads on validation accuracy and beats lion, but a b is not tuned: "
    )
    assert reason in study["verdict"]
    assert "adam, as tuned so far" in api.http.get("/studies/1?format=markdown").text
    assert "Leads, with no clear winner" in api.http.get("/ui/studies").text

    mended = mend(api, study)
    assert mended["verdict"] == "adam wins: it beats a b and lion on validation accuracy."
    assert mended["entries"][1]["val_accuracy"]["mean"] > 0.885
    assert (
        api.post("/studies", mended["request"])["progress"]["total"] == mended["progress"]["total"]
    )


def test_a_fixed_setting_can_be_retuned_beside_its_tuned_optimizer(api):
    study = run(
        api, TUNED | {"optimizers": ["adam", {"name": "adam", "hyperparameters": {"lr": 1}}]}
    )
    assert study["winner"] is None
    assert [entry["rank"] for entry in mend(api, study)["entries"]] == [1, 1]


def test_retuning_searches_more_values_if_it_is_given_them(api):
    run(api, {})
    api.post(
        "/studies/1/extend",
        {"retune": ["sgd"], "ranges": {"momentum": typed.searched("0.1..0.5@log1m@open")}},
    )
    adam, sgd = play(api, "1")["entries"]
    assert (list(adam["ranges"]), sgd["ranges"]["momentum"]["open"]) == (["lr"], True)


@pytest.mark.parametrize("fixed", [{}, {"lr": 0.01}])
def test_a_win_with_nothing_tuned_says_so(api, fixed):
    study = run(api, {"trials": 0, "hyperparameters": fixed})
    assert study["winner"] == "adam" and "at settings that were not tuned" in study["verdict"]
    assert mend(api, study)["verdict"] == "adam wins: it beats sgd on validation accuracy."


def test_an_entry_whose_every_trial_diverged_is_not_passed_over(api):
    def work(job):
        return job["spec"]["hyperparameters"]["lr"] > 0.5 and api.finish(job["id"], diverged=True)

    wild = {"name": "lion", "ranges": {"lr": [1, 10]}}
    study = run(api, TUNED | {"optimizers": ["adam", "sgd", wild]}, work=work)
    assert study["winner"] is None and "lion is not tuned" in study["verdict"]


@pytest.mark.parametrize("has_begun", [True, False])
def test_an_entrys_own_failures_count_as_divergences_do(api, has_begun):
    def is_unlucky(job):
        return job["spec"]["optimizer"] == "adam" and job["spec"]["seed"] > 3

    raised = run(api, UNTUNED, work=lambda j: is_unlucky(j) and fail(api, j, has_begun=has_begun))
    if has_begun:
        assert ranks_on_board(api) == [("sgd", 1, 0), ("adam", 2, 7)]
    diverged = run(
        api, UNTUNED, work=lambda j: is_unlucky(j) and api.finish(j["id"], diverged=True)
    )
    assert raised["winner"] == diverged["winner"] == "sgd"
    ours, theirs = raised["entries"][1], diverged["entries"][1]
    assert ours["val_accuracy"] == theirs["val_accuracy"]
    assert (ours["seeds"], ours["failed_seeds"], ours["diverged_seeds"]) == (10, 7, 0)
    assert "an error in 7 of 10 seeds" in api.http.get("/ui/studies/1").text


def ranks_on_board(api):
    [board] = api.get("/leaderboard")["boards"]
    return [(e["optimizer"], e["rank"], e["failed_seeds"]) for e in board["entries"]]


def test_a_search_in_which_every_trial_failed_counts_against_its_entry(api):
    def work(job):
        is_unlucky = job["spec"]["optimizer"] == "adam" and api.row(job["id"]).search > 0
        return is_unlucky and fail(api, job)

    study = run(api, TUNED, work=work)
    assert [(e["name"], e["failed_seeds"]) for e in study["entries"]] == [("sgd", 0), ("adam", 4)]


def test_the_machines_failures_count_against_nobody_and_leave_no_winner(api):
    def work(job):
        is_unlucky = job["spec"]["optimizer"] == "adam" and job["spec"]["seed"] > 3
        return is_unlucky and fail(api, job, is_own=False)

    study = run(api, UNTUNED, work=work)
    assert (study["entries"][0]["seeds"], study["winner"]) == (3, None)
    assert "7 of its 10 seeds did not finish" in study["verdict"]
    api.post("/studies/1/extend", {})
    assert play(api, "1")["winner"] == "adam"


@pytest.mark.parametrize(("is_own", "winner"), [(True, "sgd"), (False, None)])
def test_failing_on_a_problem_does_not_remove_it_from_a_suite(api, is_own, winner):
    def work(job):
        is_broken = (job["spec"]["optimizer"], job["spec"]["batch_size"]) == ("adam", 32)
        return is_broken and fail(api, job, is_own=is_own, has_begun=False)

    suite = run(api, TUNED | SUITE, work=work)
    assert (suite["winner"], suite["problems"][1]["counted"]) == (winner, is_own)


def test_a_problem_on_which_nothing_learns_does_not_count(api):
    def work(job):
        luck = 0.62 if job["spec"]["optimizer"] == "sgd" else 0.52
        return job["spec"]["batch_size"] == 32 and api.finish(
            job["id"], luck, classes=2, blind_accuracy=0.6
        )

    suite = run(api, UNTUNED | SUITE, work=work)
    assert (suite["winner"], suite["problems"][1]["counted"]) == ("adam", False)
    assert "no entry did better than guessing there" in api.http.get("/ui/studies/1").text
    alone = run(api, UNTUNED | {"batch_size": 32}, work=work)
    assert alone["verdict"] == "No verdict: no entry did better than guessing."


def test_no_overall_score_passes_one(api):
    def work(job):  # some seeds are far quicker than others, and some miss
        seed = job["spec"]["seed"]
        return api.finish(job["id"], 0.95 if seed % 3 else 0.8, seconds=seed)

    run(api, UNTUNED | SUITE, work=work)
    for rank_by in ("val_accuracy", "seconds_per_epoch", "steps_to_target", "seconds_to_target"):
        entries = api.get("/studies/1", rank_by=rank_by, target=0.9)["entries"]
        assert entries[0]["score"]["mean"] == pytest.approx(1)


def test_a_target_is_of_one_kind_on_every_tab_of_a_suite(api):
    def work(job):
        loss = {"adam": 0.5, "sgd": 0.7}[job["spec"]["optimizer"]] + job["spec"]["seed"] / 1000
        return job["spec"]["dataset"] == "shakespeare" and finish_at(api, job["id"], loss)

    default = run(api, UNTUNED | {"problems": [{}, {"dataset": "shakespeare"}]}, work=work)
    on_images, on_text = (problem["target"] for problem in default["problems"])

    def targets(**query):
        return [problem["target"] for problem in api.get("/studies/1", **query)["problems"]]

    assert targets(target="85%") == targets(target=0.85) == [0.85, on_text]
    assert targets(target=2.5) == [on_images, 2.5]
    assert targets(target=0.85, target_loss=0.8) == [0.85, 0.8]
    assert [b["target"] for b in api.get("/leaderboard", target=0.85)["boards"]].count(0.85) == 1
    assert api.http.get("/leaderboard?dataset=shakespeare&target=85%25").status_code == 422

    page = api.http.get("/ui/studies/1?rank_by=steps_to_target&target=85%25").text
    tab = html.unescape(re.search(r'href="([^"]*problem=1[^"]*)"', page)[1])
    verdicts = [
        re.search('id="verdict".*?>(.*?)<', each)[1] for each in (page, api.http.get(tab).text)
    ]
    assert verdicts[0] == verdicts[1] and "the target of 85% validation accuracy" in verdicts[0]
    assert 'name="target_loss"' in api.http.get(tab).text


@pytest.mark.parametrize(("seconds", "winner"), [(0.05, None), (2, "adam")])
def test_a_run_that_ended_too_soon_has_not_lost_the_race(api, seconds, winner):
    def work(job):
        is_slow = job["spec"]["optimizer"] == "adam"
        return api.finish(job["id"], accuracy(job["spec"]), seconds=1 if is_slow else seconds)

    run(api, UNTUNED, work=work)
    study = api.get("/studies/1", rank_by="seconds_to_target", target=0.94)
    assert (study["winner"], study["pairs"][0]["distinguishable"]) == (winner, bool(winner))
    assert "on seconds to the target of 94% validation accuracy" in study["verdict"]
    assert ("ended too soon: after 0.15 s, where adam took " in study["verdict"]) == (not winner)
    assert api.get("/studies/1", rank_by="steps_to_target", target=0.94)["winner"] == "adam"


def test_a_win_at_equal_steps_says_what_they_cost(api):
    def work(job):
        seconds = 11 if job["spec"]["optimizer"] == "adam" else 1
        return api.finish(job["id"], accuracy(job["spec"]), seconds=seconds)

    assert run(api, TUNED, work=work)["verdict"] == (
        "adam wins: it beats sgd on validation accuracy, though its steps take 11 times as long "
        "as sgd's."
    )


def test_each_look_after_the_first_must_show_more(api):
    def work(job):  # a lead that ten seeds show at a level of 4%, and five do not
        seed, is_adam = job["spec"]["seed"], job["spec"]["optimizer"] == "adam"
        return api.finish(job["id"], epochs=curve(0.9 + is_adam * (0.009 + 0.01 * (-1) ** seed), 3))

    first = run(api, UNTUNED | {"seeds": 5}, work=work)
    for extension in {}, {"seeds": 5}, {"seeds": 10}:
        api.post("/studies/1/extend", extension)
    second, whole = play(api, "1", work=work), run(api, UNTUNED, work=work)
    assert [(s["looks"], s["winner"]) for s in (first, second, whole)] == [
        (1, None),
        (2, None),
        (1, "adam"),
    ]
    assert ranks(second) == [("adam", 1), ("sgd", 1)] and second["pairs"][0]["gap"]["low"] < 0
    assert "tested 2 times" in api.http.get("/studies/1?format=markdown").text


def test_growing_before_anything_could_be_tested_is_no_look(api):
    api.post("/studies", STUDY | {"seeds": 1})
    api.post("/studies/1/extend", {"trials": 6})
    play(api, "1")
    assert api.post("/studies/1/extend", {"seeds": 5})["looks"] == 1
