"""A supervisor's own timing, with a child that does no training."""

import threading
import time

import pytest

from app.jobs.janitor import Janitor
from harness.processes import wait_until
from workers import messages, supervisor


class Child:
    device, threads, alive = "cpu", 1, True

    def __init__(self, answer):
        self.answer = answer

    def send(self, message):
        pass

    def receive(self, timeout):
        return self.answer

    def kill(self):
        self.alive = False


@pytest.fixture
def running(open_api, monkeypatch):
    api, stopping = open_api(worker_timeout_seconds=1), threading.Event()
    monkeypatch.setattr(api.service.queue, "listen", lambda *_: None)
    monkeypatch.setattr(Janitor, "sweep", lambda _: stopping.wait())
    monkeypatch.setattr(supervisor, "RECHECK_SECONDS", 0.01)
    child = Child(messages.Missing({}))
    thread = threading.Thread(target=supervisor.Supervisor(api.service, child, None, stopping).run)
    thread.start()
    wait_until(lambda: [w for w in api.get("/workers")["workers"] if w["state"] == "idle"])
    yield api, child
    stopping.set()
    thread.join()


def test_heartbeats_go_on_during_a_sweep_that_never_ends(running):
    api, _ = running
    beats = set()
    wait_until(
        lambda: beats.add(api.get("/workers")["workers"][0]["heartbeat_at"]) or len(beats) > 3, 30
    )


def test_an_idle_worker_whose_device_is_lost_does_not_keep_starting_children(running, monkeypatch):
    (api, child), started = running, []
    lost = messages.Failed("the GPU is lost")
    monkeypatch.setattr(supervisor, "TrainingProcess", lambda *_: started.append(1) or Child(lost))
    child.answer = lost
    wait_until(lambda: "is lost" in str(api.get("/workers")["workers"][0]["problem"]))
    time.sleep(0.5)
    assert started == []
