"""This machine's GPUs, and which of them workers can use. torch stays out of this process."""

import json
import logging
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from app.children import worker_command
from app.digest import digest
from app.hosting import nvml

log = logging.getLogger("optbench")
PROBE_SECONDS = 180


def visible() -> list[str]:
    """The devices that CUDA will show."""
    nvml.call("nvmlInit")
    count = nvml.call("nvmlDeviceGetCount") or 0
    if count and (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA stops at the first entry that names no device.
        names = [name.strip() for name in listed.split(",")]
        valid = [n.startswith(("GPU-", "MIG-")) or (n.isdigit() and int(n) < count) for n in names]
        count = [*valid, False].index(False)
    return [f"cuda:{index}" for index in range(count)]


def usable(cache: Path) -> list[str]:
    """The visible devices that pass a trial. Logs once why any other is left out."""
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
    """What is wrong with each device, if anything."""
    command = worker_command(*devices, module="workers.probe")
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return dict.fromkeys(devices, f"CUDA did not start in {PROBE_SECONDS} s. Check nvidia-smi.")
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        return dict.fromkeys(devices, f"starting CUDA failed ({last_words}). Check nvidia-smi.")
    problems: dict[str, str | None] = json.loads(done.stdout.splitlines()[-1])
    return problems


def _set_up(devices: list[str]) -> str:
    libraries = [
        each.version for name in ("torch", "triton") for each in metadata.distributions(name=name)
    ]
    compilers = [os.environ.get("CC"), shutil.which("gcc"), shutil.which("clang")]
    indices = range(nvml.call("nvmlDeviceGetCount") or 0)
    handles = (nvml.call("nvmlDeviceGetHandleByIndex", index) for index in indices)
    cards = [str(nvml.call("nvmlDeviceGetUUID", handle)) for handle in handles]
    driver = str(nvml.call("nvmlSystemGetDriverVersion"))
    shown = devices, os.environ.get("CUDA_VISIBLE_DEVICES")
    return digest(sys.executable, libraries, compilers, cards, driver, shown)
