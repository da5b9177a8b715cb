"""This machine's GPUs, and which of them workers can use. torch stays out of this process."""

import logging
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import pynvml

from app.children import Child, Exited, Message
from app.digest import digest

log = logging.getLogger("optbench")
PROBE_SECONDS = 180


class Probed(Message):
    problems: dict[str, str | None]  # by device


def nvml(name: str, *arguments: object) -> Any:
    """Call NVIDIA's management library. Returns None if it lacks the function, or refuses."""
    function = getattr(pynvml, name, None)
    try:
        return function(*arguments) if function else None
    except pynvml.NVMLError:
        return None


def visible() -> list[str]:
    """List the devices that CUDA will show."""
    nvml("nvmlInit")
    count = nvml("nvmlDeviceGetCount") or 0
    if count and (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA stops at the first entry that names no device.
        names = [name.strip() for name in listed.split(",")]
        valid = [n.startswith(("GPU-", "MIG-")) or (n.isdigit() and int(n) < count) for n in names]
        count = [*valid, False].index(False)
    return [f"cuda:{index}" for index in range(count)]


def usable(cache: Path) -> list[str]:
    """List the visible devices that pass a trial, and log why any other is left out."""
    if not (devices := visible()):
        return []
    # The trial imports torch, which takes seconds, so a pass is remembered for this set-up.
    passed = cache / f"gpus-passed-{_set_up(devices)}"
    if passed.exists():
        return devices
    problems = probe(devices)
    working = [device for device in devices if not problems[device]]
    for problem in dict.fromkeys(filter(None, problems.values())):
        which = ", ".join(device for device in devices if problems[device] == problem)
        instead = "" if working else ", so training runs on the CPU"
        log.warning("%s cannot be used%s: %s", which, instead, problem)
    if working == devices:
        with suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
            passed.touch()
    return working


def probe(devices: list[str]) -> dict[str, str | None]:
    """Try each device in a child process, and say what is wrong with it, if anything."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = Child.start("workers.child", "probe", *devices, output=output)
        try:
            answer = child.receive(PROBE_SECONDS)
        finally:
            child.kill()
        output.seek(0)
        last_line = output.read().strip().rpartition("\n")[2]
    if isinstance(answer, Probed):
        return answer.problems
    if isinstance(answer, Exited):
        problem = f"starting CUDA failed ({last_line or f'its process {answer.how}'})"
    else:
        problem = f"CUDA did not start in {PROBE_SECONDS} s"
    return dict.fromkeys(devices, f"{problem}. Check nvidia-smi.")


def _set_up(devices: list[str]) -> str:
    """Hash all that could change the result of a trial."""
    libraries = [
        each.version for name in ("torch", "triton") for each in metadata.distributions(name=name)
    ]
    compilers = [os.environ.get("CC"), shutil.which("gcc"), shutil.which("clang")]
    indices = range(nvml("nvmlDeviceGetCount") or 0)
    handles = (nvml("nvmlDeviceGetHandleByIndex", index) for index in indices)
    cards = [str(nvml("nvmlDeviceGetUUID", handle)) for handle in handles]
    driver = str(nvml("nvmlSystemGetDriverVersion"))
    shown = devices, os.environ.get("CUDA_VISIBLE_DEVICES")
    return digest(sys.executable, libraries, compilers, cards, driver, shown)
