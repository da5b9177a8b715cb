import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from app.catalog import register_model
from tests.training.support import DEVICES, noise, plug_in, results
from workers.training import process
from workers.training.errors import TrainingError


@pytest.mark.parametrize("device", DEVICES)
def test_the_mlp_learns_digits(start, device):
    run = start(device, optimizer="nadam", train_size=5400, validation_size=600, batch_size=128)
    first, second = run.epochs()
    assert second.train_loss < first.train_loss
    assert second.val_accuracy > 0.9
    assert second.test_accuracy > 0.88
    assert not run.diverged
    assert run.environment.steps_per_epoch == second.evidence.steps == 42
    assert run.environment.hardware.device == device.partition(":")[0]
    assert {"python", "torch", "numba", "code"} <= run.environment.versions.keys()


@pytest.mark.parametrize("model", ["mlp", "logreg", "2c2d"])
def test_a_job_equals_a_plain_torch_loop(start, model):
    run = start(model=model, optimizer="sgd", hyperparameters={"lr": 0.02}, l2=0.01, epochs=1)
    plain = start(model=model).learner.model.double()  # float64 takes none of our kernels
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.02)
    losses = []
    for images, labels in run.batches.training(process.data_generator(0, 1)):
        penalty = sum(p.square().sum() for name, p in plain.named_parameters() if "weight" in name)
        loss = functional.cross_entropy(plain(images.double()), labels) + 0.005 * penalty
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    images, labels = next(run.batches.validation(64))
    logits = plain(images.double())

    (epoch,) = run.epochs()
    assert epoch.train_loss == pytest.approx(np.mean(losses), rel=1e-4)
    assert epoch.val_loss == pytest.approx(
        functional.cross_entropy(logits, labels).item(), rel=1e-3
    )
    assert epoch.val_accuracy == (logits.argmax(1) == labels).float().mean()


def test_the_seed_fixes_weights_and_batches_for_every_optimizer(start):
    def observe(**fields):
        seen = []

        def spy(data):
            model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
            seen[:] = [model[1].weight.sum().item()]
            model.register_forward_pre_hook(lambda _, args: seen.append(args[0].sum().item()))
            return model

        register_model("spy", spy)
        list(start(model="spy", **fields).epochs())
        return seen

    class Noisy(torch.optim.SGD):
        def step(self):
            torch.rand(1), np.random.rand(), random.random()

    assert observe() == observe(optimizer="sgd") == observe(**plug_in(Noisy))
    assert observe()[0] != observe(seed=1)[0]
    assert observe()[1:5] != observe(seed=1)[1:5]


def test_every_job_validates_on_the_same_examples(start):
    small, large = start(seed=1).batches, start(seed=2, train_size=5936).batches
    assert torch.equal(small.validation_rows, large.validation_rows)
    assert len(torch.cat([large.train_rows, large.validation_rows]).unique()) == 6000


def test_without_validation_data_there_are_no_validation_scores(start):
    (epoch,) = start(validation_size=0, epochs=1).epochs()
    assert (epoch.val_loss, epoch.val_accuracy) == (None, None)
    assert epoch.test_accuracy > 0.2


def test_a_batch_larger_than_the_training_set_is_the_training_set(start):
    assert results(start(batch_size=1000).epochs()) == results(start(batch_size=128).epochs())


def test_a_job_is_untouched_by_what_the_last_one_left_behind(start):
    fields = noise() | {"model": "3c3d"}
    expected = results(start(**fields).epochs())
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)
    torch.set_autocast_enabled("cpu", True)
    torch.set_float32_matmul_precision("medium")
    torch.set_flush_denormal(True)
    torch.set_num_threads(2)
    torch.backends.mkldnn.enabled = False
    nn.modules.module.register_module_forward_hook(lambda module, args, output: output * 2)
    torch.set_default_device("meta")
    assert results(start(**fields).epochs()) == expected
    assert torch.get_num_threads() == 1
    assert torch.tensor(1e-38) / 16 > 0
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("model", ["mlp", "2c2d"])
def test_a_loss_that_is_not_finite_ends_the_run(start, model):
    run = start(model=model, optimizer="sgd", hyperparameters={"lr": 1e30}, epochs=5)
    (epoch,) = run.epochs()
    assert run.diverged
    assert results([epoch]) == [(1, None, None, None, None)]
    assert json.loads(epoch.model_dump_json())["seconds"] > 0


def test_weights_ruined_by_the_very_last_step_count_as_divergence(start):
    run = start(optimizer="sgd", hyperparameters={"lr": 1e30}, epochs=1, batch_size=128)
    (epoch,) = run.epochs()
    assert run.diverged
    assert epoch.train_loss > 0
    assert epoch.test_accuracy is None


