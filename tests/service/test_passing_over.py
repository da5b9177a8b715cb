"""Jobs that a worker lacks something for, and tickets that nobody would draw. On both databases."""

from app.database.queue import Ticket
from app.jobs.janitor import Janitor
from app.jobs.job_rows import PARKED
from harness.scripted import WORKER
from workers import cohort, lacks, messages

LACKS = {"optimizer lion": "it is being edited"}
STUDY = {"dataset": "mnist-mini", "optimizers": ["lion", "sgd"], "trials": 10, "seeds": 1}
STUDY["spread"] = 10


def draw(store, job_id):
    job = store.row(job_id)
    return lacks.pass_over(store.service, Ticket(job.id, job.ticket), LACKS)


def enqueued(store):
    workflows = store.service.queue._client.list_workflows(status="ENQUEUED")
    return sorted((int(w.workflow_id.partition(".")[0]), w.queue_name) for w in workflows)


def test_a_job_is_parked_and_says_why_until_a_worker_can_run_it(store):
    store.add_worker(lacks=LACKS)
    first, second, other = (store.submit(optimizer=name) for name in ("lion", "lion", "sgd"))
    urgent = store.submit(optimizer="lion", priority=1)
    assert draw(store, first) and not draw(store, other)
    Janitor(store.service).sweep()
    assert [store.row(job).queue for job in (first, second, other)] == [PARKED, PARKED, "cpu"]
    assert [job for job, _ in enqueued(store)] == [1, 3]  # the first is the one that was drawn
    assert "optimizer lion: it is being edited" in store.get(f"/jobs/{second}")["waiting"]
    assert store.get(f"/jobs/{other}")["waiting"] is None
    assert store.get("/workers")["workers"][0]["lacks"] == LACKS
    assert not lacks.take_up(store.service, "cpu", LACKS)

    store.add_worker("gpu", "cuda")
    assert store.get(f"/jobs/{second}")["waiting"] is None
    assert lacks.take_up(store.service, "cuda", ())
    assert (store.row(urgent).queue, store.row(first).queue) == ("cuda", PARKED)


def test_only_a_worker_that_may_run_a_job_takes_it_up(store):
    store.post("/studies", STUDY | {"device": "cpu"})
    draw(store, 1)
    assert not any(lacks.take_up(store.service, queue, ()) for queue in ("cuda", "study-2"))
    assert lacks.take_up(store.service, "cpu", ())
    store.add_worker("own", "study-1")
    assert not lacks.take_up(store.service, "cpu", ())
    assert lacks.take_up(store.service, "study-1", ())


def test_the_rest_of_a_study_goes_on(store):
    store.add_worker(lacks=LACKS)
    store.post("/studies", STUDY)
    draw(store, 1)
    ticketed = [store.row(job) for job, _ in enqueued(store)[1:]]
    assert [job.optimizer for job in ticketed] == ["sgd"] * 4
    assert "being edited" in store.get("/studies/1")["waiting"]
    leases = cohort.claim(store.service, Ticket(ticketed[0].id, 1), WORKER, {}, LACKS)
    assert [lease.job.optimizer for lease in leases] == ["sgd"] * 10


def test_a_worker_that_cannot_run_the_trials_gets_no_share_of_them(api):
    api.add_worker()
    api.add_worker("lacking", lacks=LACKS)
    api.post("/studies", STUDY | {"optimizers": ["lion"]})
    leases = api.claim_cohort(1)
    assert len(leases) == 10 and not cohort.must_make_way(api.service, leases[0].job, 2)
    api.claim(api.submit(), "lacking").park()
    assert cohort.must_make_way(api.service, leases[0].job, 0)
    assert not cohort.must_make_way(api.service, leases[0].job, 0, ["optimizer adam"])


def test_being_passed_over_is_no_attempt_and_no_failure(store):
    job_id = store.submit()
    for _ in range(4):
        store.claim(job_id).park()
        assert lacks.take_up(store.service, "cpu", ())
    job = store.row(job_id)
    assert (job.status, job.attempt, job.failures, job.started_at) == ("queued", 0, 0, None)


def test_what_is_out_of_reach_is_tried_less_and_less_often(api, monkeypatch):
    now, known, pauses = 0, lacks.Lacks(), []
    monkeypatch.setattr(lacks, "monotonic", lambda: now)
    for number in range(8):
        if number == 7:
            known.note_end(api.row(api.submit()))
        known.add(messages.PassedOver(1, "dataset mnist-mini", "no answer", is_out_of_reach=True))
        began = now
        while known.reasons:
            now += 1
            known.update({})
        pauses.append(now - began)
    assert pauses == [4, 8, 16, 32, 64, 120, 120, 4]


def test_no_ticket_stays_on_a_queue_that_nobody_serves(store):
    kept, job = store.submit(device="cuda"), store.submit(device="cuda")
    study = store.post("/studies", STUDY | {"device": "cpu"})["id"]
    store.add_worker("own", f"study-{study}")
    Janitor(store.service).sweep()
    assert {queue for _, queue in enqueued(store)} == {"cuda", f"study-{study}"}
    for path in f"/jobs/{job}", f"/studies/{study}":
        store.post(f"{path}/cancel")
    assert enqueued(store) == [(int(kept), "cuda")]


def test_deleting_removes_the_tickets_that_cancelling_left(store, monkeypatch):
    paths = f"/jobs/{store.submit()}", f"/studies/{store.post('/studies', STUDY)['id']}"
    with monkeypatch.context() as as_released:
        as_released.setattr(store.service.queue, "withdraw", lambda jobs: None)
        for path in paths:
            store.post(f"{path}/cancel")
    assert len(enqueued(store)) == 3
    for path in paths:
        store.http.delete(path).raise_for_status()
    assert enqueued(store) == []
