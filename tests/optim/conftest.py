"""These tests need only torch, NumPy, Numba, timm and pytest, and use a GPU if there is one."""

import os

import pytest
import torch

from optim import backends, registry
from optim.backends.tensor import TensorBundle

# Triton chooses its interpreter at import, so test_triton.py starts a second pytest for it.
if os.environ.get("TRITON_INTERPRET"):
    BACKENDS = ["interpreter"]
else:
    BACKENDS = ["cpu", "tensor"] + ["cuda"] * torch.cuda.is_available()


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    if request.param == "tensor":
        monkeypatch.setattr(backends, "choose", lambda param: TensorBundle)
    if request.param == "interpreter":
        from optim.backends.cuda import CudaBundle

        monkeypatch.setattr(backends, "choose", lambda param: CudaBundle)
    return request.param


@pytest.fixture
def device(backend):
    return "cuda" if backend == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def fresh_process_state():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
    registry.forget_plugins()
