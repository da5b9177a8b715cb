import shlex
import socket

import pytest

from optbench.cli import main
from optbench.client import connection
from tests.cli.support import Listening, Outcome


@pytest.fixture(autouse=True)
def dead_url(monkeypatch, tmp_path):
    """A port of ours that refuses connections. As the default, it shields the developer's own."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setattr(connection, "DEFAULT_URL", url)
        monkeypatch.setenv("OPTBENCH_HOME", str(tmp_path))
        for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "COLUMNS"):
            monkeypatch.delenv(name, raising=False)
        yield url


@pytest.fixture
def listen(monkeypatch):
    opened = []

    def start(scripted):
        opened.append(Listening(scripted))
        monkeypatch.setenv("OPTBENCH_URL", opened[-1].url)
        return opened[-1]

    yield start
    for each in opened:
        each.close()


@pytest.fixture
def service(api, listen):
    return listen(api)


@pytest.fixture
def run(capsys):
    """`run("jobs --json")`; further arguments are passed as they are."""

    def run_command(line, *more):
        code = main([*shlex.split(line), *map(str, more)])
        return Outcome(code, *capsys.readouterr())

    return run_command
