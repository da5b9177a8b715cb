"""These tests need only torch, NumPy, Numba, timm and pytest, and use a GPU if there is one."""

import os
from types import SimpleNamespace

import pytest
import torch

from optim import backends, registry
from optim.backends.tensor import TensorBundle

# Triton chooses its interpreter at import, so test_triton.py starts a second pytest for it.
if os.environ.get("TRITON_INTERPRET"):
    BACKENDS = ["interpreter"]
else:
    BACKENDS = ["cpu", "tensor"] + ["cuda"] * torch.cuda.is_available()


@pytest.fixture(scope="session")
def interpreter():
    """Triton patches its language again for each helper that a kernel calls, at a third of the
    time. Once for each module in a launch does the same."""
    from triton.runtime import interpreter

    patch, patched = interpreter._patch_lang, set()

    def patch_once(function):
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        scope = patch(function)
        return SimpleNamespace(restore=lambda: (patched.clear(), scope.restore()))

    interpreter._patch_lang = patch_once


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    if request.param == "tensor":
        monkeypatch.setattr(backends, "choose", lambda param: TensorBundle)
    if request.param == "interpreter":
        from optim.backends.cuda import CudaBundle

        request.getfixturevalue("interpreter")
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
