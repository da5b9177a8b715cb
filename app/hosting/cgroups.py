"""Finds this process's control groups, in either version."""

from contextlib import suppress
from pathlib import Path

PROC = Path("/proc")
ROOT = Path("/sys/fs/cgroup")


def own_folders() -> list[Path]:
    """Those of its groups and their ancestors, any of which may set a limit."""
    folders = []
    with suppress(OSError):
        for line in (PROC / "self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            folders += [ROOT / controllers / each for each in (group, *group.parents)]
    return folders
