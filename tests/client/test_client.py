"""The client beside a running service, whose jobs are scripted."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from inspect import signature

import numpy as np
import pytest
from matplotlib.figure import Figure

import optbench
from harness import studies
from harness.processes import wait_until
from harness.scripted import curve
from optbench.client import connection
from optbench.errors import StillRunningError, UnreachableError, UnsendableError
from optbench.schema.job import JobRequest
from optbench.schema.study import StudyRequest

LABEL = "<b>$a$</b> \x1b 数"


def test_importing_needs_only_httpx():
    script = (
        "import sys; before = set(sys.modules); import httpx; theirs = set(sys.modules); "
        "from optbench import *; Client('http://127.0.0.1:9', progress=False).close(); "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - theirs})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "optbench" in loaded
    heavy = {"app", "optim", "pydantic", "numpy", "pandas", "matplotlib", "yaml", "torch"}
    assert not loaded & heavy


def test_every_field_is_a_keyword_that_help_shows():
    for method, request in [
        (optbench.Client.submit, JobRequest),
        (optbench.Client.compare, StudyRequest),
    ]:
        assert {*request.model_fields} <= {*signature(method).parameters}
    assert signature(optbench.Client.submit).parameters["epochs"].default == 10


def test_a_study_is_waited_for_read_shown_and_extended(api, service, capsys):
    with optbench.Client() as client, ThreadPoolExecutor() as pool:
        contenders = [{"name": "adam", "label": LABEL}, "sgd"]
        asked = studies.STUDY | {"optimizers": contenders, "trials": 2, "seeds": np.int64(2)}
        waiting = pool.submit(client.compare, **asked, ranges={"lr": (1e-3, np.float32(0.125))})
        wait_until(lambda: waiting.done() or api.get("/studies")["studies"])
        served, study = studies.play(api, "1"), waiting.result()
        assert "12 of 12 jobs have ended." in capsys.readouterr().err
        assert json.loads(json.dumps(study)) == pickle.loads(pickle.dumps(study)) == served

        best, [pair] = study.entries[0], study.pairs
        assert (best.name, best["optimizer"], pair.second) == (LABEL, "adam", "sgd")
        assert best.val_accuracy.mean == served["entries"][0]["val_accuracy"]["mean"]
        assert isinstance(study.finished_at, datetime)
        assert not hasattr(best, "accuracy")
        assert study.ranked(rank_by="train_loss").rank_by == "train_loss"
        frame = study.to_pandas()
        assert list(frame["name"]) == [LABEL, "sgd"]
        assert (frame.hp_lr[0], frame.val_accuracy_low[0]) == (
            best.chosen["lr"],
            best.val_accuracy.low,
        )
        assert study.list_trials().to_pandas().hp_lr.between(1e-3, 0.125).sum() == 8
        for shown in (study, study.entries, study.pairs, study.list_trials()):
            assert r"<b>$a$</b> \x1b 数" in repr(shown)
            assert r"&lt;b&gt;$a$&lt;/b&gt; \x1b 数" in shown._repr_html_()
            assert "<b>$" not in shown._repr_html_()
        assert repr(study).endswith(study.verdict.replace("\x1b", r"\x1b"))
        assert study.export("latex") == api.http.get("/studies/1?format=latex").text

        assert study.extend(["lion"], wait=False).status == "running"
        studies.play(api, "1")
        assert [entry.optimizer for entry in study.wait().entries] == ["adam", "sgd", "lion"]
        board = client.leaderboard(dataset="mnist-mini")
        assert list(board.to_pandas().optimizer) == ["adam", "sgd", "lion"]
        assert "lion" in repr(board)
    # The client is closed by now.
    assert len(study.plot("budget").axes[0].lines) == 3
    with pytest.raises(UnsendableError, match="closed"):
        study.extend(seeds=3)


def test_a_suite_has_its_problems_and_draws_on_the_callers_axes(api, client):
    problems = [{"label": "small", "batch_size": 32}, {"model": "logreg"}]
    suite = client.study(studies.run(api, {"problems": problems, "trials": 0, "seeds": 2})["id"])
    assert suite.entries[0].score.mean == pytest.approx(1)
    assert (suite.problems[0].name, suite.problems[0].batch_size) == ("small", 32)
    assert "Overall" in repr(suite.entries)
    assert list(suite.to_pandas().problem[::2]) == ["small", "logreg on mnist-mini", "overall"]
    figure = Figure()
    assert suite.plot(problem="small", measure="train_loss", ax=figure.add_subplot()) is figure
    untrained, *losses = figure.axes[0].lines[0].get_ydata()
    assert (round(untrained, 3), losses) == (2.303, pytest.approx([0.5, 0.25, 0.5 / 3]))
    assert "Too few tuning trials" in suite.plot("sensitivity").axes[0].texts[0].get_text()
    with pytest.raises(optbench.OptbenchError, match="did you mean 'small'"):
        suite.plot(problem="smal")


def test_a_job_has_its_epochs_and_findings(api, client):
    job = client.submit(dataset="mnist-mini", optimizer="nadam", lr=0.01, epochs=20)
    assert (job.epochs, job.spec.hyperparameters["lr"]) == ([], 0.01)
    assert "no live worker" in repr(job)
    with pytest.raises(StillRunningError, match="job 1 is still queued"):
        job.wait(timeout=0.01)
    api.finish(job.id, epochs=curve(0.9, 20, [1.0] * 10 + [3.0] * 10))
    assert (job.wait().status, job.regression) == ("succeeded", True)
    assert (job.epochs[-1].val_accuracy, job.epochs[0].phases.data) == (0.9, 0.1)
    [finding] = job.findings
    assert (finding.kind, finding["first_epoch"]) == ("slowdown", 11)
    assert "Slowdown" in job._repr_html_()
    assert list(job.to_pandas().data_seconds[:1]) == [0.1]
    assert job.export() == api.http.get("/jobs/1/results?format=csv").text
    assert len(job.plot().axes[0].lines) == 2


def test_work_is_listed_cancelled_and_deleted(client, monkeypatch):
    monkeypatch.setattr(connection, "PAGE_SIZE", 2)
    study = client.compare("adam", dataset="mnist-mini", trials=0, wait=False)
    assert [job.id for job in client.jobs(limit=None)] == list("54321")
    assert [job.id for job in client.jobs(limit=3, study=study.id)] == list("543")
    assert client.job(1).cancel().status == "cancelled"
    assert study.cancel().wait().status == "cancelled"
    assert "cancelled" in repr(client.studies())
    study.delete()
    assert client.studies() == client.jobs() == []


def test_errors_carry_the_services_message(client, dead_url, monkeypatch):
    with pytest.raises(
        optbench.RefusedError, match=r"^optimizers\.1: unknown optimizer 'adma'"
    ) as e:
        client.compare(["sgd", "adma"], dataset="mnist-mini")
    copy = pickle.loads(pickle.dumps(e.value))
    assert (copy.status, copy.problems[0]["loc"]) == (422, ["body", "optimizers", 1])
    for attempt, message in [
        (lambda: client.submit("adam", dataset="mnist-mini", epoch=1), "did you mean 'epochs'"),
        (lambda: client.submit("adam", dataset="mnist-mini").weights(), "keep_weights"),
        (lambda: client.submit(optbench, dataset="mnist-mini"), "an optimizer is a name"),
        (lambda: client.submit("adam", label=optbench), "cannot send this as JSON"),
        (lambda: client.study(7), "there is no study"),
        (lambda: client.job("1/results"), "whole number"),
    ]:
        with pytest.raises(optbench.OptbenchError, match=message):
            attempt()
    with pytest.raises(UnreachableError, match="optbench serve"), optbench.Client(dead_url) as lost:
        lost.jobs()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        client.jobs().to_pandas()
