"""What NVML says of the GPU that a job runs on. A reading that it lacks is None."""

import functools
from typing import Any

import pynvml
import torch

from app.hosting import nvml

# NVML's bits, but for those that only say that the GPU is idle or has a fixed clock.
THROTTLE_REASONS = {
    0x04: "sw_power_cap",
    0x08: "hw_slowdown",
    0x20: "sw_thermal_slowdown",
    0x40: "hw_thermal_slowdown",
    0x80: "hw_power_brake_slowdown",
}


def clock_mhz(device: torch.device) -> int | None:
    mhz: int | None = _read("nvmlDeviceGetClockInfo", device, pynvml.NVML_CLOCK_SM)
    return mhz


def throttle_reasons(device: torch.device) -> list[str] | None:
    for word in "Event", "Throttle":  # the newer name, and the older
        if (bits := _read(f"nvmlDeviceGetCurrentClocks{word}Reasons", device)) is not None:
            return [reason for bit, reason in THROTTLE_REASONS.items() if bits & bit]
    return None


def other_processes(device: torch.device) -> int | None:
    """Counted and not matched by id, which NVML gives as the host sees it, not the container."""
    processes = _read("nvmlDeviceGetComputeRunningProcesses", device)
    return len(processes) - 1 if processes else None


def _read(name: str, device: torch.device, *arguments: object) -> Any:
    handle = _handle(device)
    return None if handle is None else nvml.call(name, handle, *arguments)


@functools.cache
def _handle(device: torch.device) -> Any:
    nvml.call("nvmlInit")
    # By UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES.
    uuid = torch.cuda.get_device_properties(device).uuid
    return nvml.call("nvmlDeviceGetHandleByUUID", f"GPU-{uuid}")
