"""A PostgreSQL server of our own, on loopback."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from harness.processes import free_port, is_gone, wait_until

PASSWORD = "pg-secret-7c1e"


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._binaries = find_binaries()
        self._folder = Path(tempfile.mkdtemp(prefix="optbench-postgres-"))
        self._names = (f"test{number}" for number in itertools.count())
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid}

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        options = "-D data -U optbench -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        command = [self._binaries / "initdb", *options.split()]
        subprocess.run(command, check=True, capture_output=True, **self._as_user)
        self.start()
        return self

    def __exit__(self, *_):
        self.send(signal.SIGCONT)
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self._folder)

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = subprocess.Popen(
            [self._binaries / "postgres", *options], stderr=subprocess.DEVNULL, **self._as_user
        )
        wait_until(self._answers, timeout=60)

    def send(self, number):
        """Signal the server and all its processes."""
        server = psutil.Process(self._process.pid)
        server.send_signal(signal.SIGSTOP)  # so that it starts no more
        members = [*server.children(recursive=True), server]
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return members

    def kill(self):
        members = self.send(signal.SIGKILL)
        self._process.wait()
        wait_until(lambda: all(map(is_gone, members)))

    def url(self, name):
        return f"postgresql://optbench:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def pgbouncer(self, url, mode):
        """The URL of that database through PgBouncer, which takes its sessions in turn."""
        port, name = free_port(), url.rpartition("/")[2]
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users",
            "pool_mode": mode,
            "server_round_robin": 1,
        }
        lines = ["[databases]", f"{name} = host=127.0.0.1 port={self.port}", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in settings.items()]
        (self._folder / "pgbouncer.ini").write_text("\n".join(lines))
        (self._folder / "users").write_text(f'"optbench" "{PASSWORD}"')
        pooled = url.replace(f":{self.port}/", f":{port}/")
        command = [find_pgbouncer(), "-q", "pgbouncer.ini"]
        with subprocess.Popen(command, **self._as_user) as process:
            try:
                wait_until(lambda: _answers(pooled), timeout=30)
                yield pooled
            finally:
                process.kill()

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL exited"
        return _answers(self.url("postgres"))


def _answers(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url) as connection:
        return bool(connection.execute("SELECT 1"))
    return False
