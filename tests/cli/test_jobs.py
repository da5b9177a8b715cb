"""Submitting, listing, cancelling and the gate, against scripted epochs."""

import io
import json

import pandas as pd
import pytest

from harness.scripted import curve
from optbench.client import connection
from tests.cli.support import stand_in

SLOWING = [1.0] * 10 + [3.0] * 10


def test_submit_sends_every_option(run, api, service):
    job = run(
        "submit --optimizer NAdam --dataset mnist-mini --model logreg --lr 0.01 --json "
        "--set betas=[0.8,0.99] --set decoupled_weight_decay=True --precision bf16 --epochs 4 "
        "--implementation torch-loop --batch-size 32 --seed 7 --schedule cosine --warmup-epochs .5 "
        "--steps-per-epoch 7 --no-decay-biases --augment crop-flip --label-smoothing 0.1 "
        "--keep-weights --min-lr-ratio 10% --trace-every 5 "
        "--l2 0.001 --validation-size 0 --train-size 500 --device cpu --priority -3 --label mine"
    ).json
    spec = api.get(f"/jobs/{job['id']}")["spec"]
    given = {"lr": 0.01, "betas": [0.8, 0.99], "decoupled_weight_decay": True}
    assert given.items() <= spec.pop("hyperparameters").items()
    assert spec == {
        **{"optimizer": "nadam", "dataset": "mnist-mini", "model": "logreg", "precision": "bf16"},
        **{"epochs": 4, "implementation": "torch-loop", "batch_size": 32, "seed": 7, "l2": 0.001},
        **{"schedule": "cosine", "warmup_epochs": 0.5, "validation_size": 0, "train_size": 500},
        **{"device": "cpu", "priority": -3, "label": "mine", "keep_weights": True},
        **{"steps_per_epoch": 7, "decay_biases": False, "min_lr_ratio": 0.1},
        **{"augment": "crop-flip", "label_smoothing": 0.1, "trace_every": 5},
        **{"model_options": {}, "lr_multipliers": {}, "predict": None},
    }


def test_refusals_name_the_option_and_the_choices(run, api, service):
    for line, advice in {
        "submit nadm --dataset mnist": "did you mean 'nadam'?",
        "submit adam --dataset mnist --batch-size 0": "--batch-size: ",
        "submit adam --dataset mnist --set beta=1": "betas",
        "submit adam --dataset mnist --lr nan": "lr",
        "submit adam --dataset mnist --set lr={1}": "lr",
        "submit adam --dataset mnist --label \udcff": "--label",
        "compare adam --dataset mnist --range lr=1..0.1": "lr: low must be below high",
        "compare adam --dataset mnist --rank-by speed": "--rank-by: ",
        "compare adam --dataset shakespeare --rank-by val_accuracy": "no validation accuracy",
        "compare adam --dataset MNIST --model AutoEncoder --rank-by Val_Accuracy": "is val_loss",
        "compare adam --dataset mnist --target 2": "--target: an accuracy must be less",
        "compare adam --dataset shakespeare --target 0": "--target: ",
        "compare adam --dataset shakespeare --target nan": "--target: 'nan' is not a number",
        "compare adam --dataset shakespeare --model mlp --target 2": "--model: mlp reads images",
        "compare adam --dataset shakspeare --target 2": "did you mean 'shakespeare'?",
        "submit adam --dataset shakespeare --augment deepobs": "--augment: only images",
        "jobs --status done": "'succeeded'",
        "jobs --label \udcff": "cannot send",
        "results 9": "there is no job",
        "catalog nadm": "nadam",
    }.items():
        code, out, err = run(line)
        assert (code, out, err.count("\n")) == (2, "", 1), line
        assert advice in err
    assert api.get("/jobs")["jobs"] == api.get("/studies")["studies"] == []


def test_a_lost_reply_does_not_queue_the_job_twice(run, api, monkeypatch):
    replies = []

    def lose_the_first_reply(request):
        headers = {name: request.headers[name] for name in ("Idempotency-Key", "Content-Type")}
        replies.append(api.http.post(request.path, content=request.body, headers=headers))
        return (202, replies[-1].content) if len(replies) > 1 else None

    monkeypatch.setattr(connection, "RETRY_SECONDS", 0)
    with stand_in(lose_the_first_reply) as url:
        monkeypatch.setenv("OPTBENCH_URL", url)
        code, out, err = run("submit adam --dataset mnist-mini")
    assert (code, len(replies), len(api.get("/jobs")["jobs"])) == (0, 2, 1)
    assert out.startswith("Job 1: adam, mlp on mnist-mini")
    assert "no live worker" in err


def test_the_token_is_sent_and_no_proxy_sees_it(run, open_api, listen, monkeypatch):
    service = listen(open_api(token="sésame"))
    proxied = []
    with stand_in(proxied.append) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        code, _, err = run("jobs")
        assert (code, "OPTBENCH_TOKEN" in err) == (1, True)
        monkeypatch.setenv("OPTBENCH_TOKEN", "sésame\n")
        for url in (service.url, service.url.replace("127.0.0.1", "localhost") + "/"):
            monkeypatch.setenv("OPTBENCH_URL", url)
            assert run("jobs --json").json == {"jobs": [], "next_offset": None}
    assert not proxied


