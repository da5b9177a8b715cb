"""Studies and boards: what is asked for, what is shown, and what is claimed."""

import os
import pty
import re
import signal
from contextlib import suppress

import psutil
import pytest

from harness.processes import is_gone, wait_until
from optbench.client import connection
from tests.cli.support import Running, play_study, read_until

STUDY = {"dataset": "mnist-mini", "epochs": 3, "trials": 0, "seeds": 4}


def scoring(**accuracies):
    """Each optimizer's seeds swing a little, and out of step with its neighbours'."""

    def score(spec):
        place = list(accuracies).index(spec["optimizer"])
        swing = 0.002 * (-1) ** (spec["seed"] + place)
        accuracy = accuracies[spec["optimizer"]]
        return (
            {"accuracy": accuracy + swing, "seconds": 3 - place} if accuracy else {"diverged": True}
        )

    return score


def played(api, accuracies, **fields):
    study = api.post("/studies", STUDY | {"optimizers": list(accuracies)} | fields)["id"]
    play_study(api, study, scoring(**accuracies))
    return study


def test_compare_sends_every_option_to_the_service_on_the_default_port(api, service, monkeypatch):
    monkeypatch.delenv("OPTBENCH_URL")
    monkeypatch.setattr(connection, "DEFAULT_URL", service.url)
    line = (
        "compare adam,lamb sgd:momentum=0.9:nesterov=true|false:lr=.01..1"
        ":implementation=torch-loop "
        "--dataset mnist-mini --precision fp32,bf16 --trials 9 --seeds 2 --halving --epochs 9 "
        "--range weight_decay=0..0.1@linear --label mine"
    )
    with Running(*line.split()) as process:
        read_until(process.stderr, "Waiting: no live worker")
        process.send_signal(signal.SIGINT)
        code, _, err = process.outcome()
    assert code == 130
    assert "optbench cancel --study 1" in err
    study = api.get("/studies/1")
    assert (study["status"], study["label"], study["seeds"]) == ("running", "mine", 2)
    assert study["rungs"] == [{"trials": 9, "epochs": 3}, {"trials": 3, "epochs": 9}]
    entries = {entry["name"]: entry for entry in study["entries"]}
    assert set(entries) == {f"{o} {p}" for o in ("adam", "lamb", "sgd") for p in ("fp32", "bf16")}
    sgd = entries["sgd bf16"]
    assert (sgd["implementation"], sgd["hyperparameters"]["momentum"]) == ("torch-loop", 0.9)
    assert sgd["ranges"]["nesterov"]["choices"] == [True, False]
    assert (sgd["ranges"]["lr"]["low"], sgd["ranges"]["lr"]["high"]) == (0.01, 1)
    assert entries["adam fp32"]["ranges"]["weight_decay"]["scale"] == "linear"


def test_the_report_shows_intervals_ties_tuned_values_and_pairs(run, api, service):
    study = played(api, {"adam": 0.951, "nadam": 0.95, "sgd": 0.8}, trials=4)
    outcome = run("compare --resume", study)
    best = api.get(f"/studies/{study}")["entries"][0]
    assert outcome.code == 0
    assert outcome.out.startswith("Leaderboard: mlp on mnist-mini, 3 epochs")
    # Four seeds at ±0.2 points: t(3) × 0.2 / √3 = 0.37.
    assert outcome.row("1=    adam")[2:6] == ["4", "95.10", "±", "0.37"]
    assert outcome.row("1=    adam")[-1] == f"lr={best['chosen']['lr']}"
    assert outcome.row("3  ")[1] == "sgd"
    assert outcome.row("adam vs nadam")[-4:] == ["too", "close", "to", "call"]
    assert outcome.row("adam vs sgd")[3::6] == ["+15.10", "adam"]
    assert "had its own search" in outcome.out
    assert "adam leads on validation accuracy and beats sgd, but 4 seeds cannot" in outcome.out
    assert run("studies", study).out == outcome.out
    assert run("compare --json --resume", study).json == api.get(f"/studies/{study}")


@pytest.mark.parametrize(
    ("accuracies", "seeds", "options", "verdict"),
    [
        (
            {"adam": 0.95, "sgd": 0.8},
            4,
            "",
            "adam wins: it beats sgd on validation accuracy, at set",
        ),
        ({"adam": 0.95, "sgd": 0.8}, 1, "", "adam leads on validation accuracy, but one seed"),
        (
            {"adam": 0.95, "sgd": 0.8},
            4,
            "--rank-by seconds_per_epoch",
            "sgd wins: it beats adam on",
        ),
        ({"adam": 0.9, "sgd": 0.8}, 2, "--rank-by steps_to_target --target 100%", "No verdict: no"),
        ({"adam": None, "sgd": None}, 2, "", "No verdict: every seed diverged."),
        ({"adam": 0.95}, 2, "", "No verdict: it takes two"),
    ],
)
def test_the_verdict_claims_only_what_was_shown(
    run, api, service, accuracies, seeds, options, verdict
):
    study = played(api, accuracies, seeds=seeds)
    assert run(f"studies {study} {options}").out.splitlines()[-1].startswith(verdict)


