"""Jobs whose optimizer keeps its state in 8 bits."""

from functools import partial

from harness import gpu_stand_in
from tests.training.support import noise
from tests.training.test_checkpoints import assert_resumes_exactly
from tests.training.test_replay import assert_replays_exactly

IN_8_BITS = {"optimizer": "adamw", "hyperparameters": {"state_bits": 8}}


def test_a_job_resumes_exactly(start):
    assert_resumes_exactly(start, model="2c2d", **IN_8_BITS)


def test_a_replayed_job_equals_the_eager_one(start, monkeypatch):
    gpu_stand_in.install(monkeypatch.setattr)
    assert_replays_exactly(partial(start, **noise() | {"batch_size": 4}), epochs=2, **IN_8_BITS)
