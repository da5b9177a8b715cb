"""How optbench starts its own programs. It imports nothing heavy, so they start at once."""

import os
import sys

SECRETS = ("OPTBENCH_TOKEN", "OPTBENCH_DATABASE_URL", "PGPASSWORD")


def child_environment(threads: int) -> dict[str, str]:
    limits = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
    return {name: value for name, value in os.environ.items() if name not in SECRETS} | limits


def worker_command(*arguments: str, module: str = "workers") -> list[str]:
    # -P keeps a user's own `app` or `optim`, in the working directory, from hiding ours.
    return [sys.executable, "-P", "-m", module, *arguments]
