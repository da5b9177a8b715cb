"""What a job's optional fields do to its training."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.training.support import noise, plug_in, results
from workers.training import process
from workers.training.data.augment import crop_flip


@pytest.mark.parametrize("channels", [1, 3])
def test_crop_flip_shifts_by_up_to_four_and_mirrors_only_colour(channels):
    torch.manual_seed(0)
    images, draws = torch.randint(256, (40, channels, 6, 7), dtype=torch.uint8), torch.rand(40, 6)
    for image, draw, result in zip(
        images.numpy(), draws.tolist(), crop_flip(images, draws), strict=True
    ):
        top, left = int(draw[0] * 9), int(draw[1] * 9)
        expected = np.pad(image, [(0, 0), (4, 4), (4, 4)])[:, top : top + 6, left : left + 7]
        mirrored = channels == 3 and draw[2] < 0.5
        np.testing.assert_array_equal(result, expected[..., ::-1] if mirrored else expected)


@pytest.mark.parametrize(("model", "own"), [("mlp", "none"), ("3c3d", "deepobs")])
def test_augmentation_changes_training_and_never_evaluation(start, model, own):
    def first_batches(**fields):
        batches = start(**noise(), model=model, **fields).batches
        training = next(batches.training(process.data_generator(0, 1)))
        return training[0].sum().item(), training[0].std().item(), next(batches.test(8))[0].tolist()

    found = {kind: first_batches(augment=kind) for kind in ("none", "crop-flip", "deepobs")}
    assert first_batches() == found[own]
    assert len({each[:2] for each in found.values()}) == 3
    assert all(each[2] == found[own][2] for each in found.values())


def test_label_smoothing_is_in_the_training_loss_only(start):
    run = start(label_smoothing=0.3, batch_size=128, epochs=1, hyperparameters={"lr": 0.0})
    run.learner.model[-1].bias.data = torch.arange(10.0)
    (epoch,) = run.epochs()
    for loss, part, smoothing in (
        (epoch.train_loss, run.batches.training(process.data_generator(0, 1)), 0.3),
        (epoch.val_loss, run.batches.validation(64), 0),
    ):
        images, labels = next(part)
        expected = functional.cross_entropy(
            run.learner.model(images), labels, label_smoothing=smoothing
        )
        assert loss == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(("steps", "epochs"), [(1, 12), (3, 4), (6, 2), (12, 1)])
def test_the_data_runs_on_across_epochs_of_any_length(start, steps, epochs):
    fields = {"augment": "crop-flip", "schedule": "cosine"}
    *_, by_passes = start(**fields, epochs=3).epochs()  # of four steps
    cut = list(start(**fields, steps_per_epoch=steps, epochs=epochs).epochs())
    assert [epoch.evidence.steps for epoch in cut] == [steps] * epochs
    assert results(cut)[-1][2:] == results([by_passes])[0][2:]


@pytest.mark.parametrize("implementation", ["fused", "torch-foreach"])
def test_biases_can_be_spared_from_decay(start, implementation):
    def shrunk(decay_biases):
        fields = {"optimizer": "sgd", "hyperparameters": {"lr": 1e-9, "weight_decay": 5e8}}
        run = start(**fields, decay_biases=decay_biases, implementation=implementation, epochs=1)
        before = [param.norm().item() for param in run.learner.model[0].parameters()]
        list(run.epochs())
        after = (param.norm().item() for param in run.learner.model[0].parameters())
        return [now / was for now, was in zip(after, before, strict=True)]

    assert shrunk(True) == pytest.approx([1 / 16, 1 / 16], rel=1e-4)
    assert shrunk(False) == pytest.approx([1 / 16, 1], rel=1e-4)


def test_clipping_is_the_same_for_ours_torchs_and_a_plug_in(start):
    class Plain(torch.optim.SGD):
        def __init__(self, params, lr=0.1):
            super().__init__(params, lr=lr)

    def losses(clip=0.05, **fields):
        settings = {"optimizer": "sgd", "hyperparameters": {"lr": 1.0, "max_grad_norm": clip}}
        return [epoch.val_loss for epoch in start(**settings | fields).epochs()]

    assert losses() != pytest.approx(losses(clip=None), rel=0.01)
    for fields in {"implementation": "torch-fused"}, plug_in(Plain):
        assert losses(**fields) == pytest.approx(losses(), rel=1e-4)