def test_jobs_are_filtered_paged_cancelled_and_deleted(run, api, service):
    done = api.finish(api.submit(label="first"))
    queued = [api.submit(optimizer="sgd"), api.submit(optimizer="lamb", precision="bf16")]
    listed = run("jobs")
    assert listed.row("1 ") == ["1", "succeeded", "adam", "mnist-mini", "mlp", "3/3", "first"]
    assert listed.row("3 ")[1:4] == ["queued", "lamb", "bf16"]
    assert "no live worker" in listed.err
    assert [job["id"] for job in run("jobs --status queued,running --json").json["jobs"]] == [
        "3",
        "2",
    ]
    assert "--offset 1" in run("jobs --limit 1").err
    assert run("jobs", done).row("label  ") == ["label", "first"]

    code, _, err = run("delete", queued[0])
    assert (code, "cancel it first" in err) == (1, True)
    assert run("cancel", *queued) == (0, "Cancelled job 2.\nCancelled job 3.\n", "")
    assert run("cancel", done).code == 1
    assert run("delete --json", done).json == {"id": done, "deleted": True}
    assert [job["status"] for job in api.get("/jobs")["jobs"]] == ["cancelled"] * 2


def test_results_as_a_table_json_and_csv(run, api, service):
    job = api.finish(api.submit(epochs=20), seconds=SLOWING)
    table = run("results", job)
    assert table.code == 0
    assert table.row("20/20") == ["20/20", "3.00", "0.0250", "0.100", "90.00", "89.00"]
    assert "Slowdown from epoch 11" in table.out
    assert table.out.endswith("Status: succeeded. Regression found.\n")
    assert run("results --json", job).json == api.get(f"/jobs/{job}/results")
    assert list(pd.read_csv(io.StringIO(run("results --format csv", job).out)).seconds) == SLOWING


def test_the_gate_has_a_code_for_each_outcome(run, api, service):
    healthy = api.finish(api.submit(epochs=20, seed=1))
    slowing = api.finish(api.submit(epochs=20, seed=2), seconds=SLOWING)
    diverged = api.finish(api.submit(seed=3), diverged=True)
    short = api.finish(api.submit(epochs=1))
    failed, cancelled = api.submit(), api.submit()
    api.claim(failed).fail("out of memory\nat step 3", worth_retrying=False)
    api.post(f"/jobs/{cancelled}/cancel")
    expected = {healthy: 0, slowing: 3, diverged: 3, failed: 4, cancelled: 4, short: 5}
    for job, code in expected.items():
        outcome = run("results --fail-on-regression --json", job)
        assert (outcome.code, outcome.json["id"]) == (code, job)
        assert outcome.err.count("\n") == bool(code)
        assert run("results", job).code == 0
    assert [run("results --wait", job).code for job in expected] == [0, 0, 3, 4, 4, 0]


def test_the_gate_compares_with_a_baseline(run, api, service):
    quick = api.finish(api.submit(epochs=20, seed=1))
    slow = api.finish(api.submit(epochs=20, seed=2), epochs=curve(0.9, 20, seconds=3.0))
    assert run("results --fail-on-regression", slow).code == 0
    code, _, err = run(f"results {slow} --fail-on-regression --baseline {quick}")
    assert (code, "slower_than_baseline" in err) == (3, True)
    assert run(f"results {api.submit()} --fail-on-regression --baseline 99").code == 2


@pytest.mark.parametrize("command", ["jobs", "jobs 1", "results 1 --wait", "results 1 --json"])
def test_labels_and_errors_stay_text(run, api, service, command):
    nasty = "[red]x[/b] :smile: \x1b[2J\x9b\r\u202e"
    api.claim(api.submit(label=nasty)).fail(nasty, worth_retrying=False)
    _, out, err = run(command)
    assert not set(out + err) & set("\x1b\x9b\r\u202e")
    if "--json" in command:
        assert json.loads(out)["status"] == "failed"
    else:
        assert r"[red]x[/b] :smile: \x1b[2J\x9b\r\u202e" in out


def test_the_catalog_and_the_workers(run, api, service):
    assert run("catalog").row("mnist-mini")[1:] == ["1×28×28", "10", "6,000", "1,000", "mlp"]
    assert run("catalog").row("shakespeare")[1:3] == ["text", "65"]
    assert run("catalog").row("autoencoder")[1] == "reconstruction"
    assert run("catalog").row("language")[1] == "val_loss"
    assert run("catalog Adam").row("lr")[:2] == ["lr", "0.001"]
    assert run("catalog --json").json == api.get("/catalog")
    assert "No workers" in run("workers").out
    api.add_worker()
    api.claim(api.submit())
    assert run("workers").row("scripted") == ["scripted", "cpu", "1", "1", "busy"]
