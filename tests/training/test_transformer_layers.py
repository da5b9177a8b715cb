"""The transformers' linear layer and attention, against torch's in float64."""

from unittest import mock

import pytest
import torch
from torch.nn import functional

from optim.matrices import products
from workers.training.cpu import attention
from workers.training.cpu.products import linear
from workers.training.precision import twice_differentiable


@pytest.fixture
def kernel(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(products, "has_kernel", lambda *_: True)
    monkeypatch.setattr(products, "multiply", calls := mock.Mock(wraps=products.multiply))
    return calls


def derivatives(layer, tensors, dtype, is_second_order):
    inputs = [tensor.to(dtype, copy=True).requires_grad_() for tensor in tensors]
    output = layer(*inputs).mul_(0.1)
    grads = torch.autograd.grad(output.sin().sum(), inputs, create_graph=is_second_order)
    if is_second_order:
        grads = torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs)
    return [output.double(), *(grad.double() for grad in grads)]


@pytest.mark.parametrize("is_second_order", [False, True])
def test_it_has_torchs_derivatives(kernel, is_second_order):
    tensors = torch.randn(16, 50, 48).transpose(0, 1), torch.randn(65, 48), torch.randn(65)
    expected = derivatives(functional.linear, tensors, torch.float64, is_second_order)
    found = derivatives(linear, tensors, torch.float32, is_second_order)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < 3e-6 * theirs.norm()
    assert kernel.call_count == 3


def test_autocast_and_transforms_get_torchs_own(kernel):
    x, weight = torch.randn(2, 800, 48), torch.randn(65, 48)
    with torch.autocast("cpu"):
        assert linear(x, weight).dtype == torch.bfloat16
    gradient = torch.func.grad(lambda w: linear(x, w).sum())(weight)
    torch.testing.assert_close(gradient[0], x.sum((0, 1)), rtol=0, atol=1e-3)
    assert not kernel.called


def attended(packed, heads, causal, d_output):
    packed = packed.clone().requires_grad_()
    output = attention.attend(packed, heads, causal)
    return output.detach(), *torch.autograd.grad(output, packed, d_output.to(output.dtype))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("length", "heads", "size"), [(16, 3, 16), (48, 2, 32), (49, 2, 12)])
@pytest.mark.parametrize(("scale", "tolerance"), [(1, 1e-6), (10, 1e-4)])
@pytest.mark.usefixtures("kernel")
def test_attention_is_torchs_on_any_number_of_threads(
    length, heads, size, causal, scale, tolerance
):
    packed = scale * torch.randn(length, 5, 3 * heads * size).transpose(0, 1)
    d_output = torch.randn(length, 5, heads * size).transpose(0, 1)
    found = attended(packed, heads, causal, d_output)
    for ours, theirs in zip(found, attended(packed.double(), heads, causal, d_output), strict=True):
        assert (ours - theirs).norm() < tolerance * theirs.norm()
    if length % 16 == 0:
        torch.set_num_threads(2)
        assert all(map(torch.equal, found, attended(packed, heads, causal, d_output)))


@pytest.mark.usefixtures("kernel")
def test_attention_keeps_a_nan_and_survives_huge_scores():
    packed = 1e15 * torch.randn(2, 16, 48)
    packed[1, 3, 16] = torch.nan  # a key
    output = attention.attend(packed, 1, causal=True)
    assert output[0].isfinite().all() and output[1, :3].isfinite().all()
    assert output[1, 3:].isnan().all()


@pytest.mark.usefixtures("kernel")
def test_attention_has_second_derivatives_when_they_are_wanted():
    packed = torch.randn(2, 16, 48, requires_grad=True)
    with twice_differentiable():
        output = attention.attend(packed, 1, causal=True)
    (gradient,) = torch.autograd.grad(output.square().sum(), packed, create_graph=True)
    assert torch.autograd.grad(gradient.square().sum(), packed)[0].any()
