"""Jobs too large for the memory, which a control group's limit makes small here."""

import gc
import os
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

from app.catalog import register_model
from app.hosting import machine
from tests.training.support import noise
from workers import messages
from workers.child_process import TrainingProcess
from workers.training import cpu, run
from workers.training.errors import TrainingError
from workers.training.stepping import memory, rehearsal

MEGABYTE = 10**6
HELD = 500 * MEGABYTE  # what this process really holds moves with what earlier tests left
ALL = {"batch_size": 65_536, "train_size": 5400, "epochs": 1, "steps_per_epoch": 1}


@pytest.fixture
def leave_room(tmp_path, monkeypatch):
    def limit(megabytes):
        (tmp_path / "self").mkdir(exist_ok=True)
        (tmp_path / "self/cgroup").write_text("0::/\n")
        total = (HELD + megabytes * MEGABYTE) / memory.USABLE_SHARE
        (tmp_path / "memory.max").write_text(str(int(total)))

    monkeypatch.setattr(machine, "PROC", tmp_path)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "in_use", lambda: HELD)
    monkeypatch.setattr(run, "_rehearsed", {})
    monkeypatch.setattr(memory, "_refusals", {})
    return limit


class Wide(nn.Linear):
    """A frozen part, which autograd keeps nothing of, takes 2 MB for each example."""

    def forward(self, images):
        with torch.no_grad():
            extra = torch.ones(len(images), MEGABYTE // 2).mean(1, keepdim=True)
        return super().forward(images.flatten(1)) + extra


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "resnet18"},
        {"model": "vit", "precision": "bf16"},
        {"model": "autoencoder"},
        {"model": "gpt", "dataset": "shakespeare", "train_size": 900_000},
    ],
    ids=lambda fields: fields["model"],
)
def test_a_job_that_cannot_fit_names_a_batch_size_that_does(start, leave_room, fields):
    leave_room(300)
    with pytest.raises(TrainingError, match=r"needs about [\d.]+ GB") as refusal:
        start(**ALL | fields)
    size = int(re.search(r"batch_size of (\d+) would fit", str(refusal.value))[1])
    del refusal  # and the step that it holds
    gc.collect()
    smaller = start(**ALL | fields | {"batch_size": size})
    with memory.PeakBytes() as meter:
        list(smaller.take_steps())
    assert 20 * MEGABYTE < meter.peak < 300 * MEGABYTE


def test_a_plug_ins_need_is_measured(start, leave_room):
    register_model("wide", lambda data: Wide(784, 10))
    leave_room(300)
    with pytest.raises(TrainingError, match=r"5,400 examples needs about 14\.1 GB.* of 64 would"):
        start(**ALL, model="wide")
    assert list(start(**ALL | {"batch_size": 64}, model="wide").epochs())


def test_a_gpus_large_batches_for_evaluation_count(start, leave_room, monkeypatch):
    fields = {"model": "autoencoder", "batch_size": 8}
    leave_room(10)
    start(**fields)
    monkeypatch.setattr(cpu, "has_kernels", lambda device: False)
    monkeypatch.setattr(run, "_rehearsed", {})
    monkeypatch.setattr(memory, "_refusals", {})
    with pytest.raises(TrainingError, match="Choose a smaller model"):
        start(**fields)


def test_a_small_model_pays_for_one_small_step(start, leave_room, monkeypatch):
    leave_room(1000)
    monkeypatch.setattr(memory, "PeakBytes", meters := mock.Mock(wraps=memory.PeakBytes))
    for optimizer in ("adam", "sgd"):
        start(**noise(), model="2c2d", optimizer=optimizer)
    assert meters.call_count == 1


def test_a_studys_trials_are_measured_once_for_their_refusal(start, leave_room, monkeypatch):
    leave_room(10)
    monkeypatch.setattr(memory, "_estimate", estimates := mock.Mock(wraps=memory._estimate))
    for optimizer in ("adam", "sgd"):
        with pytest.raises(TrainingError, match="needs about"):
            start(**ALL, model="autoencoder", optimizer=optimizer)
    assert estimates.call_count == 1


@pytest.mark.parametrize(("size", "error"), [(5400, TrainingError), (64, torch.OutOfMemoryError)])
def test_a_device_that_runs_out_blames_the_job_only_if_it_could_never_fit(
    start, leave_room, monkeypatch, size, error
):
    def run_out(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    register_model("wide", lambda data: Wide(784, 10))
    monkeypatch.setattr(rehearsal.Rehearsal, "_run", run_out)
    leave_room(300)
    with pytest.raises(error):
        start(**ALL | {"batch_size": size}, model="wide")


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's")
def test_the_training_process_is_the_first_to_be_killed():
    child = TrainingProcess("cpu", 1)
    try:
        assert Path(f"/proc/{child.pid}/oom_score_adj").read_text() == "1000\n"
    finally:
        child.kill()


def test_a_change_of_kernels_is_not_taken_for_growth(start, leave_room):
    """ResNet's last layers go over to Winograd's at 25 images. Its tensors take 22 GB here."""
    leave_room(4000)
    with pytest.raises(TrainingError, match=r"needs about (2[6-9]|3[01])\.\d GB"):
        start(**ALL, model="resnet18")


def test_a_compiled_plug_in_is_still_compiled(start):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    def build(data):
        return torch.compile(nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), backend=backend)

    register_model("compiled", build)
    assert list(start(model="compiled").epochs())
    assert graphs


def test_a_cpus_training_process_sees_no_gpu(tmp_path, monkeypatch):
    source = "import os\nraise ValueError(f'GPUs: [{os.environ[\"CUDA_VISIBLE_DEVICES\"]}]')\n"
    (tmp_path / "looks.py").write_text(source)
    monkeypatch.setenv("OPTBENCH_PLUGINS", "looks")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    child = TrainingProcess("cpu", 1)
    try:
        child.send(messages.Check())
        while not isinstance(answer := child.receive(120), messages.Ready | messages.Failed | None):
            pass
    finally:
        child.kill()
    assert "GPUs: []" in answer.plugin_errors["looks"]
