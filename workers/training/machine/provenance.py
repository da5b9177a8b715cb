"""Describes the hardware and the software that a job runs on."""

import contextlib
import hashlib
import platform
from importlib import metadata
from pathlib import Path

import numba
import numpy as np
import torch

import optim
from app.catalog import models, tasks
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Hardware
from optim.registry import recipes
from workers.training.machine.processor import processor_name


def _source_hash() -> str:
    digest = hashlib.sha256()
    for package in (Path(optim.__file__).parent, Path(__file__).parents[1]):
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


# Read on import, so that they describe the code that is running and not a later edit or upgrade.
VERSIONS = _versions()
PROCESSOR = processor_name()


def hardware(device: torch.device, threads: int) -> Hardware:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else PROCESSOR
    return Hardware(device=device.type, name=name, threads=threads)


def revisions(spec: JobSpec) -> dict[str, str]:
    """Return the revisions of the job's built-in parts, except those still at their first."""
    model = models()[spec.model]
    found = {
        "model": model.revision,
        "task": tasks()[model.task].revision,
        "optimizer": recipes()[spec.optimizer].revision,
    }
    return {name: f"revision {number}" for name, number in found.items() if number > 1}


def versions(device: torch.device) -> dict[str, str]:
    if device.type != "cuda":
        return dict(VERSIONS)
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return VERSIONS | {"cuda": str(torch.version.cuda), "cudnn": str(cudnn)}
