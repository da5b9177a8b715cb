import json
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command

from app.database.engine import Database
from app.database.migrating import alembic_config
from app.errors import SetupError
from app.jobs.janitor import Janitor

# Rows as the first revision stored them. Never regenerate this file: add another beside it.
FIRST_REVISION = json.loads(Path(__file__).with_name("first_revision.json").read_text())


def test_the_migrations_match_the_tables(store):
    with store.service.database.read() as connection:
        command.check(alembic_config(connection))


def test_rows_of_the_first_revision_open_whole(open_api, database_url):
    database = Database(database_url)
    with database.write() as connection:
        command.upgrade(alembic_config(connection), "0001")
        stored = sa.MetaData()
        stored.reflect(connection)
        for table in stored.sorted_tables:
            for row in FIRST_REVISION["rows"].get(table.name, []):
                present = {name: value for name, value in row.items() if value is not None}
                connection.execute(table.insert(), present)
    database.engine.dispose()
    api = open_api(database_url=database_url)
    for path, expected in FIRST_REVISION["answers"].items():
        assert_contains(api.get(path), expected)
    Janitor(api.service).sweep()
    assert api.get("/jobs", status="running")["jobs"] == []


def assert_contains(found, expected):
    """Later releases may add fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(found[name], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_contains(*pair)
    else:
        assert found == pytest.approx(expected)


def test_processes_that_start_at_once_migrate_safely(open_api, database_url):
    script = f"""
from app.database.backend import Backend
from app.settings import Settings
backend = Backend(Settings(database_url={database_url!r}))
print(flush=True)
input()
backend.migrate()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert open_api(database_url=database_url).submit() == "1"


def test_a_newer_database_is_refused_untouched(open_api, database_url):
    database = Database(database_url)
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num TEXT)")
        connection.exec_driver_sql("INSERT INTO alembic_version VALUES ('9999')")
    with pytest.raises(SetupError, match="newer optbench"):
        open_api(database_url=database_url)
    inspector = sa.inspect(database.engine)
    assert inspector.get_table_names() == ["alembic_version"]
    assert "dbos" not in inspector.get_schema_names()
    database.engine.dispose()


def test_stored_measures_keep_every_digit_and_dead_runs_stop_being_baselines(
    open_api, database_url
):
    database, rows = Database(database_url), FIRST_REVISION["rows"]
    job = next(row for row in rows["jobs"] if row["baseline_key"] and not row["study_id"])
    losses = {1: [2 / 3, 1 / 3, 0.1 + 0.2], 2: [1e12, 1e12, 1e12]}
    with database.write() as connection:
        command.upgrade(alembic_config(connection), "0001")
        stored = sa.MetaData()
        stored.reflect(connection)
        for job_id, own in losses.items():
            present = {name: value for name, value in job.items() if value is not None}
            connection.execute(
                stored.tables["jobs"].insert(), present | {"id": job_id, "idempotency_key": None}
            )
            epochs = [
                {
                    "job_id": job_id,
                    "epoch": n,
                    "train_loss": loss,
                    "val_accuracy": 0.5,
                    "evidence": {},
                }
                for n, loss in enumerate(own, 1)
            ]
            connection.execute(stored.tables["epochs"].insert(), epochs)
    database.engine.dispose()
    api = open_api(database_url=database_url)
    assert [e["train_loss"] for e in api.get("/jobs/1/results")["epochs"]] == losses[1]
    assert [api.row(job_id).baseline_key for job_id in losses] == [job["baseline_key"], None]
