"""What needs no service: help, typos, and services that are absent or not ours."""

import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

from harness.processes import OPTBENCH
from optbench.cli.application import COMMANDS, build_command
from optbench.client import connection
from optbench.schema.job import JobRequest
from optbench.schema.study import StudyRequest
from tests.cli.support import stand_in

CLIENT_CALLS = [
    f"export 1 --output {Path(tempfile.gettempdir(), 'never.optbench')}",
    f"import {__file__}",
    "log 1",
    "trace 1",
    *("submit adam --dataset mnist", "compare adam --dataset mnist", "results 1", "leaderboard"),
    *("jobs", "studies", "cancel 1", "delete 1", "extend 1", "catalog", "workers"),
    "report 1 --output paper",
]


def test_help_imports_nothing_heavy():
    script = "import sys; from optbench.cli import main; main(['--help']); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "Compare optimizers" in printed
    loaded = set(printed.splitlines()[-1].split())
    assert not loaded & {"torch", "numpy", "httpx", "rich", "fastapi", "sqlalchemy", "optim"}
    assert "pydantic" not in loaded


@pytest.mark.parametrize("command", sorted(set(COMMANDS) - {"bench"}))
def test_help_fits_80_columns(run, command):
    code, out, _ = run(f"{command} --help")
    assert code == 0
    assert f"optbench {command}" in out
    assert max(map(len, out.splitlines())) <= 80


def test_no_arguments_show_help_and_version_shows_the_version(run):
    assert "Commands:" in run("").out
    assert run("--version") == (0, f"optbench {version('optbench')}\n", "")


def test_bench_and_worker_get_their_arguments():
    bench = subprocess.run([OPTBENCH, "bench", "--help"], capture_output=True, text=True)
    assert (bench.returncode, "--optimizers" in bench.stdout) == (0, True)
    worker = subprocess.run([OPTBENCH, "worker", "--device", "tpu"], capture_output=True, text=True)
    assert (worker.returncode, "--device must be" in worker.stderr) == (2, True)


@pytest.mark.parametrize(("command", "model"), [("submit", JobRequest), ("compare", StudyRequest)])
def test_every_field_has_an_option(command, model):
    names = {parameter.name for parameter in build_command(command).params}
    names |= {"precision"} if "precisions" in names else set()
    assert set(model.model_fields) <= names


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("subimt", "Did you mean 'submit'?"),
        ("submit adam --epoch 3", "--epochs"),
        ("submit adam", "--dataset mnist"),
        ("submit --dataset mnist", "name one optimizer"),
        ("submit adam --optimizer sgd --dataset mnist", "name one optimizer"),
        ("submit adam --dataset mnist --set lr", "write name=value"),
        ("submit adam --dataset mnist --lr 1 --set lr=2", "lr is given twice"),
        ("submit adam --dataset mnist --idempotency-key é", "ASCII"),
        ("compare --dataset mnist", "name the optimizers"),
        ("compare adam --dataset mnist --range lr=1e-4,0.1", "LOW..HIGH"),
        ("compare adam:lr=0,001..0,1 --dataset mnist", "lr=0,001..0,1: write 0.001, with a point"),
        ("submit adam --dataset mnist --lr 0,05", "write 0.05, with a point"),
        ("compare --resume 1 --seed 0", "--resume takes only"),
        ("compare adam --dataset mnist --shard 3/2 --output x", "K from 1 to N"),
        ("compare adam --dataset mnist --shard 1/2", "needs --output"),
        ("compare adam --dataset mnist --output x", "goes with --shard"),
        ("results one", "integer"),
        ("results 1 --format xml", "'csv'"),
        ("leaderboard --json --format csv", "either"),
        ("serve --workers -1", "--workers"),
    ],
)
def test_a_typo_gets_one_helpful_line(run, line, advice):
    code, out, err = run(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert advice in err


def test_every_client_command_is_tried_below():
    tried = {call.split()[0] for call in CLIENT_CALLS}
    local = {"serve", "worker", "doctor", "migrate", "bench", "diagnose", "run"}
    assert tried == set(COMMANDS) - local


@pytest.mark.parametrize("call", CLIENT_CALLS)
def test_an_unreachable_service_gets_one_helpful_line(run, monkeypatch, dead_url, call):
    monkeypatch.setenv("OPTBENCH_URL", dead_url.replace("//", "//me:secret@"))
    code, out, err = run(f"{call} --json")
    assert (code, out, err.count("\n")) == (6, "", 1)
    assert f"cannot reach {dead_url}" in err
    assert "optbench serve" in err
    assert "secret" not in err


@pytest.mark.parametrize("url", ["localhost:9", "ftp://localhost", "http://", "http://localhost:x"])
def test_a_malformed_url_is_named(run, monkeypatch, url):
    monkeypatch.setenv("OPTBENCH_URL", url)
    assert run("jobs") == (2, "", "optbench: OPTBENCH_URL must look like http://HOST:PORT\n")


@pytest.mark.parametrize(
    "reply", [(200, b"<html>"), (200, b"[]"), (404, b'{"detail": "Not Found"}'), (302, b"")]
)
def test_another_program_is_not_taken_for_optbench(run, monkeypatch, reply):
    tokens = []
    monkeypatch.setenv("OPTBENCH_TOKEN", "secret")
    with stand_in(lambda request: tokens.append(request.headers["Authorization"]) or reply) as url:
        monkeypatch.setattr(connection, "DEFAULT_URL", url)
        assert not connection.default_service_is_up()
        assert tokens == [None]
        for call in ("jobs", "leaderboard --format csv"):
            code, out, err = run(call)
            assert (code, out) == (6, "")
            assert "not as optbench does" in err


def test_a_setup_error_is_one_line(dead_url):
    port = dead_url.rpartition(":")[2]  # taken by the fixture
    serve = subprocess.run([OPTBENCH, "serve", "--port", port], capture_output=True, text=True)
    assert (serve.returncode, serve.stderr.count("\n")) == (1, 1)
    assert "cannot listen" in serve.stderr
