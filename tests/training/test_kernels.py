"""Each fast path against autograd in float64, which takes none of them."""

import copy

import pytest
import torch
from torch.nn import functional

from workers.training.cpu import products, winograd
from workers.training.cpu.dense import DensePasses
from workers.training.data.images import gather
from workers.training.models import layers
from workers.training.models.layers import Conv, ConvPool, Perceptron


@pytest.fixture(autouse=True, params=[1, 2])
def _threads(request, _reset):
    torch.manual_seed(0)
    torch.set_num_threads(request.param)
    yield
    assert torch.get_num_threads() == request.param


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= 3e-6 * expected.norm()


def assert_same_gradients(model, reference):
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert ours.grad.stride() == ours.stride()
        assert_near(ours.grad, theirs.grad)


def has_clear_winner(layer, x):
    """False where rounding could change a window's maximum, and so where its gradient goes."""
    y = functional.conv2d(x, layer.weight, layer.bias, padding=layer.pad)
    same = layer.window == 3
    margins = [side % 2 * same for side in y.shape[2:]]
    tilt = 1e-5 * torch.arange(y[0, 0].numel()).view_as(y[0, 0]) + 1e-5
    (high, first), (low, second) = (
        functional.max_pool2d(tilted, layer.window, 2, margins, ceil_mode=same, return_indices=True)
        for tilted in (y + tilt, y - tilt)
    )
    return (first == second) & ((high > 0) == (low > 0))


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (6, 6), (9, 14), (13, 8)], ids=str)
@pytest.mark.parametrize(
    ("layer", "arguments"),
    [
        (Conv, (16, 32, 3, 1)),
        (ConvPool, (32, 16, 5, 2, 2)),
        (ConvPool, (16, 48, 3, 0, 3)),
        (ConvPool, (48, 16, 3, 1, 3)),
        (ConvPool, (1, 32, 5, 2, 2)),
        (ConvPool, (2, 16, 5, 2, 2)),
        (ConvPool, (3, 64, 5, 0, 3)),
    ],
)
def test_convolutions_match_autograd(layer, arguments, size, monkeypatch):
    monkeypatch.setattr(winograd, "TILES_AT_ONCE", 12)  # several chunks, the last one short
    monkeypatch.setattr(layers, "FEWEST_TILED_PIXELS", 0)
    layer = layer(*arguments)
    reference = copy.deepcopy(layer).double()
    margin = layer.kernel_size[0] - 1 - 2 * layer.padding[0] + (getattr(layer, "window", 0) == 2)
    shape = 19, layer.in_channels, size[0] + margin, size[1] + margin
    x = torch.randn(shape, requires_grad=layer.in_channels > 3)
    x64 = x.detach().double().requires_grad_()
    output, expected = layer(x), reference(x64)
    assert "Permute" in output.grad_fn.name(), "the fast path was not taken"
    upstream = torch.randn_like(output)
    if isinstance(layer, ConvPool):
        clear = has_clear_winner(reference, x64)
        assert clear.float().mean() > 0.98
        upstream *= clear
    output.backward(upstream)
    expected.backward(upstream.double())
    assert_near(output, expected)
    assert_same_gradients(layer, reference)
    if x.requires_grad:
        assert_near(x.grad, x64.grad)


@pytest.mark.parametrize("channels", [3, 16])
def test_pooling_passes_nan_on(channels):
    layer = ConvPool(channels, 16, 5, 2, window=2)
    layer.weight.detach()[3, 0, 2, 2] = torch.nan
    output = layer(torch.randn(2, channels, 8, 8))
    assert output[:, 3].isnan().all()
    assert output[:, :3].isfinite().all()


@pytest.mark.parametrize(
    ("widths", "batch", "foreground", "sparse"),
    [
        ((784, 256, 128, 10), 128, 0.2, True),
        ((80, 64, 7), 33, 0.1, True),
        ((80, 64, 7), 33, 0.0, True),
        ((272, 64, 7), 300, 0.3, True),
        ((784, 256, 128, 10), 128, 0.9, False),
        ((75, 64, 7), 40, 0.1, False),
        ((784, 10), 1, 0.2, False),
    ],
)
def test_dense_passes_match_autograd(widths, batch, foreground, sparse):
    model = Perceptron(*widths)
    reference = copy.deepcopy(model).double()
    x = torch.randn(batch, widths[0]).where(torch.rand(batch, widths[0]) < foreground, -0.42)
    x[0] = x[:, 5] = -0.42  # a blank image, and a pixel that is never lit
    labels = torch.randint(widths[-1], [batch])
    passes = DensePasses(model)
    for _ in range(2):  # the second gradient replaces the first
        loss = passes.forward(x, labels)
        passes.backward(None)
    expected = functional.cross_entropy(reference(x.double()), labels)
    expected.backward()
    assert (passes.sparse is not None) == sparse
    assert loss == pytest.approx(expected.item(), rel=1e-6)
    assert_same_gradients(model, reference)


def test_dense_passes_follow_weights_that_are_given_other_memory():
    model, x = Perceptron(8, 8, 3), torch.randn(4, 8)
    passes = DensePasses(model)
    passes.outputs(x)
    for param in model.parameters():
        param.data = torch.randn_like(param)
    torch.testing.assert_close(passes.outputs(x), model(x))
    model[0].weight.data = model[0].weight.data.t()
    torch.testing.assert_close(passes.outputs(x), model(x))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_gather_matches_indexing(dtype):
    images, rows = torch.randint(256, (9, 3, 5, 7)).to(dtype), torch.tensor([8, 0, 3, 3])
    shift, scale = torch.rand(2, 3, 1, 1)
    assert torch.equal(gather(images, rows, shift, scale), (images[rows] - shift) * scale)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(128, 256, 128), (128, 784, 256), (32, 128, 64), (10, 128, 128)]
)
@pytest.mark.parametrize("turned", ["neither", "left", "right"])
def test_a_dense_product_has_the_bits_of_torchs(rows, depth, columns, turned):
    left = torch.randn(depth, rows).t() if turned == "left" else torch.randn(rows, depth)
    right = torch.randn(columns, depth).t() if turned == "right" else torch.randn(depth, columns)
    assert torch.equal(products.product(left, right), torch.mm(left, right))
