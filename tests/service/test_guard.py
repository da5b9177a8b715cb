from pathlib import Path

import pytest

from app.database.engine import Database, Now, network_file_system
from app.database.tables import sign_ins
from app.errors import SetupError
from app.hosting.server import serve

JOB = {"dataset": "mnist", "optimizer": "adam"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 422),
        ({"Origin": "http://localhost"}, 202),
        ({"Host": "[::1]:8000"}, 202),
        ({"Host": "lab.example"}, 202),
    ],
)
def test_other_web_pages_cannot_drive_the_api(open_api, headers, status):
    api = open_api(allowed_hosts="api, lab.example")
    assert api.http.post("/jobs", json=JOB, headers=headers).status_code == status
    assert len(api.get("/jobs")["jobs"]) == (status == 202)


def test_a_token_guards_everything_but_health(open_api):
    http = open_api(token="sesame").http
    assert http.get("/health").status_code == 200
    for path in ("/jobs", "/metrics", "/openapi.json", "/workers"):
        assert http.get(path).status_code == 401
        assert http.get(path, headers={"Authorization": "Bearer sesam"}).status_code == 401
        assert http.get(path, headers={"Authorization": "Bearer sesame"}).status_code == 200
    assert http.post("/login", json={"token": "é"}).status_code == 401
    assert "sesame" not in http.post("/login", json={"token": "sesame"}).headers["set-cookie"]
    assert http.get("/jobs").status_code == 200


def test_a_cookie_ends_with_its_sign_out_its_age_or_the_token(open_api, database_url):
    def opens(api, cookie):
        return api.http.get("/jobs", headers={"Cookie": cookie}).is_success

    def sign_in():
        first.http.cookies.clear()
        return first.http.post("/login", json={"token": "sesame"}).headers["set-cookie"]

    first, second, changed = (
        open_api(token=token, database_url=database_url) for token in ("sesame", "sesame", "new")
    )
    colleagues, mine = (sign_in().partition(";")[0] for _ in range(2))
    assert opens(second, mine) and not opens(changed, mine)
    first.http.post("/logout")
    assert [opens(first, mine), opens(second, mine), opens(first, colleagues)] == [0, 0, 1]
    with first.service.database.write() as connection:
        connection.execute(sign_ins.update().values(expires_at=Now() - 1))
    assert not opens(first, colleagues)


def test_a_large_body_is_refused_with_or_without_a_length(api):
    headers = {"Content-Type": "application/json"}
    for body in (b" " * 2**21, iter([b" " * 2**19] * 4)):
        assert api.http.post("/jobs", content=body, headers=headers).status_code == 413


def test_binding_beyond_loopback_needs_a_token(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTBENCH_HOME", str(tmp_path))
    with pytest.raises(SetupError, match="OPTBENCH_TOKEN"):
        serve("0.0.0.0", 0, 0)


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@h/d", "postgresql://u:hunter2@x@h/d", "hunter2", "sqlite://"]
)
def test_a_bad_database_url_is_explained_without_quoting_it(url):
    with pytest.raises(SetupError, match="OPTBENCH_DATABASE_URL") as caught:
        Database(url)
    assert "hunter2" not in str(caught.value)


def test_a_refused_password_is_not_repeated(open_api, postgres):
    url = f"postgresql://optbench:hunter2@127.0.0.1:{postgres.port}/postgres"
    with pytest.raises(SetupError, match="authentication") as caught:
        open_api(database_url=url)
    assert "hunter2" not in str(caught.value)


def test_the_nearest_mount_decides_whether_a_folder_is_on_the_network():
    mounts = {"/": "ext4", "/home": "nfs4", "/home/a/scratch": "xfs", "/mnt": "fuse.sshfs"}
    assert network_file_system(Path("/home/a/.local"), mounts) == "nfs4"
    assert network_file_system(Path("/mnt/x"), mounts) == "sshfs"
    assert network_file_system(Path("/home/a/scratch/x"), mounts) is None
    assert network_file_system(Path("/homely"), mounts) is None


def test_sqlite_on_a_network_file_system_is_refused(tmp_path, monkeypatch):
    mount = type("Mount", (), {"mountpoint": str(tmp_path), "fstype": "nfs"})
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [mount])
    with pytest.raises(SetupError, match="OPTBENCH_HOME"):
        Database(f"sqlite:///{tmp_path}/optbench.db")
    assert not list(tmp_path.iterdir())


def test_metrics_count_jobs_workers_and_requests(store):
    store.finish(store.submit())
    store.submit()
    store.add_worker()
    text = store.http.get("/metrics").text
    assert 'optbench_jobs{status="succeeded"} 1.0' in text
    assert 'optbench_jobs{status="queued"} 1.0' in text
    assert 'optbench_workers{device="cpu",state="idle"} 1.0' in text
    assert 'optbench_request_seconds_count{route="submit_job",status="202"}' in text