def test_tick_comes_with_every_batch_and_can_cancel(start):
    ticks = []
    run = start(tick=lambda: ticks.append(1), epochs=3)
    ticks.clear()
    epochs = run.epochs()
    next(epochs)
    assert len(ticks) >= 4 + 2 + 1  # training, test and validation batches
    run.tick = sys.exit
    with pytest.raises(SystemExit):
        next(epochs)


@pytest.mark.parametrize(
    ("schedule", "warmup", "factors"),
    [
        ("constant", 0, [1] * 8),
        ("constant", 1, [0.25, 0.5, 0.75, 1, 1, 1, 1, 1]),
        ("linear", 0, [1 - step / 8 for step in range(8)]),
        ("step", 0, [1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01]),
        ("constant", 0.5, [0.5, 1, 1, 1, 1, 1, 1, 1]),
        ("wsd", 0, [1, 1, 1, 1, 1, 1, 1, 0.625]),
        ("cosine", 1, [0.25, 0.5, 0.75, 1, 1, 0.853553, 0.5, 0.146447]),
        ("cosine", 2, [step / 8 for step in range(1, 9)]),
    ],
)
def test_schedules_set_the_rate_of_each_step(start, schedule, warmup, factors):
    run = start(schedule=schedule, warmup_epochs=warmup, hyperparameters={"lr": 0.01})
    rates = []
    run.learner.optimizer.register_step_pre_hook(
        lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])
    )
    list(run.epochs())
    assert rates == pytest.approx([0.01 * factor for factor in factors], rel=1e-5)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [0.5, 1, 1, 1, 1]),
        ("cosine", [0.5, 1, 1, 0.6, 0.2]),
        ("linear", [0.5, 1, 1, 0.6, 0.2]),
        ("step", [0.5, 1, 1, 0.2, 0.2]),
        ("wsd", [0.5, 1, 1, 1, 0.2]),
    ],
)
def test_a_decay_ends_at_its_floor_and_the_warm_up_ignores_that(start, schedule, factors):
    fields = {"epochs": 3, "warmup_epochs": 0.5, "min_lr_ratio": 0.2}  # 12 steps
    scheduler = start(schedule=schedule, hyperparameters={"lr": 1.0}, **fields).stepper.scheduler
    assert [scheduler.rates_at(step)[0] for step in (0, 1, 2, 7, 12)] == pytest.approx(factors)


@pytest.mark.parametrize("implementation", ["torch-loop", "torch-foreach", "torch-fused"])
def test_implementations_agree(start, implementation):
    ours, theirs = start(), start(implementation=implementation)
    assert type(theirs.learner.optimizer) is torch.optim.Adam
    np.testing.assert_allclose(results(theirs.epochs()), results(ours.epochs()), rtol=2e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dataset": "gone"}, "no data set 'gone'"),
        ({"model": "gone"}, "no model 'gone'"),
        ({"optimizer": "gone"}, "no optimizer 'gone'"),
        ({"precision": "tf32"}, "needs a GPU"),
        ({"train_size": 6000}, "now has 6,000"),
    ],
)
def test_a_job_that_cannot_run_says_why(start, fields, message):
    with pytest.raises(TrainingError, match=message):
        start(**fields)


def test_describing_problems_imports_neither_torch_nor_numpy(data_dir):
    script = (
        "import sys, pathlib, app.catalog as p;"
        "p.describe_dataset('mnist', pathlib.Path(sys.argv[1])); p.models();"
        "assert not {'torch', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, data_dir], check=True)


@pytest.mark.parametrize("is_trial", [True, False])
def test_only_a_trial_stops_as_soon_as_it_has_diverged(start, is_trial):
    fields = {"epochs": 3, "steps_per_epoch": 20, "is_trial": is_trial}
    [epoch] = start(**fields, optimizer="sgd", hyperparameters={"lr": 1e30}).epochs()
    assert epoch.train_loss is None and (epoch.evidence.steps < 5) == is_trial

    exploding = start(**fields, hyperparameters={"lr": 30}, validation_size=600)
    assert (len(list(exploding.epochs())), exploding.diverged) == (
        (1, True) if is_trial else (3, False)
    )
    assert len(list(start(**fields).epochs())) == 3


@pytest.mark.parametrize("validation_size", [600, 0])
def test_a_trial_sees_the_test_set_only_if_there_is_no_other(start, validation_size):
    whole, trial = (
        list(start(validation_size=validation_size, is_trial=is_trial).epochs())[-1]
        for is_trial in (False, True)
    )
    assert (trial.train_loss, trial.val_loss) == (whole.train_loss, whole.val_loss)
    assert whole.test_accuracy
    assert trial.test_accuracy == (None if validation_size else whole.test_accuracy)
