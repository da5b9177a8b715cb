"""A study leaves as one file and arrives whole, and its shards join into what would have run."""

import gzip
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from app.errors import RequestError
from app.jobs import checkpoints, inside
from app.transfer import records as stored
from harness.scripted import Scripted, curve, environment
from harness.studies import STUDY, accuracy, play, run
from harness.transfers import (
    begin_shard,
    bring,
    changed,
    export,
    packed,
    records_of,
    run_shard,
    send,
    without,
)
from optbench.schema.inside import NORMS
from tests.migration.frozen import thaw
from tests.migration.upgrading import assert_contains

SMALL = {"trials": 2, "seeds": 2, "reuse": False}
TRACE = {"every": 1, "steps": [1], "loss": [2.0], "lr": [0.1], "tensors": {}}
TRACE |= {name: [1.0] for name in NORMS}


@pytest.fixture(scope="module")
def away(tmp_path_factory):
    """Another installation."""
    other = Scripted(tmp_path_factory.mktemp("away"))
    yield other
    other.close()


@pytest.fixture(scope="module")
def sample(away):
    """A study with a diverged trial, logs, traces and weights, on a plug-in's fingerprint."""

    def work(job):
        held, spec = away.claim(job["id"]), job["spec"]
        held.begin(environment(fingerprints={"data": "d", "optimizer": "abc123"}), resumed=False)
        is_lost = spec["optimizer"] == "sgd" and held.job.trial == 0 and held.job.rung == 0
        with away.service.database.write() as connection:
            inside.write_log(connection, held.job.id, 1, "é\n".encode())
            for epoch in curve(accuracy(spec), 3)[: 1 if is_lost else 3]:
                held.record(epoch, connection, TRACE | {"steps": [epoch.epoch]})
            for part in range(2 * spec["keep_weights"]):
                checkpoints.add_part(connection, held.job.id, "weights", part, bytes([0, part]))
        held.end("diverged" if is_lost else "succeeded")
        return True

    study = run(away, SMALL | {"keep_weights": True, "trace_every": 1}, work=work)
    return study, export(away, study["id"])


def everything(api, study_id):
    jobs = api.get("/jobs", study=study_id)["jobs"]
    paths = [f"/studies/{study_id}{part}" for part in ("", "/trials", "/environments")]
    paths += [f"/jobs/{job['id']}/{part}" for job in jobs for part in ("results", "log")]
    kept = [job for job in jobs if job["spec"]["keep_weights"]]
    paths += [f"/jobs/{job['id']}/trace" for job in kept]
    weights = [api.http.get(f"/jobs/{job['id']}/weights").content for job in kept]
    return without([jobs, *map(api.get, paths)]), weights


def finish_some(api, study_id, count):
    for _ in range(count):
        job = api.get("/jobs", study=study_id, status="queued")["jobs"][-1]
        api.finish(job["id"], accuracy(job["spec"]))


def test_a_study_arrives_whole_and_once(away, sample, store):
    study, file = sample
    store.submit()  # so that the ids differ
    found = bring(store, file)
    assert found["added_jobs"] == 12
    assert everything(store, found["study_id"]) == everything(away, study["id"])
    assert store.get("/leaderboard")["boards"][0]["job_count"] == 4
    assert records_of(export(store, found["study_id"])) == records_of(file)
    assert bring(store, file) == found | {"added_jobs": 0}
    assert bring(away, file) == found | {"added_jobs": 0, "study_id": study["id"]}
    store.http.delete(f"/studies/{found['study_id']}").raise_for_status()
    assert not store.get("/leaderboard")["boards"]


def test_imported_runs_share_a_board_but_not_times_and_are_never_reused(away, api):
    study = run(away, SMALL, work=lambda job: away.finish(job["id"], name="Other CPU"))
    bring(api, export(away, study["id"]))
    job = api.get("/jobs", study=api.post("/studies", STUDY | SMALL | {"reuse": True})["id"])
    held = api.claim(job["jobs"][-1]["id"])
    assert not held.offers
    api.finish(api.submit())
    [board] = api.get("/leaderboard")["boards"]
    assert board["hardware_choices"] == ["Other CPU, 1 thread", "Test CPU, 1 thread"]


