"""Real child processes: their messages, their environment, and how they end."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from app.children import Child, Exited
from harness.processes import is_gone, wait_until
from tests.support.echo import Parcel, Run, Said

ROOT = str(Path(__file__).parents[2])
SECONDS = 60
# It starts a program, says who the two are, and then waits in C code that keeps the GIL.
STUCK = """
helper = subprocess.Popen(["sleep", "1000"])
parent.send(Said([os.getpid(), helper.pid]))
ctypes.PyDLL(None).sleep(1000)
"""


@pytest.fixture(params=["started", "forked"])
def how(request, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ROOT)
    monkeypatch.setenv("OPTBENCH_TOKEN", "not for plug-ins")
    return request.param


@pytest.fixture
def child(how):
    first = Child.start("tests.support.echo", how, threads=3)
    child = first.fork() if how == "forked" else first
    yield child
    child.kill()
    first.kill()


def test_a_message_comes_back_as_it_was_sent(child):
    odd = "\ud800\0\n"
    for blob in None, b"", os.urandom(3_000_000):
        parcel = Parcel({7: {odd}}, Path("/caf\udce9"), [Said({odd: [0.1, float("inf")]})], blob)
        child.send(parcel)
        assert child.receive(SECONDS) == parcel
    assert child.receive(0.01) is None and child.alive


def test_a_child_has_its_threads_and_no_secret(child):
    child.send(Run("parent.send(Said(dict(os.environ)))"))
    environment = child.receive(SECONDS).value
    assert environment["OMP_NUM_THREADS"] == "3" and "OPTBENCH_TOKEN" not in environment


@pytest.mark.parametrize(
    ("ending", "words"),
    [("os._exit(3)", "exited with code 3"), ("ctypes.string_at(0)", "Segmentation fault")],
)
def test_its_last_words_and_its_end_are_told_and_its_forks_are_killed(child, ending, words):
    child.send(Run(f"parent.send(Said(os.fork() or time.sleep(1000))); {ending}"))
    wait_until(lambda: not child.alive)
    fork = child.receive(SECONDS).value
    assert isinstance(end := child.receive(SECONDS), Exited) and words in end.how
    wait_until(lambda: not psutil.pid_exists(fork) or is_gone(psutil.Process(fork)), SECONDS)


def test_a_kill_ends_all_that_it_started(child):
    child.send(Run(STUCK))
    family = list(map(psutil.Process, child.receive(SECONDS).value))
    child.kill()
    assert isinstance(child.receive(SECONDS), Exited)
    wait_until(lambda: all(map(is_gone, family)), SECONDS)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the child needs the GIL to leave")
def test_nothing_outlives_a_parent_that_is_killed(how):
    script = f"""
from app.children import Child
from tests.support.echo import Run
first = Child.start("tests.support.echo", "{how}")
child = first.fork() if "{how}" == "forked" else first
child.send(Run({STUCK!r}))
print(child.receive({SECONDS}), flush=True)
child.receive(1000)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(family) == (3 if how == "forked" else 2)
    wait_until(lambda: all(map(is_gone, family)), SECONDS)
