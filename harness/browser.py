"""A real browser, and a service with scripted results for it to visit."""

import shutil

from harness.processes import Cluster
from harness.scripted import Scripted

TIMEOUT_MS = 60_000
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def launch(playwright):
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"),
        args=FLAGS,
        ignore_default_args=["--disable-back-forward-cache"],  # users have it
    )


class Site(Scripted):
    """The service as a process of its own, on a database that tests fill with scripted runs."""

    def __init__(self, home):
        # The scripted worker sends no heartbeats, and must not be taken for dead.
        super().__init__(home, worker_timeout_seconds=3600)
        self._cluster = Cluster(home, worker_timeout_seconds=3600)
        self.url = self._cluster.url

    def __enter__(self):
        self._cluster.serve(workers=0)
        return self

    def __exit__(self, *_):
        self._cluster.__exit__()
        self.close()
