"""Weights and checkpoints are stored once, and their space comes back."""

import random
import threading

import sqlalchemy as sa
from alembic import command

from app.database import space, tables
from app.database.engine import Database
from app.database.migrating import alembic_config
from app.jobs import checkpoints, reading
from app.settings import PART_BYTES
from harness.scripted import curve, environment, parts_of, save_checkpoint, save_weights
from tests.service.test_schema import FIRST_REVISION

SIZE = 3 * PART_BYTES + 5
STUDY = {"dataset": "mnist-mini", "optimizers": ["adam"], "epochs": 1, "trials": 0, "seeds": 1}


def noise(seed):
    return random.Random(seed).randbytes(SIZE)


def copies_on_disk(database):
    if database.is_sqlite:
        with database.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        return round(database.file.stat().st_size / SIZE)
    with database.read() as connection:
        sizes = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return round(connection.exec_driver_sql(sizes).scalar() / SIZE)


def begin_study(store):
    study = store.post("/studies", STUDY | {"keep_weights": True})["id"]
    lease = store.claim(store.get("/jobs", study=study)["jobs"][0]["id"])
    lease.begin(environment(), resumed=False)
    return study, lease


def keep(store, weights):
    study, lease = begin_study(store)
    lease.record(*curve(0.9, 1))
    save_weights(lease, weights)
    lease.end("succeeded")
    return study, lease.job.id


def test_equal_weights_are_stored_once_until_their_last_job_is_deleted(store):
    database, weights = store.service.database, noise(1)
    first, source = keep(store, weights)
    second, lease = begin_study(store)
    lease.reuse(source)
    repeated, _ = keep(store, weights)
    assert copies_on_disk(database) == 1
    gone, _ = keep(store, noise(2))
    other, last = keep(store, noise(3))  # it lies at the end, so the space before it is a hole
    assert copies_on_disk(database) == 3
    for study in first, repeated:
        store.http.delete(f"/studies/{study}")
    answer = store.http.get(f"/jobs/{lease.job.id}/weights")
    assert answer.content == weights and answer.headers["Content-Length"] == str(SIZE)
    for study in second, gone:
        store.http.delete(f"/studies/{study}")
    assert copies_on_disk(database) == 1
    assert store.http.get(f"/jobs/{last}/weights").content == noise(3)
    store.http.delete(f"/studies/{other}")
    assert copies_on_disk(database) == 0


def test_a_download_reads_a_part_at_a_time_and_a_deletion_cuts_it_short(api):
    study, job_id = keep(api, noise(1))
    size, parts = reading.read_weights(api.service, job_id)
    assert (size, next(parts)) == (SIZE, noise(1)[:PART_BYTES])
    api.http.delete(f"/studies/{study}")
    assert list(parts) == []


def test_checkpoints_take_turns_in_the_same_space_and_leave_none(store):
    database, (study, lease) = store.service.database, begin_study(store)
    for epoch in range(1, 5):
        save_checkpoint(lease, epoch, noise(epoch))
        space.tidy(database, lambda: False, shrink=False)
    assert copies_on_disk(database) == 2
    store.post(f"/studies/{study}/cancel")
    space.tidy(database, lambda: False)
    assert copies_on_disk(database) == 0


def test_a_checkpoint_that_lost_a_part_does_not_replace_the_last(api, monkeypatch):
    def refuse(*_):
        raise sa.exc.OperationalError("INSERT", None, OSError("disk full"))

    _, lease = begin_study(api)
    save_checkpoint(lease, 1, b"whole")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "add_part", refuse)
        lease.save_checkpoint_part(2, 0, b"lost")
    lease.save_checkpoint_part(2, 1, b"rest")
    lease.keep_checkpoint(2)
    assert (api.row(lease.job.id).checkpoint_epoch, lease.load_checkpoint_part(0)) == (1, b"whole")


def test_bytes_that_a_job_is_taking_up_are_not_removed(open_api, postgres):
    store = open_api(database_url=postgres.new_database())
    database, job_id = store.service.database, int(store.submit())
    with database.write() as connection:
        checkpoints.add_part(connection, job_id, "old", 0, b"same")
        checkpoints.drop(connection, job_id)
    with database.write() as connection:
        checkpoints.add_part(connection, job_id, "new", 0, b"same")
        tidying = threading.Thread(target=space.tidy, args=(database, lambda: False))
        tidying.start()
        tidying.join(10)
        assert not tidying.is_alive()
    with database.read() as connection:
        assert checkpoints.read_part(connection, job_id, "new", 0) == b"same"


def test_a_released_databases_copies_become_one_and_it_can_shrink(open_api, database_url):
    database, weights = Database(database_url), noise(1)
    job = next(row for row in FIRST_REVISION["rows"]["jobs"] if row["baseline_key"])
    job = {name: value for name, value in job.items() if value is not None}
    job |= {"idempotency_key": None, "study_id": None, "board_key": None}
    with database.write() as connection:
        command.upgrade(alembic_config(connection), "0001")
        stored = sa.Table("jobs", sa.MetaData(), autoload_with=connection)
        parts = sa.Table("checkpoint_parts", stored.metadata, autoload_with=connection)
        for job_id in 1, 2:
            kept = {"id": job_id, "spec": job["spec"] | {"keep_weights": True}}
            connection.execute(stored.insert(), job | kept)
            rows = [{"part": number, "data": data} for number, data in parts_of(weights)]
            connection.execute(parts.insert().values(job_id=job_id, key="weights"), rows)
    assert copies_on_disk(database) == 2
    database.engine.dispose()
    api = open_api(database_url=database_url)
    assert copies_on_disk(api.service.database) == 1
    for job_id in 1, 2:
        assert api.http.get(f"/jobs/{job_id}/weights").content == weights
        assert api.http.delete(f"/jobs/{job_id}").status_code == 204
    assert copies_on_disk(api.service.database) == 0
    with api.service.database.read() as connection:
        assert not connection.scalar(sa.select(tables.blobs.c.digest))
