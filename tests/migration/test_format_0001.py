"""Today's service and worker take over a database that the first release left in mid-work."""

import copy

import pytest

from tests.migration.upgrading import assert_contains, assert_job_resumes, upgraded


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def upgrade(request, tmp_path_factory):
    with upgraded("0001", request, tmp_path_factory.mktemp("upgrade")) as found:
        yield found


def run_again(upgrade, name, **changes):
    cluster = upgrade.cluster
    job_id = cluster.post("/jobs", upgrade.requests[name]["body"] | changes)["id"]
    job = cluster.wait_for(f"/jobs/{job_id}")
    assert job["status"] == "succeeded", job["error"]
    return job


def entry_of(leaderboard, job):
    [board] = [board for board in leaderboard["boards"] if board["key"] == job["board_key"]]
    [entry] = [entry for entry in board["entries"] if job["id"] in entry["jobs"]]
    return entry


def test_every_earlier_answer_is_contained_in_todays(upgrade):
    earlier = copy.deepcopy(upgrade.answers)
    # It counted a board against those who had not entered it.
    del earlier["/leaderboard"]["profile"]
    assert_contains(upgrade.first_answers, earlier)
    assert upgrade.first_answers["/studies/1"]["request"]["tuning"] == "once"


def test_the_running_job_resumes_from_its_checkpoint(upgrade):
    assert_job_resumes(upgrade)


def test_the_study_finishes_as_planned(upgrade):
    cluster, request = upgrade.cluster, upgrade.requests["study"]
    before, study = upgrade.answers[request["path"]], cluster.wait_for(request["path"])
    total = before["progress"]["total"]
    assert 0 < before["progress"]["ended"] < total
    assert (study["status"], study["progress"]["by_status"]) == ("succeeded", {"succeeded": total})
    assert [entry["seeds"] for entry in study["entries"]] == [request["body"]["seeds"]] * 2
    for job in upgrade.answers["/jobs"]["jobs"]:
        if job["study_id"] and job["status"] == "succeeded":
            assert_contains(cluster.get(f"/jobs/{job['id']}"), job)


def test_a_new_seed_of_a_later_revision_starts_an_entry_on_the_old_board(upgrade):
    old, new = upgrade.answers[upgrade.requests["muon"]["path"]], run_again(upgrade, "muon", seed=7)
    assert new["board_key"] == old["board_key"]
    assert entry_of(upgrade.cluster.get("/leaderboard"), new)["jobs"] == [new["id"]]


def test_a_new_seed_joins_its_old_entry(upgrade):
    name = "scheduled"
    old, new = upgrade.answers[upgrade.requests[name]["path"]], run_again(upgrade, name, seed=7)
    assert new["board_key"] == old["board_key"]
    before = entry_of(upgrade.answers["/leaderboard"], old)
    entry = entry_of(upgrade.cluster.get("/leaderboard"), new)
    assert (entry["key"], entry["seeds"]) == (before["key"], before["seeds"] + 1)
    assert set(entry["jobs"]) == {*before["jobs"], new["id"]}


def test_an_old_job_is_a_default_baseline(upgrade):
    old = upgrade.answers[upgrade.requests["one epoch"]["path"]]
    new = run_again(upgrade, "one epoch")
    assert new["hardware"] == old["hardware"]
    # One epoch is too few to compare speeds, and the note that says so names the baseline.
    notes = upgrade.cluster.get(f"/jobs/{new['id']}/results")["notes"]
    assert any(f"with job {old['id']}:" in note for note in notes), notes


@pytest.mark.parametrize(("name", "path"), [("muon", "/jobs"), ("study", "/studies")])
def test_an_old_idempotency_key_returns_the_old_result(upgrade, name, path):
    request, http = upgrade.requests[name], upgrade.cluster.http
    repeated = http.post(path, json=request["body"], headers=request["headers"])
    assert repeated.is_success, repeated.text
    assert repeated.json()["id"] == request["id"]
    changed = http.post(path, json=request["body"] | {"seed": 9}, headers=request["headers"])
    assert changed.status_code == 409
