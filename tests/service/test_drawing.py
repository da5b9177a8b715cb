"""A busy worker draws its next tickets itself, on both databases."""

from contextlib import contextmanager

import sqlalchemy as sa

from app.database import queue
from app.database.queue import Ticket
from app.jobs.janitor import Janitor
from harness.scripted import WORKER
from workers import cohort

HANDED = Ticket(999, 1)  # stands for the ticket that DBOS gave the worker


def drain(store, worker=WORKER):
    store.add_worker(worker)
    tickets = store.service.queue.drain(HANDED, "cpu", worker)
    assert next(tickets) == HANDED
    return tickets


def test_tickets_come_in_the_order_of_the_queue_and_to_one_worker_each(store):
    for fields in {}, {"device": "cuda"}, {"priority": 5}, {}:
        store.submit(**fields)
    ours, theirs = drain(store, "a"), drain(store, "b")
    assert [next(each).job_id for each in (ours, theirs, ours)] == [3, 1, 4]
    assert store.service.queue.taken() == {Ticket(3, 1): None, Ticket(1, 1): "b", Ticket(4, 1): "a"}
    assert [*ours, *theirs] == []
    assert set(store.service.queue.taken().values()) == {None}


def test_a_drawn_job_is_queued_again_only_once_its_worker_has_dropped_the_ticket(store):
    job_id, tickets = store.submit(), drain(store)
    cohort.claim(store.service, next(tickets), WORKER, {})
    Janitor(store.service).sweep()
    assert store.row(job_id).status == "running"
    tickets.close()  # as after an error
    Janitor(store.service).sweep()
    assert (store.row(job_id).status, store.row(job_id).ticket) == ("queued", 2)


def test_a_draw_whose_reply_is_lost_strands_no_job(store, monkeypatch):
    store.submit(), store.submit()
    tickets, write = drain(store), store.service.database.write

    @contextmanager
    def lose_reply():
        with write() as connection:
            yield connection
        monkeypatch.setattr(store.service.database, "write", write)
        raise sa.exc.OperationalError("COMMIT", None, ConnectionResetError())

    monkeypatch.setattr(queue, "RETRY_SECONDS", 0)
    monkeypatch.setattr(store.service.database, "write", lose_reply)
    assert next(tickets) == Ticket(2, 1)
    Janitor(store.service).sweep()
    assert next(tickets) == Ticket(1, 2)
    tickets.close()
