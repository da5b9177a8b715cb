"""PostgreSQL as institutions offer it: with options in the URL, or behind PgBouncer."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from types import SimpleNamespace

import psycopg
import pytest
import sqlalchemy as sa

from app.database import migrating, sessions
from app.database.engine import Database
from app.database.migrating import ADVISORY_LOCK
from app.errors import SetupError
from app.jobs.janitor import watch_for_frozen_writers
from harness.postgres import find_pgbouncer
from harness.processes import Cluster


@pytest.fixture(params=["direct", "session", "transaction"])
def url(request, postgres, needs):
    url = postgres.new_database()
    if request.param == "direct":
        yield url
    else:
        needs(find_pgbouncer(), "PgBouncer")
        with postgres.pgbouncer(url, request.param) as pooled:
            yield pooled


def test_the_urls_options_hold(postgres, open_api):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE SCHEMA lab")
    options = f"-csearch_path%3Dlab%20-c{sessions.IDLE_LIMIT}%3D1min"
    api = open_api(database_url=f"{url}?options={options}&connect_timeout=30")
    api.submit()
    with api.service.database.read() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM lab.jobs")) == 1
        assert connection.scalar(sa.text(f"SHOW {sessions.IDLE_LIMIT}")) == "1min"
        assert connection.connection.info.get("is_pooled") is None
        assert "connect_timeout=30" in connection.connection.driver_connection.info.dsn
    with pytest.raises(SetupError, match="already holds optbench's tables in the schema lab"):
        open_api(database_url=url)


def test_a_process_that_waits_to_migrate_holds_up_no_index(postgres, open_api, monkeypatch):
    """An index that is built concurrently may wait for any open transaction, and so for ever."""
    url, open_transactions = postgres.new_database(), []
    with psycopg.connect(url, autocommit=True) as first:
        first.execute(f"SELECT pg_advisory_lock({ADVISORY_LOCK})")

        def look_and_let_go(_):
            query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            found = first.execute(f"{query} AND state = 'idle in transaction'").fetchone()
            open_transactions.extend(found)
            first.execute("SELECT pg_advisory_unlock_all()")

        monkeypatch.setattr(migrating, "time", SimpleNamespace(sleep=look_and_let_go))
        assert open_api(database_url=url).submit() == "1"
    assert open_transactions == [0]


def test_a_frozen_transaction_is_ended(url, monkeypatch):
    monkeypatch.setattr(sessions, "IDLE_SECONDS", 0.3)
    database = Database(url)
    for _ in range(10):  # enough for psycopg to prepare the statement
        with database.read() as connection:
            assert connection.scalar(sa.select(sa.literal(1))) == 1
    with pytest.raises(sa.exc.DBAPIError), database.write() as connection:
        connection.execute(sa.text("SELECT 1"))
        time.sleep(0.8)
    database.engine.dispose()


@pytest.mark.parametrize("program", ["optbench", "pg_dump"])
def test_only_our_stalled_statement_is_ended_once_it_blocks(postgres, monkeypatch, program):
    monkeypatch.setattr(sessions, "IDLE_SECONDS", 0.3)
    database, stop = Database(url := postgres.new_database()), threading.Event()
    lock, is_ours = "SELECT pg_advisory_xact_lock(7)", program == "optbench"
    with (
        ThreadPoolExecutor() as pool,
        closing(psycopg.connect(url, application_name=program)) as stalled,
    ):
        stalled.pgconn.enter_pipeline_mode()  # which lets the statement's end be left out
        stalled.pgconn.send_query_params(lock.encode(), [])
        stalled.pgconn.send_flush_request()
        stalled.pgconn.flush()
        pool.submit(watch_for_frozen_writers, database, 0.05, stop)
        try:
            time.sleep(0.8)
            with psycopg.connect(url, options=f"-c lock_timeout={30 if is_ours else 1}s") as other:
                assert other.execute("SELECT pg_try_advisory_xact_lock(7)").fetchone() == (False,)
                with nullcontext() if is_ours else pytest.raises(psycopg.errors.LockNotAvailable):
                    other.execute(lock)
        finally:
            stop.set()
    database.engine.dispose()


def test_a_study_runs_through_transaction_pooling(postgres, needs, tmp_path):
    needs(find_pgbouncer(), "PgBouncer")
    direct = postgres.new_database()
    with (
        postgres.pgbouncer(direct, "transaction") as url,
        Cluster(tmp_path, database_url=url) as cluster,
    ):
        rival = cluster.spawn("migrate")
        cluster.serve()
        assert rival.wait() == 0, cluster.log
        study, *_ = cluster.run_study(
            optimizers=["sgd", "adam"], dataset="mnist-mini", epochs=2, train_size=256, seeds=2
        )
        assert study["status"] == "succeeded"
        assert "ERROR" not in cluster.log and "WARNING" not in cluster.log
        with psycopg.connect(direct) as connection:
            take = f"SELECT pg_try_advisory_lock({ADVISORY_LOCK})"
            assert connection.execute(take).fetchone() == (True,)  # no pooled session has kept it
