"""Token files as nanoGPT writes them."""

import math
import os
import pickle
import tracemalloc

import numpy as np
import pytest
import torch

from app.catalog import ProblemError, describe_dataset
from tests.training.support import load
from workers.training.data.tokens import shuffled

JOB = {"dataset": "web", "model": "gpt-mini", "batch_size": 8, "steps_per_epoch": 10}
JOB |= {"train_size": 4000, "validation_size": 1000}
COUNTING = np.arange(5000) % 50


def save(folder, tokens=COUNTING, dtype=np.uint16, meta=None):
    folder.mkdir(exist_ok=True)
    for name in ("train.bin", "val.bin"):
        tokens.astype(dtype).tofile(folder / name)
    if meta != {}:
        (folder / "meta.pkl").write_bytes(pickle.dumps(meta or {"itos": {}, "vocab_size": 50}))


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_meta_is_read_and_never_run(data_dir):
    save(data_dir / "web", meta={"itos": MakesFolder(str(data_dir / "ran")), "vocab_size": 300})
    assert load("web", data_dir).info.classes == 300
    assert not (data_dir / "ran").exists()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"meta": {"vocab_size": 40}}, "has the token 49, and the vocabulary has only 40"),
        ({"meta": {"vocab_size": "many"}}, "vocab_size is a plain int"),
        ({"dtype": np.int32}, "tokens of more than 2 bytes"),
        ({"dtype": np.int64}, "tokens of more than 2 bytes"),
        ({"tokens": COUNTING[:0]}, "at least 100 tokens"),
    ],
)
def test_an_unusable_folder_names_the_cause(data_dir, how, message):
    save(data_dir / "web", **how)
    with pytest.raises(ProblemError, match=message):
        describe_dataset("web", data_dir)


def test_every_token_is_checked_and_hashed(data_dir):
    tokens, prints = np.arange(500_000) % 50, set()
    for token in 1, 2:
        tokens[20_000] = token  # between the blocks that the catalog samples
        save(data_dir / "shakespeare", tokens)
        prints.add(load("shakespeare", data_dir).fingerprint)
    assert len(prints) == 2
    tokens[20_000] = 50
    save(data_dir / "shakespeare", tokens)
    with pytest.raises(ProblemError, match="has the token 50"):
        load("shakespeare", data_dir)


@pytest.mark.parametrize("count", [1, 2, 17, 4096, 5001])
def test_a_pass_takes_each_window_once(count):
    order = shuffled(np.arange(count), count, np.random.default_rng(0))
    assert sorted(order) == list(range(count))
    assert count < 100 or abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.05


def test_a_job_learns_and_its_epochs_do_not_change_its_steps(data_dir, start):
    save(data_dir / "web")
    fields = JOB | {"hyperparameters": {"lr": 0.01}, "model_options": {"context": 8}}
    short = list(start(**fields, epochs=8).epochs())  # past the end of a pass
    whole = list(start(**fields | {"steps_per_epoch": 80}, epochs=1).epochs())
    assert short[-1].val_loss == whole[-1].val_loss < math.log(50) / 4


def test_a_device_gets_the_windows_that_a_cpu_reads(data_dir, start):
    save(data_dir / "web")
    batches = start(**JOB).batches
    on_cpu = [batches.batch(each) for each in batches.epoch(0, 1).each_step()]
    batches._reads_ahead = True
    for picks, expected in zip(batches.epoch(0, 1).each_step(), on_cpu, strict=True):
        assert len(picks.examples) == 17
        assert all(map(torch.equal, batches.batch(picks), expected))


def test_memory_and_evaluation_do_not_grow_with_the_file(data_dir, start):
    save(data_dir / "web", meta={})
    os.truncate(data_dir / "web/train.bin", 100_000_000)
    sizes = {"train_size": 49_000_000, "validation_size": 1000, "model_options": {"width": 4}}
    tracemalloc.start()
    run = start(**JOB | sizes)
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    list(run.take_steps())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - before < 1e6  # an order of the windows would take 24 MB
    assert run.environment.classes == 50_304
    run.spec.validation_size = 1_000_000
    shapes = [targets.numel() for _, targets in run.batches.validation(256)]
    assert (sum(shapes), max(shapes)) == (16_384, 80)
