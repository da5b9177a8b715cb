"""A release's database as files, with what was recorded beside it."""

import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import psycopg
import sqlalchemy as sa

from harness.postgres import find_binaries
from harness.processes import Cluster

# Comments, psql's own commands, and a setting that servers before version 17 lack.
NOT_PORTABLE = re.compile(r"^(--|\\(un)?restrict |SET transaction_timeout).*\n", re.MULTILINE)


def cluster_of(checkout, home, database_url, **settings):
    """Runs the code in `checkout`. Its API is too patient to clear up after a dead worker."""
    cluster = Cluster(home, database_url=database_url, worker_timeout_seconds=600, **settings)
    folders = [Path(__file__).with_name("fixed_site"), checkout]
    cluster.env["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    project = tomllib.loads((Path(checkout) / "pyproject.toml").read_text())["project"]
    module, _, main = project["scripts"]["optbench"].partition(":")  # which differs by release
    cluster.command = [sys.executable, "-P", "-c", f"from {module} import {main}; exit({main}())"]
    return cluster


def freeze(database_url, record, folder):
    url = sa.make_url(database_url)
    if url.drivername == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            script = "\n".join(connection.iterdump())
    else:
        command = [find_binaries() / "pg_dump", "--inserts", "--no-owner", database_url]
        script = NOT_PORTABLE.sub("", subprocess.check_output(command, text=True))
    for suffix, text in (("sql", script), ("json", json.dumps(record, indent=1))):
        (folder / f"{url.drivername}.{suffix}.gz").write_bytes(gzip.compress(text.encode()))


def thaw(folder, database_url):
    """Fills an empty database, and returns the record."""
    url = sa.make_url(database_url)
    script, record = (
        gzip.decompress((folder / f"{url.drivername}.{suffix}.gz").read_bytes()).decode()
        for suffix in ("sql", "json")
    )
    execute(database_url, script)
    return json.loads(record)


def execute(database_url, script):
    url = sa.make_url(database_url)
    if url.drivername == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute(script)
