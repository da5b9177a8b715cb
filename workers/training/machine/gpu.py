"""Checks that torch and Triton can use a GPU, and reads its state through NVML."""

import functools
import os
import platform
import time
import warnings
from typing import Any

import pynvml
import torch

import optim
from app.hosting.gpus import nvml
from workers.training.errors import first_line

OLDEST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version, from NVIDIA's release notes
BUILDS = "https://pytorch.org/get-started/locally/"
RECENT_SECONDS = 1.5  # NVML samples a GPU's use at least once a second
# NVML's bits, but for those that only say that the GPU is idle or has a fixed clock.
THROTTLE_REASONS = {
    0x04: "sw_power_cap",
    0x08: "hw_slowdown",
    0x20: "sw_thermal_slowdown",
    0x40: "hw_thermal_slowdown",
    0x80: "hw_power_brake_slowdown",
}


def gpu_problem(device: str) -> str | None:
    """Try one of torch's operators and a fused step. If one fails, say how to mend it."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            return _why_unavailable(str(warned[0].message) if warned else "it finds no device")
        try:
            weight = torch.ones(4, device=device, requires_grad=True)
            weight.square().sum().backward()  # type: ignore[no-untyped-call]
        except RuntimeError as error:
            return _why_no_kernel(device, error)
    try:
        import triton  # noqa: F401

        optim.SGD([weight], lr=0.25).step()
        if weight.tolist() != [0.5] * 4:
            raise ArithmeticError(f"a step gave {weight.tolist()}")
    except Exception as error:
        return (
            f"Triton cannot run the fused kernels ({first_line(error)}). It needs gcc, Python's "
            "headers (on Debian: apt install gcc python3-dev) and a GPU that it supports."
        )
    return None


def _why_unavailable(reason: str) -> str:
    build = f"torch {torch.__version__}"
    if torch.version.cuda is None:
        return f"{build} is built without CUDA. Install a CUDA build: see {BUILDS}"
    needed = int(torch.version.cuda.partition(".")[0])
    nvml("nvmlInit")
    supported = (nvml("nvmlSystemGetCudaDriverVersion") or 0) // 1000
    if 0 < supported < needed:
        floor = f" ({OLDEST_DRIVERS[needed]} or later)" if needed in OLDEST_DRIVERS else ""
        return (
            f"the NVIDIA driver supports CUDA {supported}, and {build} needs CUDA {needed}. "
            f"Install a newer driver{floor}, or a torch built for CUDA {supported}: see {BUILDS}"
        )
    return (
        f"{build} cannot start CUDA: {first_line(reason)}. "
        "Check nvidia-smi, CUDA_VISIBLE_DEVICES and, in a container, that it is given the GPU."
    )


def _why_no_kernel(device: str, error: RuntimeError) -> str:
    problem = f"torch cannot run on {device} ({first_line(error)})."
    if "no kernel image" not in str(error):
        return f"{problem} Check nvidia-smi for its state and its free memory."
    major, minor = torch.cuda.get_device_capability(device)
    return (
        f"{problem} The {torch.cuda.get_device_name(device)} is sm_{major}{minor}, and torch "
        f"{torch.__version__} is built for {', '.join(torch.cuda.get_arch_list())}. "
        f"Install a build for that card: see {BUILDS}"
    )


def clock_mhz(device: torch.device) -> int | None:
    """Return the GPU's clock. Like the other readings, it is None if NVML lacks it."""
    mhz: int | None = _read("nvmlDeviceGetClockInfo", device, pynvml.NVML_CLOCK_SM)
    return mhz


def throttle_reasons(device: torch.device) -> list[str] | None:
    for word in "Event", "Throttle":  # the newer name, and the older
        if (bits := _read(f"nvmlDeviceGetCurrentClocks{word}Reasons", device)) is not None:
            return [reason for bit, reason in THROTTLE_REASONS.items() if bits & bit]
    return None


def other_processes(device: torch.device) -> int | None:
    """Count the other processes that have just computed on the GPU.

    Where NVML cannot tell which have, idle ones count too.
    """
    processes = _read("nvmlDeviceGetComputeRunningProcesses", device)
    if not processes:
        return None
    ids = {process.pid for process in processes}
    if len(processes) == 1 or (busy := _busy_processes(device)) is None:
        return len(processes) - 1
    if os.getpid() in ids:
        return len(busy & ids - {os.getpid()})
    return max(0, len(busy & ids) - 1)  # a container has ids of its own, so take one for ours


def _busy_processes(device: torch.device) -> set[int] | None:
    since = int(1e6 * (time.time() - RECENT_SECONDS))
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(_handle(device), since)
    except pynvml.NVMLError as error:
        # pynvml raises even NVML's success, if there is no sample.
        return set() if error.value in (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_FOUND) else None
    return {sample.pid for sample in samples if sample.smUtil}


def forbid_spilling(device: torch.device) -> None:
    """Under WSL2, make torch raise when the GPU is full.

    Windows' driver would go on in main memory, and the job would slow down without a sign.
    """
    if "microsoft" in platform.release().lower():
        free, total = torch.cuda.mem_get_info(device)
        share = (free + torch.cuda.memory_reserved(device)) / total
        torch.cuda.set_per_process_memory_fraction(min(share, 0.99), device)  # 1 means no limit


def _read(name: str, device: torch.device, *arguments: object) -> Any:
    handle = _handle(device)
    return None if handle is None else nvml(name, handle, *arguments)


@functools.cache
def _handle(device: torch.device) -> Any:
    nvml("nvmlInit")
    # By UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES.
    uuid = torch.cuda.get_device_properties(device).uuid
    return nvml("nvmlDeviceGetHandleByUUID", f"GPU-{uuid}")