def test_a_suite_is_asked_for_extended_and_exported(run, api, service):
    line = (
        "compare adam:label=mine:schedule=cosine sgd --problem mnist-mini:batch_size=64 --epochs 3 "
        "--problem mnist-mini:model=logreg --trials 1 --seeds 2 --rank-by val_loss --no-reuse"
    )
    with Running(*line.split()) as process:
        assert "own search of 1 trial, on 2 problems; 16 jobs" in read_until(process.stderr, "jobs")
        play_study(api, "1", scoring(adam=0.95, sgd=0.8))
        assert "Overall, on 2 problems" in process.outcome().out
    request = api.get("/studies/1")["request"]
    assert (request["objective"], request["reuse"]) == ("val_loss", False)
    assert request["optimizers"][0]["schedule"] == "cosine"
    with Running("extend", 1, "lion", "--seeds", 3, "--json") as process:
        read_until(process.stderr, "36 jobs")
        play_study(api, "1", scoring(adam=0.95, sgd=0.8, lion=0.5))
        assert [entry["name"] for entry in process.outcome().json["entries"]] == [
            "mine",
            "sgd",
            "lion",
        ]
    served = api.http.get("/studies/1?format=csv&table=pairs").text
    assert run("studies 1 --format csv --pairs").out == served


def test_a_cancelled_study_has_no_verdict_and_can_be_deleted(run, api, service):
    study = api.post("/studies", STUDY | {"optimizers": ["adam", "sgd"]})["id"]
    assert run("studies").row("1 ")[:3] == ["1", "running", "mnist-mini"]
    assert run("cancel --study --json", study).json["status"] == "cancelled"
    code, out, err = run("compare --resume", study)
    assert (code, out.splitlines()[-1][:10]) == (4, "No verdict")
    assert "cancelled, at 0/8 jobs" in out and "It was cancelled" in err and "8 of 8" not in err
    assert run("delete --study", study).code == 0
    assert "No studies" in run("studies").out


def test_the_leaderboard_is_filtered_ranked_and_exported(run, api, service):
    assert "No finished job" in run("leaderboard").out
    played(api, {"adam": 0.95, "sgd": 0.8, "lamb": None}, seeds=3)
    api.finish(api.submit(model="logreg", schedule="cosine", hyperparameters={"eps": 0.1}))
    both = run("leaderboard")
    assert both.row("1?")[-3:] == ["lr=0.001", "eps=0.1", "schedule=cosine"]
    assert "[1] divergence in 3 of 3 seeds" in both.out
    assert "all of them entered: mlp on mnist-mini" in both.out
    assert run("leaderboard --model mlp --rank-by seconds_per_epoch").row("1 ")[1] == "sgd"
    assert "1 of 3 entries" in run("leaderboard --model mlp --entry-limit 1").out
    assert run("leaderboard --optimizer sgd --json").json == api.get(
        "/leaderboard", optimizer="sgd"
    )
    for format in ("csv", "markdown", "latex"):
        served = api.http.get("/leaderboard", params={"format": format}).text
        assert run("leaderboard --format", format).out == served


def test_a_terminal_gets_bars_and_a_table_within_80_columns(api, service):
    ours, theirs = pty.openpty()
    line = "compare adam sgd:momentum=0.9:nesterov=true --dataset mnist-mini --trials 2 --seeds 2"
    env = os.environ | {"COLUMNS": "80", "TERM": "xterm"}
    with Running(*line.split(), stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        while b"all jobs" not in shown:
            shown += os.read(ours, 4096)
        play_study(api, "1", scoring(adam=0.95, sgd=0.8))
        with suppress(OSError):  # how Linux reports the other end's closing
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert process.wait() == 0
    screen = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", shown.decode())
    assert re.search(r"all jobs ━+ 12/12", screen)
    assert re.search(r"1 +adam +2 +95.00 ± 2.54", screen)
    assert re.search(r"\n {8}lr=\S+ momentum=0.9 nesterov=true\s", screen)  # under its row
    assert max(map(len, screen.splitlines())) <= 80


def test_compare_runs_its_own_service_and_resumes_after_ctrl_c(api):
    bystander = api.submit()
    line = "compare adam sgd --dataset mnist-mini --epochs 2 --trials 0 --seeds 2 --workers 1"
    with Running(*line.split()) as first:
        read_until(first.stderr, "the workers are starting")
        wait_until(lambda: api.get("/workers")["workers"])
        started = psutil.Process(first.pid).children(recursive=True)
        os.killpg(first.pid, signal.SIGINT)  # as a terminal does
        code, out, err = first.outcome()
    assert (code, out) == (130, "")
    assert "optbench compare --resume 1" in err
    assert "Traceback" not in err
    assert started
    wait_until(lambda: all(map(is_gone, started)), timeout=30)

    with Running("compare", "--resume", 1, "--workers", 1, "--json") as second:
        outcome = second.outcome()
    assert outcome.code == 0, outcome.err
    ranked = [(entry["name"], entry["seeds"]) for entry in outcome.json["entries"]]
    assert ranked == [("adam", 2), ("sgd", 2)]
    assert api.get("/leaderboard")["boards"][0]["job_count"] == 4
    assert api.get(f"/jobs/{bystander}")["status"] == "queued"
