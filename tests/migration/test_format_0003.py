"""Today's service and worker take over studies whose searches had a single round."""

import copy

import pytest

from tests.migration.upgrading import assert_contains, assert_job_resumes, upgraded

# These are worked out at each reading, and said more than was known.
JUDGEMENTS = ("verdict", "warnings")
TUNING = ("chosen", "hyperparameters", "tuning_curves", "warnings")


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def upgrade(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("upgrade")
    with upgraded("0003", request, home, plugins="stored_plugin") as found:
        yield found


def extend(upgrade, name, **fields):
    path = upgrade.requests[name]["path"]
    upgrade.cluster.post(f"{path}/extend", fields)
    return upgrade.cluster.wait_for(path)


def test_every_earlier_result_is_contained_in_todays(upgrade):
    earlier = copy.deepcopy(upgrade.answers)
    del earlier[upgrade.requests["failures"]["path"]]  # it left out the seeds that failed
    studies = [answer for answer in earlier.values() if "verdict" in answer]
    tables = [table for study in studies for table in (study, *study["problems"])]
    for table in tables + earlier["/leaderboard"]["boards"]:
        for name in JUDGEMENTS:
            table.pop(name, None)
        for entry in table["entries"]:
            for name in TUNING if entry["ranges"] else ():
                entry.pop(name, None)
    assert_contains(upgrade.first_answers, earlier)


def test_a_stored_win_that_was_not_earned_is_withdrawn(upgrade):
    for name in "edge", "failures":
        path = upgrade.requests[name]["path"]
        assert " wins: " in upgrade.answers[path]["verdict"]
        assert upgrade.first_answers[path]["winner"] is None
    assert [entry["failed_seeds"] for entry in upgrade.first_answers[path]["entries"]] == [2, 0]


def test_the_plugins_running_job_resumes_from_its_checkpoint(upgrade):
    assert_job_resumes(upgrade)


def test_the_running_study_finishes_as_planned(upgrade):
    path = upgrade.requests["study"]["path"]
    total, study = upgrade.answers[path]["progress"]["total"], upgrade.cluster.wait_for(path)
    assert (study["status"], study["progress"]["ended"]) == ("succeeded", total)
    assert [entry["seeds"] for entry in study["entries"]] == [2, 2]


@pytest.mark.parametrize("name", ["edge", "suite", "extension"])
def test_an_old_idempotency_key_changes_nothing(upgrade, name):
    request, cluster = upgrade.requests[name], upgrade.cluster
    path = request["path"] if name == "extension" else "/studies"
    repeated = cluster.http.post(path, json=request["body"], headers=request["headers"])
    assert repeated.is_success and repeated.json()["status"] == "succeeded", repeated.text
    changed = cluster.http.post(
        path, json=request["body"] | {"seeds": 9}, headers=request["headers"]
    )
    assert changed.status_code == 409


def test_new_seeds_join_the_stored_entries(upgrade):
    before = upgrade.answers[upgrade.requests["tuned"]["path"]]["entries"]
    after = {entry["name"]: entry for entry in extend(upgrade, "tuned", seeds=4)["entries"]}
    assert {entry["seeds"] for entry in after.values()} == {4}
    [adam] = [entry for entry in before if entry["name"] == "adam"]
    assert (after["adam"]["key"], after["adam"]["jobs"][:3]) == (adam["key"], adam["jobs"])
    [board] = upgrade.cluster.get("/leaderboard", epochs=2, batch_size=128)["boards"]
    assert [entry["seeds"] for entry in board["entries"] if entry["key"] == adam["key"]] == [4]


def test_a_stored_search_gains_rounds_that_leave_only_open_ranges(upgrade):
    entries = extend(upgrade, "edge", trials=6)["entries"]
    assert [entry["ranges"]["lr"]["open"] for entry in entries] == [True, False]
    mended = extend(upgrade, "edge", retune=["narrow"], trials=10)
    assert min(entry["val_accuracy"]["mean"] for entry in mended["entries"]) > 0.8
