"""Fetches one file. Unlike torchvision's download, it times out and can be cancelled."""

import http.client
import threading
import urllib.request
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from workers.training.errors import TrainingError

STALL_SECONDS = 20.0
TICK_SECONDS = 0.1
MAX_BYTES = 2**28


def download(
    urls: Sequence[str], is_intact: Callable[[bytes], bool], remedy: str, tick: Callable[[], None]
) -> bytes:
    """The content of the first mirror that serves the right file."""
    failures = []
    for url in urls:
        try:
            content = _fetch_while_ticking(url, tick)
        except _FetchError as error:
            failures.append(f"{url}: {error}")
            continue
        if is_intact(content):
            return content
        failures.append(f"{url}: the file has the wrong checksum")
    raise TrainingError(f"The download failed ({'; '.join(failures)}). {remedy}")


class _FetchError(Exception):
    """Keeps the network's errors apart from whatever `tick` raises."""


def _fetch_while_ticking(url: str, tick: Callable[[], None]) -> bytes:
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(1)
    try:
        fetching = pool.submit(_fetch, url, abandoned)
        while wait([fetching], TICK_SECONDS).not_done:
            tick()
        return fetching.result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False)


def _fetch(url: str, abandoned: threading.Event) -> bytes:
    content = bytearray()
    try:
        with urllib.request.urlopen(url, timeout=STALL_SECONDS) as response:
            while not abandoned.is_set() and (chunk := response.read(2**14)):
                content += chunk
                if len(content) > MAX_BYTES:
                    raise _FetchError("the file is too large")
    except (OSError, http.client.HTTPException) as error:
        raise _FetchError(error) from error
    return bytes(content)
