"""Which queue a client's own work waits on, while its workers come and go."""

from app.jobs import assigning, worker_rows
from app.jobs.janitor import Janitor
from app.jobs.routing import Router
from workers import lacks

OURS = "client-ours"


def test_only_assigned_work_goes_to_a_clients_workers_and_only_while_they_live(store):
    service, body = store.service, {"dataset": "mnist-mini", "optimizers": ["adam"], "seeds": 1}
    paused, early = store.submit(), store.submit(device="cpu")
    study = int(store.post("/studies", body)["id"])

    def queues():
        Janitor(service).sweep()
        rows = (store.row(job["id"]) for job in store.get("/jobs", study=study)["jobs"])
        return store.row(paused).queue, store.row(early).queue, {r.queue for r in rows} - {None}

    assigning.assign(service, OURS, int(early), None)
    assert queues() == ("cpu", "cpu", {"cpu"})
    store.add_worker("ours", OURS)
    assigning.assign(service, OURS, None, study)
    assert queues() == ("cpu", OURS, {OURS})
    assert store.get(f"/jobs/{early}")["waiting"] is None
    assert store.get(f"/studies/{study}")["waiting"] is None
    assert "no live worker" in store.get(f"/jobs/{paused}")["waiting"]

    with service.database.write() as connection:
        for job in store.row(paused), store.row(early):
            Router(service, connection).park(job)
    for queue, taken in (OURS, ("parked", OURS)), ("cpu", ("cpu", OURS)):
        assert lacks.take_up(service, queue, ()) and not lacks.take_up(service, queue, ())
        assert queues()[:2] == taken

    with service.database.write() as connection:
        worker_rows.remove(connection, "ours")
    assert queues() == ("cpu", "cpu", {"cpu"})
