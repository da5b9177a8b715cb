import numpy as np
import pytest
import schedulefree
import torch
from torch import nn

from app import catalog
from app.catalog import ProblemError, describe_dataset, register_dataset, register_model
from tests.training.support import load, noise, plug_in
from workers.training.errors import TrainingError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 9), np.uint8)
LABELS = np.arange(6) % 3


def test_plug_ins_are_listed_until_forgotten(data_dir):
    def tiny(data):
        """One layer.

        More words.
        """

    register_model("Tiny", tiny)
    noise()
    assert catalog.models()["tiny"].description == "One layer."
    assert catalog.plugin_of("model", "tiny") is tiny
    assert "noise" in catalog.dataset_names(data_dir)
    catalog.forget_plugins()
    assert "tiny" not in catalog.models()
    assert "noise" not in catalog.dataset_names(data_dir)


@pytest.mark.parametrize("name", ["MLP", "../up", ""])
def test_a_taken_or_odd_name_is_refused(name):
    with pytest.raises(ProblemError, match="name"):
        register_model(name, nn.Identity)


@pytest.mark.parametrize(
    "images", [PIXELS, torch.from_numpy(PIXELS), PIXELS.transpose(0, 2, 3, 1), PIXELS / 255]
)
def test_a_data_set_may_come_in_any_usual_form(data_dir, images):
    register_dataset("mine", lambda: ((images, LABELS.tolist()), (images[:2], LABELS[:2])))
    info = describe_dataset("mine", data_dir)
    assert list(info.model_dump().values()) == ["mine", "images", 3, 8, 9, 3, 6, 2, "3c3d"]
    np.testing.assert_allclose(load("mine", data_dir).train_images, PIXELS, atol=1e-4)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ((PIXELS, LABELS[:5]), "one integer for each image"),
        ((PIXELS, LABELS - 1), "counted from 0"),
        ((PIXELS.astype(int), LABELS), "uint8 or floating"),
        ((PIXELS * np.nan, LABELS), "not finite"),
        ((PIXELS[:, :1], LABELS), "differ in shape"),
        ((PIXELS.reshape(6, -1), LABELS), "N×H×W"),
        (PIXELS, "return \\(train_images"),
    ],
)
def test_an_unusable_data_set_names_the_cause(data_dir, train, message):
    register_dataset("mine", lambda: (train, (PIXELS, LABELS)))
    with pytest.raises(ProblemError, match=message):
        describe_dataset("mine", data_dir)


def test_the_fingerprint_follows_the_content(data_dir):
    pixels = PIXELS.copy()
    register_dataset("mine", lambda: ((pixels, LABELS), (PIXELS, LABELS)))
    first = load("mine", data_dir).fingerprint
    assert load("mine", data_dir).fingerprint == first
    pixels[0, 0, 0, 0] += 1
    assert load("mine", data_dir).fingerprint != first


@pytest.mark.parametrize(
    ("factory", "message"), [(lambda _: nn.Linear(28, 10), "one logit"), (lambda _: None, "Module")]
)
def test_an_unusable_model_names_the_cause(start, factory, message):
    register_model("mine", factory)
    with pytest.raises(TrainingError, match=message):
        start(model="mine")


def normalised(data):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10), nn.BatchNorm1d(10))


@pytest.mark.parametrize("precision", ["fp32", "bf16-master"])
def test_schedule_free_is_evaluated_at_its_averaged_weights(start, precision):
    modes = set()

    class Watched(schedulefree.AdamWScheduleFree):
        def step(self, closure=None):
            super().step()  # raises unless train() was called

    register_model("normalised", normalised)
    run = start(**plug_in(Watched), model="normalised", precision=precision)
    optimizer = run.learner.optimizer
    run.learner.model.register_forward_hook(
        lambda model, *_: modes.add((model.training, optimizer.param_groups[0]["train_mode"]))
    )
    assert list(run.epochs())[-1].test_accuracy > 0.3
    # Training; refitting the normalisation to the averaged weights; evaluation.
    assert modes == {(True, True), (True, False), (False, False)}


def test_other_optimizers_get_no_refitting_of_norms(start):
    register_model("normalised", normalised)
    run = start(model="normalised", precision="bf16-master", implementation="torch-loop")
    list(run.epochs())
    assert run.learner.model[2].num_batches_tracked == 8


def test_an_optimizer_may_keep_the_gradients_that_it_is_given(start):
    kept = []

    class Keeper(torch.optim.SGD):
        def step(self):
            gradient = self.param_groups[0]["params"][0].grad
            kept.append((gradient, gradient.clone()))

    list(start(**plug_in(Keeper)).epochs())
    assert len(kept) > 8
    assert all(torch.equal(*pair) for pair in kept)


def test_an_optimizer_that_works_through_hooks_trains(start):
    class InBackward(torch.optim.Optimizer):
        def __init__(self, params, lr=0.1):
            super().__init__(params, {"lr": lr})
            for parameter in self.param_groups[0]["params"]:
                parameter.register_post_accumulate_grad_hook(self.update)

        def update(self, parameter):
            parameter.data.sub_(parameter.grad, alpha=self.defaults["lr"])

        def step(self):
            pass

    first, second = start(**plug_in(InBackward), model="logreg").epochs()
    assert second.train_loss < first.train_loss / 2


def test_an_optimizer_that_needs_a_closure_gets_one(start):
    first, second = start(**plug_in(torch.optim.LBFGS), model="logreg", batch_size=128).epochs()
    assert second.train_loss < first.train_loss / 10
