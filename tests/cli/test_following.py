"""Waiting for a job, as a real process beside a service that comes and goes."""

import signal

from harness.processes import Cluster
from harness.scripted import curve, environment
from optbench.cli import following
from optbench.client import connection
from tests.cli.support import Running, read_until


def test_wait_shows_each_epoch_once_across_a_restart(api, service):
    label = "a\u2028b"  # a line break to Python, though not in an event stream
    with Running(
        "submit", "adam", "--dataset=mnist", "--epochs=3", "--label", label, "--wait"
    ) as p:
        read_until(p.stderr, "Waiting: no live worker")
        held, epochs = api.claim(1), curve(0.9, 3)
        held.begin(environment(), resumed=False)
        held.record(epochs[0])
        before = read_until(p.stdout, "1/3")
        with service.down() as hang_up:
            hang_up()
            read_until(p.stderr, "trying again")
            held.record(epochs[1])
        held.record(epochs[2])
        held.end("succeeded")
        code, after, _ = p.outcome()
    assert code == 0
    assert [(before + after).count(f" {number}/3") for number in (1, 2, 3)] == [1, 1, 1]
    assert "Status: succeeded." in after


def test_the_gate_waits_for_the_baseline_and_the_job(api, service):
    baseline, job = api.submit(epochs=20, seed=1), api.submit(epochs=20, seed=2)
    with Running("results", job, "--baseline", baseline, "--fail-on-regression", "--json") as p:
        read_until(p.stderr, f"Job {baseline}:")
        api.finish(baseline)
        read_until(p.stderr, f"Job {job}:")
        api.finish(job, seconds=3.0)
        outcome = p.outcome()
    assert outcome.code == 3
    assert len(outcome.json["epochs"]) == 20


def test_ctrl_c_leaves_the_job_and_says_so(api, service):
    with Running("submit", "adam", "--dataset", "mnist", "--wait") as process:
        read_until(process.stderr, "Waiting")
        process.send_signal(signal.SIGINT)
        code, _, err = process.outcome()
    assert (code, api.get("/jobs/1")["status"]) == (130, "queued")
    assert "optbench results 1 --wait" in err


def test_a_service_that_stays_away_ends_the_wait(run, api, service, monkeypatch, dead_url):
    stream = following.CommandConnection.events

    def move_away(self, *arguments):
        self._http.base_url = dead_url
        return stream(self, *arguments)

    monkeypatch.setattr(following.CommandConnection, "events", move_away)
    monkeypatch.setattr(connection, "OUTAGE_SECONDS", 0)
    assert run("results --fail-on-regression", api.submit()).code == 6


def test_a_real_job_from_submit_to_leaderboard(run, tmp_path, monkeypatch):
    with Cluster(tmp_path, token="secret") as cluster:
        cluster.serve(workers=0)
        cluster.worker()
        monkeypatch.setenv("OPTBENCH_URL", cluster.url)
        monkeypatch.setenv("OPTBENCH_TOKEN", "secret")
        outcome = run("submit adam --dataset mnist-mini --epochs 2 --wait --json")
        assert (outcome.code, outcome.json["status"]) == (0, "succeeded")
        assert "2/2" in outcome.err
        accuracy = outcome.json["epochs"][-1]["val_accuracy"]
        assert run("leaderboard").row("1?")[1:4] == ["adam", "1", f"{100 * accuracy:.2f}"]
