"""Final weights recorded from MXNet 1.9.1 and Keras 3.16.0."""

import json
from pathlib import Path

import pytest
import torch

import optim

FILES = [json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("golden/*"))]
CASES = [pytest.param(file, case, id=case["name"]) for file in FILES for case in file["cases"]]


@pytest.mark.parametrize(("file", "case"), CASES)
def test_recorded_weights(file, case, device):
    def tensors(lists):
        dtype = getattr(torch, case["dtype"])
        pairs = zip(lists, file["shapes"], strict=True)
        return [torch.tensor(x, dtype=dtype, device=device).view(shape) for x, shape in pairs]

    params = [tensor.clone().requires_grad_() for tensor in tensors(file["init"])]
    groups = [{"params": [p], **group} for p, group in zip(params, case["groups"], strict=True)]
    optimizer = getattr(optim, case["optimizer"])(groups, **case["kwargs"])
    for factor, grads in zip(file["lr_factors"], file["grads"], strict=True):
        for group, first, grad in zip(groups, case["groups"], tensors(grads), strict=True):
            group["lr"] = first["lr"] * factor
            group["params"][0].grad = grad
        optimizer.step()

    is_half = case["dtype"] == "float16"
    atol = 1e-4 if is_half and case["optimizer"] == "LAMB" else 1e-5  # MXNet's norm has 16 bits
    for param, expected in zip(params, case["expected"], strict=True):
        weight = optimizer.state[param]["master"] if is_half else param.detach()
        torch.testing.assert_close(
            weight.cpu().flatten(), torch.tensor(expected), atol=atol, rtol=1e-4
        )
