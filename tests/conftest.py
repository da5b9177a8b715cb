"""Fixtures import the service lazily, so that tests/optim runs on a bare GPU machine."""

import os
import signal

import pytest

# Tests share the cores, where OpenMP's spinning threads would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
REQUIRE_ALL = bool(os.environ.get("REQUIRE_ALL_TESTS"))
for name in [name for name in os.environ if name.startswith("OPTBENCH_")]:
    del os.environ[name]  # never the developer's own database


@pytest.fixture(scope="session")
def needs():
    """`needs(found, "PostgreSQL")` skips a test whose program is missing, except in CI."""

    def check(found, what):
        if not found:
            (pytest.fail if REQUIRE_ALL else pytest.skip)(f"{what} is not installed")
        return found

    return check


@pytest.fixture(scope="session")
def postgres(needs):
    from harness.postgres import Postgres, find_binaries

    needs(find_binaries(), "PostgreSQL")
    with Postgres() as server:
        # It would visit every test's database, and its snapshots hold back the service's vacuums.
        server.execute("ALTER SYSTEM SET autovacuum = off")
        server.execute("SELECT pg_reload_conf()")
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'optbench.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def open_api(tmp_path):
    """`open_api(**settings)` is a `Scripted` service, on SQLite unless told otherwise."""
    from harness.scripted import Scripted

    opened = []

    def open_one(**settings):
        opened.append(Scripted(tmp_path, **settings))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()


@pytest.fixture
def api(open_api):
    return open_api()


@pytest.fixture
def store(open_api, database_url):
    """Like `api`, once on each database."""
    return open_api(database_url=database_url)