def test_a_later_export_adds_to_an_earlier_one_and_a_study_can_be_extended(away, api):
    study_id = away.post("/studies", STUDY | SMALL)["id"]
    finish_some(away, study_id, 3)
    early = export(away, study_id)
    first = bring(api, early)
    path = f"/studies/{first['study_id']}"
    assert (api.get(path)["status"], api.get("/workers")["queued_jobs"]) == ("cancelled", 0)
    whole = play(away, study_id)
    assert bring(api, export(away, study_id)) == first | {"added_jobs": 9}
    assert bring(api, early)["added_jobs"] == 0
    assert without(api.get(path)) == without(whole)
    for each, own_id in (api, first["study_id"]), (away, study_id):
        each.post(f"/studies/{own_id}/extend", {"seeds": 3})
    assert without(play(api, first["study_id"])) == without(play(away, study_id))
    assert bring(api, early)["added_jobs"] == 0


def test_a_plugin_need_not_be_installed(sample, api):
    text = gzip.decompress(sample[1]).replace(b'"sgd"', b'"absent"')
    study = api.get(f"/studies/{bring(api, gzip.compress(text))['study_id']}")
    assert [entry["name"] for entry in study["entries"]] == ["adam", "absent"]
    for page in "/", "/ui/studies/1", "/ui/jobs/12", "/studies/1?format=markdown":
        assert api.http.get(page).status_code == 200
    refusal = api.http.post("/studies/1/extend", json={"optimizers": ["absent"]})
    assert refusal.status_code == 422


def test_a_bad_file_is_refused_whole(sample, api, monkeypatch):
    file, records = sample[1], records_of(sample[1])
    seed = next(n for n, each in enumerate(records) if each.get("job", {}).get("is_on_board"))
    edits = {
        "newer optbench; upgrade": ((0, "version"), 2),
        "If a newer optbench": ((1, "job", "spec", "novelty"), 1),
        "not that of the request": ((0, "plan", "seeds"), [1]),
        "lacks some of its jobs": ((0, "jobs"), 13),
        "has no entry": ((1, "job", "entry"), 2),
        "status: Input should be": ((1, "job", "status"), "queued"),
        "NUL": ((1, "job", "error"), "\0"),
        "lr is not a number": ((1, "job", "searched", "lr"), "__import__('os')"),
        "epoch 1 is missing": ((2,), ...),
        "time is impossible": ((2, "epoch", "seconds"), 0),
        "loss is impossible": ((2, "epoch", "val_loss"), 1e200),
        "trace lacks values": ((2, "epoch", "trace", "loss"), []),
        "only a whole run": ((seed, "job", "stop_after"), 1),
        "weights are missing": ((seed, "job", "spec", "keep_weights"), False),
    }
    cases = {cause: packed(changed(records, *edit)) for cause, edit in edits.items()}
    cases |= {"cut short": file[:-3], "damaged or": file[:-8] + bytes(8), "not an exported": b"{}"}
    cases["limit of 16 MiB"] = gzip.compress(b" " * (17 << 20), 1)
    for cause, content in cases.items():
        response = send(api, content)
        assert (response.status_code, cause in response.text) == (400, True), response.text
    monkeypatch.setattr(stored, "MAX_FILE_BYTES", 20_000)
    assert "the file is over the limit" in send(api, file).text
    assert not api.get("/studies")["studies"] and not api.get("/jobs")["jobs"]


def luck(api):
    """Every trial of lion diverges, and those of sgd do in the first seed's search."""

    def work(job):
        row = api.row(job["id"])
        is_lost = row.optimizer == "lion" or (row.optimizer, row.search) == ("sgd", 0)
        return is_lost and row.rung is not None and api.finish(job["id"], diverged=True)

    return work


@pytest.mark.parametrize(
    "fields",
    [
        {"optimizers": ["adam", "sgd", "lion"], "trials": 4, "halving": True},
        {"problems": [{"batch_size": 32}, {"batch_size": 64}], "trials": 0, "tuning": "once"},
    ],
)
def test_shards_join_into_the_study_that_would_have_run_whole(away, api, fields):
    whole = run(away, fields | {"reuse": False}, work=luck(away))
    first, second = (run_shard(away, fields, n, work=luck(away)) for n in ("1/2", "2/2"))
    assert bring(api, second)["missing_shards"] == [1]
    part = api.get("/studies/1")
    assert (part["winner"], part["verdict"]) == (None, "No verdict: it is missing shard 1 of 2.")
    assert part["missing_shards"] == [1] and part["verdict"] in api.http.get("/ui/studies/1").text
    assert bring(api, first)["missing_shards"] == []
    assert not any(bring(api, file)["added_jobs"] for file in (first, second))
    assert without(api.get("/studies/1")) == without(whole)


