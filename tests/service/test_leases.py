"""Claims, fencing, checkpoints and recovery, on both databases."""

import time

import pytest
import sqlalchemy as sa

from app.database import tables
from app.database.queue import Ticket
from app.jobs.janitor import Janitor
from app.settings import PART_BYTES
from harness.processes import wait_until
from harness.scripted import curve, environment, save_checkpoint
from workers.cohort import claim, lost_jobs
from workers.lease import LeaseLostError

EPOCHS = curve(0.9, 3)


def started(store, job_id, epochs=0):
    lease = store.claim(job_id)
    lease.begin(environment(), resumed=False)
    for epoch in EPOCHS[:epochs]:
        lease.record(epoch)
    return lease


def checkpoint_rows(store):
    with store.service.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(tables.checkpoint_parts))


def test_a_ticket_admits_one_worker_even_if_its_claim_is_repeated(store):
    job_id = store.submit()
    ticket = Ticket(int(job_id), 1)
    for _ in range(2):
        assert [lease.job.attempt for lease in claim(store.service, ticket, "a", {})] == [1]
    assert claim(store.service, ticket, "b", {}) == []


def test_a_woken_worker_can_write_nothing(store):
    job_id = store.submit()
    old = started(store, job_id, epochs=1)
    Janitor(store.service).sweep()  # its worker is not registered
    assert store.get(f"/jobs/{job_id}")["status"] == "queued"
    assert claim(store.service, Ticket(int(job_id), 1), "late", {}) == []
    store.claim(job_id, "new").begin(environment(), resumed=False)
    before = store.get(f"/jobs/{job_id}")
    assert lost_jobs(store.service, [old]) == {int(job_id)}
    for write in (
        lambda: old.record(EPOCHS[1]),
        lambda: old.set_stage("downloading"),
        lambda: old.begin(environment(), resumed=False),
        lambda: save_checkpoint(old, 1, b"old"),
    ):
        with pytest.raises(LeaseLostError):
            write()
    old.end("succeeded")
    old.fail("late", worth_retrying=False)
    old.hand_back()
    assert store.get(f"/jobs/{job_id}") == before
    assert store.get(f"/jobs/{job_id}/results")["epochs"] == []
    assert checkpoint_rows(store) == 0


def test_a_resumed_job_redoes_the_epochs_after_its_checkpoint(store):
    job_id = store.submit()
    blob = bytes(range(256)) * (PART_BYTES // 100)
    first = started(store, job_id, epochs=1)
    save_checkpoint(first, 1, blob)
    first.record(EPOCHS[1])
    first.save_checkpoint_part(2, 0, blob[:99])  # and the rest never comes
    first.hand_back()
    second = store.claim(job_id)
    assert b"".join(second.load_checkpoint_part(n) or b"" for n in range(9)) == blob
    second.begin(environment(), resumed=True)
    assert len(store.get(f"/jobs/{job_id}/results")["epochs"]) == 1
    for epoch in [EPOCHS[1], EPOCHS[1], EPOCHS[2]]:
        second.record(epoch)
    second.end("succeeded")
    assert [e["epoch"] for e in store.get(f"/jobs/{job_id}/results")["epochs"]] == [1, 2, 3]
    assert checkpoint_rows(store) == 0


def test_a_move_to_slower_hardware_is_no_slowdown_and_is_not_timed(api):
    job_id = api.submit(epochs=20)
    epochs = curve(0.9, 20, [1.0] * 10 + [3.0] * 10)
    first = started(api, job_id)
    for epoch in epochs[:10]:
        first.record(epoch)
    save_checkpoint(first, 10, b"weights")
    first.hand_back()
    second = api.claim(job_id)
    second.begin(environment(name="Slow CPU"), resumed=True)
    for epoch in epochs[10:]:
        second.record(epoch)
    second.end("succeeded")
    assert api.get(f"/jobs/{job_id}/results")["findings"] == []
    [entry] = api.get("/leaderboard")["boards"][0]["entries"]
    assert entry["seconds_per_epoch"]["mean"] is None


def test_failures_are_bounded_but_handing_back_is_free(store):
    job_id = store.submit()
    for _ in range(5):
        store.claim(job_id).hand_back()
    for expected in ("queued", "queued", "failed"):
        store.claim(job_id).fail("crashed \0 \ud800", worth_retrying=True)
        job = store.get(f"/jobs/{job_id}")
        assert job["status"] == expected
    assert job["error"].startswith("crashed") and "3 tries" in job["error"]


@pytest.mark.parametrize(
    ("tries", "status"),
    [
        (["saves"] + ["resumes and saves"] * 5, "queued"),
        (["crashes", "crashes", "saves", "resumes and saves"], "queued"),
        (["saves", "saves", "saves"], "failed"),
        (["saves", "crashes", "saves"], "failed"),
    ],
)
def test_only_a_checkpoint_that_loads_resets_the_count_of_tries(store, tries, status):
    job_id = store.submit(epochs=10)
    for epoch, what in enumerate(tries, 1):
        lease = store.claim(job_id)
        lease.begin(environment(), resumed="resumes" in what)
        if "saves" in what:
            save_checkpoint(lease, epoch, b"state")
        lease.fail("out of memory", worth_retrying=True)
    assert store.row(job_id).status == status


def test_cancelling_keeps_the_epochs_and_ranks_nothing(store):
    job_id = store.submit()
    lease = started(store, job_id, epochs=2)
    assert store.post(f"/jobs/{job_id}/cancel")["status"] == "cancelled"
    assert store.post(f"/jobs/{job_id}/cancel")["status"] == "cancelled"
    assert lost_jobs(store.service, [lease]) == {int(job_id)}
    assert len(store.get(f"/jobs/{job_id}/results")["epochs"]) == 2
    assert store.get("/leaderboard")["boards"] == []


def test_a_silent_worker_is_reaped_only_by_a_janitor_that_was_in_touch(open_api, database_url):
    store = open_api(database_url=database_url, worker_timeout_seconds=1)
    store.add_worker()
    job_id = store.submit()
    started(store, job_id)
    janitor = Janitor(store.service)
    time.sleep(1.1)  # an outage, for the worker and the janitor alike
    janitor.sweep()
    assert store.get(f"/jobs/{job_id}")["status"] == "running"
    assert store.get("/workers")["workers"][0]["state"] == "silent"
    wait_until(lambda: janitor.sweep() or store.row(job_id).status == "queued", timeout=60)
    assert "stopped answering" in store.get(f"/jobs/{job_id}")["error"]


def test_jobs_are_routed_by_device_and_move_to_where_the_workers_are(store):
    anywhere, on_gpu = store.submit(), store.submit(device="cuda")
    assert "no live worker" in store.get(f"/jobs/{anywhere}")["waiting"]
    store.add_worker("gpu", "cuda")
    Janitor(store.service).sweep()
    assert store.row(anywhere).queue == "cuda"
    store.add_worker("cpu", "cpu")
    assert store.row(store.submit()).queue == "cuda"
    assert store.row(store.submit(device="cpu")).queue == "cpu"
    assert store.row(store.submit(precision="tf32")).device == "cuda"
    store.add_worker("gpu", "cuda", problem="the GPU is lost")
    Janitor(store.service).sweep()
    assert (store.row(anywhere).queue, store.row(on_gpu).queue) == ("cpu", "cuda")
    assert store.get(f"/jobs/{anywhere}")["waiting"] is None
    assert "the GPU is lost" in store.get(f"/jobs/{on_gpu}")["waiting"]
