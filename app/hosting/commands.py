"""How `app`, which may not import `workers`, starts its programs."""

import sys


def worker_command(*arguments: str, module: str = "workers") -> list[str]:
    # -P keeps a user's own `app` or `optim`, in the working directory, from hiding ours.
    return [sys.executable, "-P", "-m", module, *arguments]
