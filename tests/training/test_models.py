import colorsys
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

from app.catalog import Catalog, ProblemError, check_fit, models, register_model
from app.catalog.info import STANDARD_DATASETS, dataset_info
from app.catalog.options import count_weights, sizes_of
from tests.training.support import DEVICES, noise
from workers.training.data.augment import deepobs, standardise_each
from workers.training.models import ARCHITECTURES
from workers.training.models.layers import ConvPool, Perceptron

CATALOG = Catalog.of_this_process(Path())


def build(model, dataset):
    torch.manual_seed(0)
    return ARCHITECTURES[model].build(STANDARD_DATASETS[dataset])


@pytest.mark.parametrize("model", [m.name for m in models().values() if m.task == "classification"])
@pytest.mark.parametrize("dataset", ["mnist", "cifar100"])
def test_every_classifier_fits_the_standard_sets(model, dataset):
    data = STANDARD_DATASETS[dataset]
    check_fit(CATALOG, model, data, "fp32", 128, 1000)
    images = torch.randn(2, data.channels, data.height, data.width)
    assert build(model, dataset)(images).shape == (2, data.classes)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ("2c2d", (1, 4, 7)),
        ("2c2d", (4, 5, 4)),
        ("3c3d", (1, 9, 10)),
        ("resnet18", (3, 1, 9)),
        ("vit", (2, 1, 19)),
        ("autoencoder", (1, 1, 1)),
    ],
)
def test_the_smallest_images_that_are_accepted_train(start, device, model, shape):
    (epoch,) = start(device, **noise(shape), model=model, epochs=1).epochs()
    assert epoch.val_loss > 0


@pytest.mark.parametrize(
    ("model", "side", "batch_size"), [("2c2d", 3, 8), ("3c3d", 8, 8), ("resnet18", 8, 1)]
)
def test_what_cannot_train_is_refused(model, side, batch_size):
    with pytest.raises(ProblemError, match=model):
        check_fit(
            CATALOG, model, dataset_info("dots", (1, side, side), 2, 9, 9), "fp32", batch_size, 9
        )


@pytest.mark.parametrize(
    ("model", "dataset", "count"),
    [
        ("logreg", "mnist", 7_850),
        ("mlp", "mnist", 235_146),
        ("2c2d", "fashion-mnist", 3_274_634),
        ("3c3d", "cifar10", 895_210),
        ("resnet18", "cifar10", 11_173_962),
    ],
)
def test_parameter_counts(model, dataset, count):
    assert sum(p.numel() for p in build(model, dataset).parameters()) == count


def test_resnet18_is_torchvisions_with_another_stem():
    ours, theirs = build("resnet18", "cifar10"), torchvision.models.resnet18(num_classes=10)
    theirs.conv1, theirs.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    images = torch.randn(4, 3, 32, 32)
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=1e-4)


def test_2c2d_starts_as_in_deepobs():
    for parameter in build("2c2d", "fashion-mnist").parameters():
        if parameter.ndim == 1:
            assert (parameter == 0.05).all()
        else:
            assert 0.095 < parameter.abs().max() <= 0.1 + 1e-7
            sampling_error = 3 / math.sqrt(parameter.numel())
            assert parameter.std().item() == pytest.approx(0.05 * 0.8796, rel=sampling_error)


def test_3c3d_starts_as_in_deepobs():
    for parameter in build("3c3d", "cifar10").parameters():
        if parameter.ndim == 1:
            assert not parameter.any()
        else:
            deviation = math.sqrt(2 / sum(nn.init._calculate_fan_in_and_fan_out(parameter)))
            assert parameter.std().item() == pytest.approx(deviation, rel=0.03)
            is_uniform = parameter.abs().max() <= math.sqrt(3) * deviation
            assert is_uniform == (parameter.ndim == 2)


@pytest.mark.parametrize("size", [(1, 2), (5, 6), (12, 7)])
def test_pooling_is_padded_as_tensorflows_same(size):
    layer, x = ConvPool(16, 16, 3, 1, window=3), torch.randn(2, 16, *size)
    totals = [(math.ceil(side / 2) - 1) * 2 + 3 - side for side in reversed(size)]
    padding = [part for total in totals for part in (total // 2, total - total // 2)]
    convolved = functional.conv2d(x, layer.weight, layer.bias, padding=1).relu()
    expected = functional.max_pool2d(functional.pad(convolved, padding, value=-math.inf), 3, 2)
    torch.testing.assert_close(layer(x), expected)


def test_inputs_are_scaled_for_the_model(start):
    def inputs(model):
        return next(start(model=model).batches.test(1000))[0]

    assert (inputs("2c2d").min(), inputs("2c2d").max()) == (0, 1)
    assert abs(inputs("mlp").mean()) < 0.05
    assert inputs("mlp").std().item() == pytest.approx(1, abs=0.05)
    torch.testing.assert_close(inputs("3c3d").std((1, 2, 3), correction=0), torch.ones(1000))


def test_augmentation_follows_the_recipe_pixel_by_pixel():
    torch.manual_seed(0)
    images, draws = torch.randint(256, (12, 3, 6, 7), dtype=torch.uint8), torch.rand(12, 6)
    actual = standardise_each(deepobs(images, draws))
    for image, draw, result in zip(images.numpy(), draws.tolist(), actual, strict=True):
        top, left = int(draw[0] * 5), int(draw[1] * 5)
        x = np.pad(image.transpose(1, 2, 0), [(2, 2), (2, 2), (0, 0)])[top:, left:][:6, :7]
        x = (x[:, ::-1] if draw[2] < 0.5 else x) + (2 * draw[3] - 1) * 63 / 255
        for pixel in x.reshape(-1, 3):
            hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
            pixel[:] = colorsys.hsv_to_rgb(hue, min(1, saturation * (0.5 + draw[4])), value)
        x = (x - x.mean((0, 1))) * (0.2 + 1.6 * draw[5]) + x.mean((0, 1))
        np.testing.assert_allclose(result.permute(1, 2, 0), (x - x.mean()) / x.std(), atol=1e-4)


def test_a_blank_image_standardises_to_zero():
    assert not standardise_each(torch.full((1, 3, 8, 8), 7)).any()


@pytest.mark.parametrize("model", [name for name in ARCHITECTURES if name != "logreg"])
def test_options_size_a_model_as_the_catalog_estimates(model):
    info = models()[model]
    data = STANDARD_DATASETS["shakespeare" if info.context else "cifar10"]
    options = {name: size for name, size in (("width", 600), ("depth", 3)) if name in info.options}
    with torch.device("meta"):
        built = ARCHITECTURES[model].build(data, **options)
    weights = sum(each.numel() for each in built.parameters())
    assert count_weights(model, sizes_of(model, options), data) == pytest.approx(weights, rel=0.1)


def test_a_job_gives_its_options_to_the_model(start):
    widths = [start(model_options={"width": n}).learner.model[0].out_features for n in (5, 7)]
    register_model("mine", lambda data, units=4: Perceptron(data.inputs, units, data.classes))
    widths.append(start(model="mine", model_options={"units": 9}).learner.model[0].out_features)
    assert widths == [5, 7, 9]