def test_an_extension_runs_the_shards_that_are_missing(away, api):
    bring(api, run_shard(away, SMALL, "2/2"))
    api.post("/studies/1/extend", {})
    study = play(api, 1)
    assert without(study["entries"]) == without(run(away, SMALL)["entries"])
    assert (study["status"], study["missing_shards"]) == ("succeeded", [])


def test_shards_that_arrive_at_once_make_one_study(away, store):
    files = [run_shard(away, {"trials": 0}, f"{number}/3") for number in (1, 2, 3)]
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(partial(bring, store), random.Random(0).sample(files * 2, 6)))
    assert sum(each["added_jobs"] for each in found) == 6
    assert [study["status"] for study in store.get("/studies")["studies"]] == ["succeeded"]


@pytest.mark.parametrize("carries_on", [True, False])
def test_an_unfinished_shard_is_completed_by_its_later_file(away, api, carries_on):
    study_id = begin_shard(away, SMALL, "1/2")
    finish_some(away, study_id, 5)
    early = export(away, study_id)
    away.post(f"/studies/{study_id}/cancel")
    assert bring(api, early)["missing_shards"] == [1, 2]
    late = run_shard(away, SMALL, "1/2", early if carries_on else None)
    assert bring(api, late)["added_jobs"] == (1 if carries_on else 6)
    assert bring(api, early)["added_jobs"] == 0
    bring(api, run_shard(away, SMALL, "2/2"))
    assert without(api.get("/studies/1")) == without(run(away, SMALL))
    assert api.get("/leaderboard")["boards"][0]["job_count"] == 4


def test_only_shards_of_one_request_and_one_code_join(away, api):
    def arrive(shard, fields=(), **where):
        file = run_shard(
            away, {"trials": 0, **dict(fields)}, shard, work=lambda j: away.finish(j["id"], **where)
        )
        found = bring(api, file)
        return found["study_id"], found["added_jobs"], found["note"]

    assert arrive("1/3") == ("1", 2, None)
    assert arrive("1/3") == ("1", 0, None)
    assert arrive("2/3", {"device": "cuda"}, name="A GPU") == ("1", 2, None)
    assert arrive("3/3", {"epochs": 4}) == ("2", 2, None)
    note = "It cannot join study 1, which ran on other code or data."
    assert arrive("3/3", fingerprints={"data": "edited"}) == ("3", 2, note)
    assert arrive("1/3", name="A GPU")[:2] == ("4", 2)


def test_a_shard_refuses_what_it_cannot_run_or_carry_on(api):
    file = run_shard(
        api,
        SMALL,
        "1/2",
        work=lambda j: api.finish(j["id"], fingerprints={"data": "d", "model": "a"}),
    )
    cases = {
        "at most 2 shards": (SMALL, "1/3"),
        "cannot be divided": (SMALL | {"tuning": "once"}, "1/2"),
        "another study": (SMALL | {"epochs": 4}, "1/2", file),
        "shard 1/2 of this study": (SMALL, "2/2", file),
        "before mlp was edited": (SMALL, "1/2", file, {("model", "mlp"): "b"}),
    }
    for cause, arguments in cases.items():
        with pytest.raises(RequestError, match=cause):
            begin_shard(api, *arguments)


@pytest.mark.parametrize("revision", ["0001", "0003"])
def test_the_studies_of_earlier_releases_can_be_moved(revision, open_api, tmp_path):
    url = f"sqlite:///{tmp_path / 'old.db'}"
    thaw(Path(__file__).parents[1] / "migration" / f"format_{revision}", url)
    old, new = open_api(database_url=url), open_api()
    studies = old.get("/studies")["studies"]
    assert studies
    for study in studies:
        copy = new.get(f"/studies/{bring(new, export(old, study['id']))['study_id']}")
        was = old.get(f"/studies/{study['id']}")
        aside = (
            ["progress", "stage", "warnings", "tun", "unranked"]
            if was["status"] == "running"
            else []
        )
        assert_contains(without(copy["entries"]), without(was["entries"], aside))
