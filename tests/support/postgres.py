"""A PostgreSQL server of our own, on loopback."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.processes import free_port, is_gone, wait_until

PASSWORD = "pg-secret-7c1e"


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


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

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL exited"
        with suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True
        return False
