"""What is made of GPUs, drivers and libraries that misbehave."""

import os
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import pynvml
import pytest
import torch

from app.findings import disturbed
from app.hosting import gpus
from workers.child.turns import describe_failure
from workers.training import process
from workers.training.errors import ReplayError, blamed_on_replay
from workers.training.machine import gpu

GPU = torch.device("cuda:0")


def failure_of(error):
    try:
        with blamed_on_replay():
            raise error
    except Exception as raised:
        return raised if isinstance(raised, ReplayError) else describe_failure(raised, 1)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("GET was unable to find an engine to execute this computation"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
    ids=str,
)
def test_every_librarys_lack_of_memory_is_retried_and_blames_no_trial_or_graph(error):
    failure = failure_of(error)
    assert failure.error.startswith("Out of memory")
    assert (failure.worth_retrying, failure.job_id) == (True, None)


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    error = RuntimeError("CUDA error: CUBLAS_STATUS_INVALID_VALUE\nmore")
    assert str(failure_of(error)) == f"capture raised RuntimeError: {str(error).splitlines()[0]}"
    failure = describe_failure(error, 1)
    assert (failure.worth_retrying, failure.job_id) == (False, 1)


def test_an_error_inside_torch_names_the_line_that_called_it():
    with pytest.raises(RuntimeError) as raised:
        torch.nn.Linear(2, 3)(torch.ones(5))
    place = f"({raised.traceback[0].path.name}, line {raised.tb.tb_lineno})"
    assert describe_failure(raised.value).error.endswith(place)


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def listed(*ids):
    return lambda handle: [SimpleNamespace(pid=pid) for pid in ids]


@pytest.fixture
def library(monkeypatch):
    """An NVML that has only the functions that a test gives it."""
    functions = SimpleNamespace(NVMLError=pynvml.NVMLError)
    monkeypatch.setattr(gpus, "pynvml", functions)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", unsupported)
    monkeypatch.setattr(gpu, "_handle", lambda device: "handle")
    return functions


def readings():
    every = gpu.clock_mhz, gpu.throttle_reasons, gpu.other_processes
    return [read(GPU) for read in every]


@pytest.mark.parametrize("word", ["Throttle", "Event"])
def test_a_reading_that_nvml_lacks_leaves_the_others(library, word):
    assert readings() == [None, None, None]
    library.nvmlDeviceGetClockInfo = unsupported
    setattr(library, f"nvmlDeviceGetCurrentClocks{word}Reasons", lambda handle: 0x05)
    library.nvmlDeviceGetComputeRunningProcesses = listed(1, 2)
    assert readings() == [None, ["sw_power_cap"], 1]
    library.nvmlDeviceGetComputeRunningProcesses = lambda handle: []  # as in some containers
    assert readings()[2] is None


@pytest.mark.parametrize("in_container", [False, True])
@pytest.mark.parametrize(
    ("samples", "count"),
    [
        ([], 0),
        ([("ours", 90, 0), ("notebook", 0, 0)], 0),
        ([("ours", 90, 0), ("notebook", 90, 60)], 0),
        ([("ours", 90, 0), ("desktop", 5, 0)], 0),
        ([("ours", 50, 0), ("notebook", 50, 0), ("notebook", 50, 0.5)], 1),
    ],
)
def test_only_a_neighbour_that_computes_counts(library, monkeypatch, in_container, samples, count):
    ids = {"ours": -1 if in_container else os.getpid(), "notebook": -2, "desktop": -3}

    def utilization(handle, since):
        recent = [(who, use) for who, use, age in samples if 1e6 * (time.time() - age) > since]
        if not recent:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return [SimpleNamespace(pid=ids[who], smUtil=use) for who, use in recent]

    library.nvmlDeviceGetComputeRunningProcesses = listed(ids["ours"], ids["notebook"])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", utilization)
    assert gpu.other_processes(GPU) == count


@pytest.mark.parametrize(
    ("release", "limits"), [("6.6.87.2-microsoft-standard-WSL2", [0.75]), ("6.8.0-generic", [])]
)
def test_under_wsl2_torch_may_use_only_the_gpus_own_memory(monkeypatch, release, limits):
    found = []
    monkeypatch.setattr(gpu.platform, "release", lambda: release)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (4, 8))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 2)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda x, _: found.append(x))
    process.reset_flags(GPU, 1, tf32=False)
    assert found == limits


@pytest.mark.parametrize(
    ("build", "driver", "advice"),
    [
        (None, 13_000, "built without CUDA. Install a CUDA build"),
        ("13.0", 12_040, "supports CUDA 12, and torch .* needs CUDA 13. .*580 or later"),
        ("13.0", 13_000, "cannot start CUDA.*nvidia-smi"),
    ],
)
def test_a_torch_that_sees_no_gpu_says_why(library, monkeypatch, build, driver, advice):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    library.nvmlSystemGetCudaDriverVersion = lambda: driver
    assert re.search(advice, gpu.gpu_problem("cuda:0"))


def test_a_card_that_is_too_old_is_named(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    for name, answer in {
        "is_available": True,
        "get_device_capability": (6, 1),
        "get_device_name": "GTX 1080",
        "get_arch_list": ["sm_75", "sm_80"],
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert re.search("GTX 1080 is sm_61.*sm_75, sm_80", gpu.gpu_problem("cuda:0"))


def test_a_missing_triton_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert gpu.gpu_problem("cpu") is None
    monkeypatch.setitem(sys.modules, "triton", None)
    assert re.search("Triton cannot run.*gcc", gpu.gpu_problem("cpu"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_busy_process_on_a_real_gpu_shows(start):
    script = "import torch; x = torch.eye(4096).cuda(); print(flush=True)\nwhile True: x @ x"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as neighbour:
        neighbour.stdout.readline()
        time.sleep(gpu.RECENT_SECONDS)
        epochs = list(start("cuda:0", epochs=500).epochs())
        neighbour.kill()
    assert epochs[-1].evidence.gpu_other_processes >= 1 and disturbed(epochs)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_job_that_needs_over_half_of_a_gpus_memory_still_replays(start, monkeypatch):
    fields = {"model": "resnet18", "batch_size": 1024, "train_size": 4096, "epochs": 1}
    eager = start("cuda:0", **fields, lane_number=None)
    (epoch,) = eager.epochs()
    del eager
    torch.cuda.empty_cache()
    total, allowed = torch.cuda.mem_get_info()[1], int(1.9 * epoch.evidence.peak_memory_bytes)
    monkeypatch.setattr(
        torch.cuda, "mem_get_info", lambda _: (allowed - torch.cuda.memory_reserved(), allowed)
    )
    torch.cuda.set_per_process_memory_fraction(allowed / total)
    try:
        assert [each.train_loss for each in start("cuda:0", **fields).epochs()] == [
            epoch.train_loss
        ]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
