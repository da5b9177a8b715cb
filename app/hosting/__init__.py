"""Runs the API and its local workers on this machine."""

import sys

from app.errors import SetupError

if sys.platform == "win32":
    raise SetupError(
        "the service does not run on Windows. Start it under WSL or on another machine, "
        "and set OPTBENCH_URL to its address."
    )
