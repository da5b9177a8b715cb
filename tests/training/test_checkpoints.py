import io
import pickle

import pytest
import schedulefree
import torch
from torch import nn

from app.problems import register_dataset, register_model
from tests.training.support import DEVICES, noise, plug_in, results
from workers.training.run import TrainingError


def with_dropout(data):
    features = data.channels * data.height * data.width
    hidden = nn.Linear(features, 16), nn.BatchNorm1d(16), nn.Dropout(0.5)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(16, data.classes))


def assert_resumes_exactly(start, **fields):
    fields |= {"epochs": 3}
    expected = list(start(**fields).epochs())
    interrupted = start(**fields)
    next(interrupted.epochs())
    blob = interrupted.checkpoint()
    assert results(interrupted.epochs()) == results(expected[1:])

    resumed = start(**fields)
    resumed.restore(blob)
    rest = list(resumed.epochs())
    assert results(rest) == results(expected[1:])
    assert [epoch.evidence.resumed for epoch in rest] == [True, None]
    assert [e.evidence.skipped_steps for e in rest] == [
        e.evidence.skipped_steps for e in expected[1:]
    ]
    return expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "fields",
    [
        {"optimizer": "nadam", "schedule": "cosine", "warmup_epochs": 1},
        {"model": "3c3d", "l2": 0.002, "threads": 2},
        {"model": "dropout"},
        {"precision": "bf16-master"},
        {"precision": "fp16-master", "implementation": "torch-foreach", "schedule": "linear"},
        {"optimizer": "muon", "model": "2c2d"},
    ],
    ids=str,
)
def test_a_resumed_run_has_exactly_the_same_losses(start, device, fields):
    register_model("dropout", with_dropout)
    assert_resumes_exactly(start, device=device, **noise() | fields)


def test_the_loss_scale_is_resumed(start):
    epochs = assert_resumes_exactly(start, **noise(), precision="fp16-master", l2=20.0)
    assert epochs[0].evidence.skipped_steps > 0


@pytest.mark.parametrize("precision", ["fp32", "bf16-master"])
def test_schedule_free_resumes_exactly(start, precision):
    register_model("dropout", with_dropout)
    optimizer = plug_in(schedulefree.AdamWScheduleFree)
    assert_resumes_exactly(start, **noise(), **optimizer, model="dropout", precision=precision)


def test_a_checkpoint_of_another_job_or_other_data_is_refused(start):
    fields = noise()
    blob = start(**fields).checkpoint()
    start(**fields, label="renamed", priority=3).restore(blob)
    with pytest.raises(TrainingError, match="another job"):
        start(**fields, seed=1).restore(blob)
    blank = torch.zeros(24, 3, 12, 12), torch.arange(24) % 3
    register_dataset("noise", lambda: (blank, blank))
    with pytest.raises(TrainingError, match="other data"):
        start(**fields).restore(blob)


def test_a_checkpoint_holds_nothing_but_data(start):
    buffer = io.BytesIO()
    torch.save({"job": nn.Linear(1, 1)}, buffer)
    with pytest.raises(pickle.UnpicklingError):
        start().restore(buffer.getvalue())


def test_a_checkpoint_that_was_cut_short_is_refused(start):
    run = start()
    with pytest.raises(RuntimeError):
        run.restore(run.checkpoint()[:100_000])
