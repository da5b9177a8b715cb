"""The first release's database, where that release put it by mistake."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from app.errors import SetupError
from harness.scripted import Scripted
from tests.migration.frozen import execute, thaw

FORMAT = Path(__file__).with_name("format_0001")


def leave_database(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    thaw(FORMAT, f"sqlite:///{file}")
    execute(f"sqlite:///{file}", "PRAGMA journal_mode=WAL")
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute("SELECT count(*) FROM jobs").fetchone()[0]


def mark_as_used(home):
    (home / "cache").mkdir(parents=True)
    (home / "cache/dataset-0123.npz").touch()
    return home


def count_jobs(home, **settings):
    with closing(Scripted(home, **settings)) as api:
        return len(api.get("/jobs", limit=1000)["jobs"])


@pytest.mark.parametrize("name", ["what?", "a%20b", "a%2Fb", "100%", "#1 a@b:c&d=é", "%(here)s"])
def test_the_database_is_in_the_home_whatever_its_name(tmp_path, name):
    with closing(Scripted(tmp_path / name)) as api:
        api.submit()
    assert count_jobs(tmp_path / name) == 1
    assert (tmp_path / name / "optbench.db").exists()
    assert list(tmp_path.iterdir()) == [tmp_path / name]


@pytest.mark.parametrize(
    ("home", "stray"), [("what?/home", "what"), ("a%20b", "a b/optbench.db"), ("a%20b?c", "a b")]
)
def test_a_misplaced_database_is_moved_home(tmp_path, home, stray):
    count = leave_database(tmp_path / stray)
    assert count_jobs(mark_as_used(tmp_path / home)) == count > 0
    assert not (tmp_path / stray).exists()


def test_it_never_replaces_a_database(tmp_path):
    assert count_jobs(mark_as_used(tmp_path / "what?")) == 0
    leave_database(tmp_path / "what")
    assert count_jobs(tmp_path / "what?") == 0
    assert (tmp_path / "what").exists()


@pytest.mark.parametrize(
    ("owner", "stray", "home"), [("a b", "a b/optbench.db", "a%20b"), ("a?1/x", "a", "a?2")]
)
def test_another_homes_database_is_left_to_it(tmp_path, owner, stray, home):
    count = leave_database(tmp_path / stray)
    mark_as_used(tmp_path / owner)
    assert count_jobs(tmp_path / home) == 0
    assert count_jobs(tmp_path / owner) == count


def test_homes_that_shared_a_database_each_keep_it(tmp_path):
    count = leave_database(tmp_path / "a")
    homes = [mark_as_used(tmp_path / name) for name in ("a?1", "a?2")]
    assert list(map(count_jobs, homes)) == [count, count]
    assert not (tmp_path / "a").exists()


def test_any_other_file_in_that_place_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    execute(f"sqlite:///{tmp_path}/other", "CREATE TABLE jobs (id)")
    assert count_jobs(tmp_path / "notes?") == count_jobs(tmp_path / "other?") == 0
    assert (tmp_path / "notes").read_text() == "mine" and (tmp_path / "other").exists()


def test_it_is_not_moved_from_under_a_running_service(tmp_path):
    count = leave_database(tmp_path / "what")
    with closing(sqlite3.connect(tmp_path / "what")) as running:
        running.execute("SELECT * FROM jobs").fetchall()
        with pytest.raises(SetupError, match="Stop any optbench"):
            count_jobs(tmp_path / "what?")
    assert count_jobs(tmp_path / "what?") == count


def test_tables_move_to_the_search_path_that_was_ignored(postgres, tmp_path):
    url = postgres.new_database()
    thaw(FORMAT, url)
    with psycopg.connect(url) as connection:
        connection.execute("CREATE SCHEMA lab")
        (count,) = connection.execute("SELECT count(*) FROM jobs").fetchone()
    with closing(Scripted(tmp_path, database_url=f"{url}?options=-csearch_path%3Dlab")) as api:
        api.submit()
        assert len(api.get("/jobs", limit=1000)["jobs"]) == count + 1
    with psycopg.connect(url) as connection:
        assert not connection.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").rowcount
