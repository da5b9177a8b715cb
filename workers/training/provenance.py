"""The hardware and the software that a job runs on."""

import contextlib
import hashlib
import platform
import re
from importlib import metadata
from pathlib import Path

import numba
import numpy as np
import torch

import optim
from app.problems import models, tasks
from app.spec import JobSpec
from app.spec.epoch import Hardware
from optim.registry import recipes


def _source_hash() -> str:
    digest = hashlib.sha256()
    for package in (Path(optim.__file__).parent, Path(__file__).parent):
        for path in sorted(package.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _versions() -> dict[str, str]:
    found = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numba": numba.__version__,
        "numpy": np.__version__,
        "code": _source_hash(),
    }
    with contextlib.suppress(metadata.PackageNotFoundError):  # run from a bare checkout
        found["optbench"] = metadata.version("optbench")
    return found


def _processor() -> str:
    with contextlib.suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1].strip()
    return platform.processor() or platform.machine()


# Read on import, so that they describe the code that is running and not a later edit or upgrade.
VERSIONS = _versions()
PROCESSOR = _processor()


def hardware(device: torch.device, threads: int) -> Hardware:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else PROCESSOR
    return Hardware(device=device.type, name=name, threads=threads)


def revisions(spec: JobSpec) -> dict[str, str]:
    """Of the job's built-in parts whose results have changed since their first."""
    model = models()[spec.model]
    parts = {"model": model, "task": tasks()[model.task], "optimizer": recipes()[spec.optimizer]}
    found = {name: getattr(part, "revision", 1) for name, part in parts.items()}
    return {name: f"revision {number}" for name, number in found.items() if number > 1}


def versions(device: torch.device) -> dict[str, str]:
    if device.type != "cuda":
        return dict(VERSIONS)
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return VERSIONS | {"cuda": str(torch.version.cuda), "cudnn": str(cudnn)}
