"""What a supervisor and its training child say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Specs, environments and epochs travel as plain dicts, so that this module imports at once.


@dataclass
class Train:
    spec: dict[str, Any]
    stop_after: int | None
    checkpoint: bytes | None
    checkpoint_fingerprints: dict[str, str] | None
    checkpoint_seconds: float
    data_dir: Path
    cache_dir: Path


class Check:
    """Asks an idle child for `Ready`."""


class Stop:
    """Ends the job at its next step."""


class Saved:
    """The checkpoint has been dealt with. Training waits for it, to keep its timings clean."""


@dataclass
class Ready:
    plugins: list[str]
    plugin_errors: dict[str, str]


class Alive:
    """Sent about once a second while the job makes progress."""


@dataclass
class Stage:
    name: str


@dataclass
class Started:
    environment: dict[str, Any]
    resumed: bool


@dataclass
class EpochDone:
    epoch: dict[str, Any]


@dataclass
class Checkpoint:
    epoch: int
    blob: bytes


@dataclass
class Ended:
    status: str  # succeeded, diverged or cancelled


@dataclass
class Failed:
    error: str
    worth_retrying: bool = False
