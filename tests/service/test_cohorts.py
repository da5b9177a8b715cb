"""Claiming several trials at once, on both databases."""

import pytest

from app.database.queue import Ticket
from app.jobs.janitor import Janitor
from app.jobs.job_rows import WAITING
from harness.scripted import WORKER, curve, environment
from workers import cohort
from workers.lease import LeaseLostError

STUDY = {"dataset": "mnist-mini", "optimizers": ["adam", "sgd"], "epochs": 3, "seeds": 2}
STUDY["tuning"] = "once"


def first_of_study(api, trials, **fields):
    study = api.post("/studies", STUDY | {"trials": trials, "spread": trials} | fields)["id"]
    return api.get("/jobs", study=study, limit=1000)["jobs"][-1]["id"]


def ids(leases):
    return [lease.job.id for lease in leases]


def train(lease, accuracy=0.9, **where):
    lease.set_stage("starting")
    lease.begin(environment(**where), resumed=False)
    for epoch in curve(accuracy, 3):
        lease.record(epoch)
    lease.end("succeeded")


def test_a_cohort_has_at_most_24_trials_of_one_study_and_no_seed(store):
    store.add_worker()
    first, other = first_of_study(store, 15), first_of_study(store, 1)
    leases = store.claim_cohort(first)
    assert ids(leases) == list(range(1, 25))
    assert ids(store.claim_cohort(first)) == ids(leases)  # as after a lost reply
    [worker] = store.get("/workers")["workers"]
    assert (worker["job_id"], len(worker["job_ids"])) == ("1", 24)
    for lease in leases:
        train(lease)
    assert ids(store.claim_cohort(25)) == list(range(25, 31))
    seeds = store.get("/jobs", study=1, status="queued")["jobs"]
    assert len(seeds) == 2 and len(store.claim_cohort(seeds[0]["id"])) == 1
    assert len(store.claim_cohort(other)) == 2


def test_workers_take_equal_shares(store):
    for name in "ab":
        store.add_worker(name)
    first = first_of_study(store, 5)
    assert ids(store.claim_cohort(first, "a")) == [1, 2, 3, 4, 5]
    assert cohort.claim(store.service, Ticket(2, 1), "b", {}) == []
    assert ids(store.claim_cohort(6, "b")) == [6, 7, 8, 9, 10]


def test_each_trial_has_its_own_cancel_and_fence(store):
    store.add_worker()
    leases = store.claim_cohort(first_of_study(store, 2))
    store.post("/jobs/2/cancel")
    assert cohort.lost_jobs(store.service, leases) == {2}
    with pytest.raises(LeaseLostError):
        train(leases[1])
    train(leases[0])
    leases[2].hand_back()
    store.claim(3, "another")
    with pytest.raises(LeaseLostError):
        train(leases[2])
    found = [(job["status"], job["attempt"]) for job in store.get("/jobs")["jobs"][::-1][:4]]
    assert found == [("succeeded", 1), ("cancelled", 0), ("running", 1), ("running", 0)]
    store.post("/studies/1/cancel")
    assert {job["stage"] for job in store.get("/jobs")["jobs"]} == {None}


def test_a_lost_worker_costs_a_try_only_to_the_trials_that_it_began(store):
    leases = store.claim_cohort(first_of_study(store, 3))  # by a worker that is not registered
    leases[1].set_stage("starting")
    assert [store.row(job).stage for job in (2, 3)] == ["starting", WAITING]
    Janitor(store.service).sweep()
    rows = [store.row(job) for job in ids(leases)]
    assert {row.status for row in rows} == {"queued"}
    assert [(row.attempt, row.failures) for row in rows] == [(1, 1)] * 2 + [(0, 0)] * 4
    assert [row.started_at is None for row in rows] == [False] * 2 + [True] * 4

    store.add_worker()
    assert ids(store.claim_cohort(1)) == [1]
    Janitor(store.service).sweep()
    assert ids(store.claim_cohort(3)) == [3, 4, 5, 6]


def test_trials_outlive_the_job_of_their_ticket_but_not_the_ticket(store, monkeypatch):
    store.add_worker()
    leases = store.claim_cohort(first_of_study(store, 2))
    train(leases[0])
    taken = {Ticket(1, 1): WORKER, Ticket(2, 1): None}  # the second found its job claimed
    monkeypatch.setattr(store.service.queue, "taken", lambda: taken)
    Janitor(store.service).sweep()
    assert cohort.lost_jobs(store.service, leases[1:]) == set()
    taken[Ticket(1, 1)] = None
    Janitor(store.service).sweep()
    assert [store.row(job).status for job in (2, 3, 4)] == ["queued"] * 3


@pytest.mark.parametrize(
    ("arrival", "at_once", "after_a_while"),
    [
        (lambda api: None, False, False),
        (lambda api: api.submit(), True, True),
        (lambda api: api.submit(priority=-1), False, False),
        (lambda api: api.submit(device="cuda"), False, False),
        (lambda api: first_of_study(api, 1), False, True),
        (lambda api: first_of_study(api, 1, priority=1), True, True),
        (lambda api: api.add_worker("idle"), True, True),
        (lambda api: api.add_worker("elsewhere", "study-9"), False, False),
    ],
)
def test_waiting_trials_make_way(api, arrival, at_once, after_a_while):
    api.add_worker()
    first = api.claim_cohort(first_of_study(api, 2))[0].job
    arrival(api)
    found = [cohort.must_make_way(api.service, first, age) for age in (0.2, 2)]
    assert found == [at_once, after_a_while]
