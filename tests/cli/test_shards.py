"""Exports, imports and shards from the command line. The shards train for real."""

import os
import signal
from threading import Thread

import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from harness import studies
from harness.processes import wait_until
from harness.transfers import run_shard, without
from optbench import Client
from optbench.cli import gathering
from optbench.cli.exits import UsageError
from optbench.cli.slurm import Options
from optbench.client.transfer import read_header
from optbench.errors import FileError
from tests.cli.support import Running, read_until

TINY = "compare sgd adam --dataset mnist-mini --model logreg --epochs 1 --train-size 256"
TINY += " --trials 2 --seeds 2 --workers 1 --device cpu"


def test_files_go_out_and_come_in(api, service, run, tmp_path):
    study, file = studies.run(api, {"trials": 0}), tmp_path / "new" / "study.optbench"
    assert run("export 1 --output", file).code == 0
    assert "has nothing new for study 1" in run("import", file).err
    api.http.delete("/studies/1")
    with Client() as client:
        assert without(client.import_study(file)) == without(study)
        shard = tmp_path / "shard"
        shard.write_bytes(run_shard(api, {"trials": 0}, "2/3"))
        api.http.delete("/studies/3")
        assert "is missing shards 1 and 3" in run("import", shard).out
        with pytest.raises(FileError, match="not of one study"):
            client.import_study(file, shard)
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    assert "not an exported study" in run("import", notes).err
    assert (run("export 2 --output", notes).code, notes.read_text()) == (2, "mine")
    before = file.read_bytes()
    assert (run("export 9 --output", file).code, file.read_bytes()) == (2, before)
    assert "holds another study" in run("export 4 --output", file).err
    assert list(file.parent.iterdir()) == [file] and file.read_bytes() == before
    os.mkfifo(pipe := tmp_path / "pipe")
    assert run("export 2 --output", pipe).code == 2
    Thread(target=pipe.write_bytes, args=[before], daemon=True).start()
    assert "has nothing new for study 2" in run("import", pipe).err


def test_tensorboard_reads_each_run(api, service, run, tmp_path):
    labelled = [{"name": "adam", "label": "../a"}, {"name": "sgd", "label": "A"}]
    study = studies.run(api, {"optimizers": labelled, "trials": 2, "seeds": 1})
    for _ in range(2):
        assert run("export 1 --format tensorboard --output", tmp_path / "tb").code == 0
    found = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "tb")).Reload()
    runs = ("seed-1", "trials/search-1-trial-1", "trials/search-1-trial-2")
    assert set(found.Runs()) == {f"study-1/{own}/{each}" for own in ("a", "A-2") for each in runs}
    epochs = api.get(f"/jobs/{study['entries'][0]['jobs'][0]}/results")["epochs"]
    events = found.Scalars("study-1/a/seed-1", "val_accuracy")
    assert [(event.step, event.value) for event in events] == [
        (epoch["epoch"], pytest.approx(epoch["val_accuracy"])) for epoch in epochs
    ]


def test_slurm_options_are_those_of_sbatch():
    options = Options(
        "partition=a,b:gres=gpu:a100:1:time=1-2:00:00:mem_gb=8:exclusive=true:shards=2"
    )
    given = {"partition": "a,b", "gres": "gpu:a100:1", "time": "1-2:00:00", "mem": "8G"}
    assert (options.sbatch, options.shards) == (given | {"exclusive": True, "requeue": True}, 2)
    for text in "nodes=2", "array=1-9", "shards=0", "gpu", "comment=a\nreboot":
        with pytest.raises(UsageError):
            Options(text)


def test_a_failed_shard_shows_its_log(run, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "GONE_SECONDS", 0)
    (tmp_path / "shard-1-of-1.optbench").write_text("mine")
    outcome = run(f"{TINY} --slurm local=true:shards=1 --output", tmp_path)
    assert outcome.code == 4 and "shard 1/1 did not finish" in outcome.err
    assert "exists and is not an exported study" in outcome.err


def test_shards_outlive_ctrl_c_and_carry_on_after_sigterm(run, tmp_path):
    folder = tmp_path / "shards"
    first = folder / "shard-1-of-1.optbench"
    with Running(*TINY.split(), "--shard", "1/1", "--output", first) as shard:
        wait_until(lambda: read_header(first))
        shard.send_signal(signal.SIGTERM)
        stopped = shard.outcome()
    assert stopped.code == 130 and "carries on from" in stopped.err
    began = read_header(first).created_at
    command = f"{TINY} --json --slurm local=true:shards=1 --output {folder}"
    with Running(*command.split()) as following:
        read_until(following.stderr, "Submitted 1 of 1")
        os.kill(following.pid, signal.SIGINT)
        assert "the same command again" in read_until(following.stderr, "To stop them")
        assert following.wait() == 130
    outcome = run(command)
    assert outcome.code == 0 and "Submitted 0 of 1" in outcome.err, outcome.err
    assert [entry["seeds"] for entry in outcome.json["entries"]] == [2, 2]
    assert read_header(first).created_at == began
    assert read_header(folder / "study.optbench").jobs == 12
