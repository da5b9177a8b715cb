"""Fetches one file. Unlike torchvision's download, it resumes, times out and can be cancelled."""

import asyncio
import hashlib
import ssl
import time
from collections import Counter
from collections.abc import Coroutine
from functools import partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx
import tenacity

from app.catalog.kinds import Download, Tick
from workers.training.data.locking import TICK_SECONDS, OnStage, locked
from workers.training.errors import Unavailable

STALL_SECONDS = 20.0
TRIES = 4  # in a row that get no further
FIRST_PAUSE_SECONDS = 1.0
REPORT_SECONDS = 2.0  # each report is a write to the database
MAX_BYTES = 2**28
TEMPORARY_REFUSALS = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)


def fetch(download: Download, on_stage: OnStage, tick: Tick) -> None:
    """Download a file, or raise `Unavailable` and keep what has arrived for the next call."""
    try:
        # Several homes may share the data folder.
        with locked(download.path.with_name(f".{download.path.name}.lock"), on_stage, tick):
            on_stage("downloading")
            _run_with_ticks(_Transfer(download, on_stage).finish(), tick)
    except _FetchError as error:
        raise Unavailable(f"The download failed ({error}). {download.remedy}") from None
    except OSError as error:
        raise Unavailable(f"The download cannot be saved ({error}). {download.remedy}") from None


def _run_with_ticks(work: Coroutine[Any, Any, None], tick: Tick) -> None:
    """Run `work`, and cancel it as soon as `tick` raises, even during a stalled read."""
    loop = asyncio.new_event_loop()  # `asyncio.run` would wait for a DNS look-up that hangs
    task = loop.create_task(work)
    try:
        while not loop.run_until_complete(asyncio.wait([task], timeout=TICK_SECONDS))[0]:
            tick()
        task.result()
    finally:
        while task.cancel():
            loop.run_until_complete(asyncio.wait([task], timeout=TICK_SECONDS))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


class _FetchError(Exception):
    """The network or a mirror failed, rather than the disk."""


class _SystemTransport(httpx.AsyncBaseTransport):
    """Uses the system's certificates, and the proxy that the environment sets for each address.

    httpx's own reading of the environment raises on common settings, such as a SOCKS `all_proxy`.
    """

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        proxy = None if proxy_bypass(url.netloc.decode()) else getproxies().get(url.scheme)
        try:
            transport = httpx.AsyncHTTPTransport(
                proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
                verify=ssl.create_default_context(),
                limits=httpx.Limits(max_keepalive_connections=0),  # so it leaves nothing to close
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise httpx.ProxyError(f"{url.scheme}_proxy is not an HTTP proxy's address") from None
        return await transport.handle_async_request(request)


class _Transfer:
    def __init__(self, download: Download, on_stage: OnStage) -> None:
        self._download, self._on_stage = download, on_stage
        self._part = download.path.with_name(f"{download.path.name}.part")
        self._furthest = self._size()
        self._mirrors = list(download.urls)  # those still worth asking
        self._failures: dict[str, str] = {}
        self._wrong_files: Counter[str] = Counter()
        self._stage, self._next_report = "", 0.0
        self._client = httpx.AsyncClient(
            transport=_SystemTransport(),
            headers={"Accept-Encoding": "identity"},  # ranges and checksums are of the file itself
            timeout=STALL_SECONDS,
            follow_redirects=True,
        )

    async def finish(self) -> None:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, _FetchError) and bool(self._mirrors)
            ),
            stop=tenacity.stop_after_attempt(TRIES),
            wait=tenacity.wait_exponential(FIRST_PAUSE_SECONDS),
            sleep=self._pause,
            reraise=True,
        )
        while not self._download.path.exists():
            await retrying(self._advance)

    async def _advance(self) -> None:
        """Try the mirrors until one finishes the file, or gets further than any before it."""
        for url in list(self._mirrors):
            try:
                return self._keep_if_right(url, await self._fetch(url))
            except httpx.TimeoutException:
                self._failures[url] = "timed out"
            except (_FetchError, httpx.HTTPError, ssl.SSLError) as error:
                self._failures[url] = str(error) or "the connection was cut"
            if self._size() > self._furthest:
                self._furthest = self._size()
                return None
        raise _FetchError("; ".join(f"{url}: {why}" for url, why in self._failures.items()))

    async def _fetch(self, url: str) -> bool:
        """Add to the partial file. Return whether the server said that this is all of it."""
        size = self._size()
        headers = {"Range": f"bytes={size}-"} if size else {}
        async with self._client.stream("GET", url, headers=headers) as response:
            status = response.status_code
            if status == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                return True
            if not response.is_success:
                if not response.is_server_error and status not in TEMPORARY_REFUSALS:
                    self._mirrors.remove(url)
                raise _FetchError(f"HTTP {status} {response.reason_phrase}")
            if response.headers.get("Content-Type", "").lower().startswith("text/html"):
                raise _FetchError("a web page came instead, such as a network's sign-in page")
            return await self._save(response, size if status == httpx.codes.PARTIAL_CONTENT else 0)

    async def _save(self, response: httpx.Response, size: int) -> bool:
        """Write the response after the partial file's first `size` bytes. Returns as `_fetch`."""
        length = int(response.headers.get("Content-Length", 0))
        total = size + length if length else None
        try:
            with self._part.open("ab" if size else "wb") as file:
                async for chunk in response.aiter_raw():
                    size += file.write(chunk)
                    if size > MAX_BYTES:
                        return True
                    self._report(size, total)
        except httpx.RemoteProtocolError:
            where = f" at {size / total:.0%}" if total else ""
            raise _FetchError(f"the connection was cut{where}") from None
        return total is not None

    def _keep_if_right(self, url: str, is_whole: bool) -> None:
        """Move the partial file into place if its checksum is right, or else raise."""
        with self._part.open("rb") as file:
            found = hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False))
        if found.hexdigest() == self._download.md5:
            self._part.replace(self._download.path)
            return
        if not is_whole:
            raise _FetchError("the connection was cut, or the file has the wrong checksum")
        self._part.unlink()
        self._furthest = 0
        self._wrong_files[url] += 1
        if self._wrong_files[url] > 1:  # the first time, the damage may have been in an older part
            self._mirrors.remove(url)
        raise _FetchError("the file has the wrong checksum")

    async def _pause(self, seconds: float) -> None:
        self._on_stage(f"downloading {self._download.path.name}: trying again in {seconds:g} s")
        await asyncio.sleep(seconds)

    def _report(self, size: int, total: int | None) -> None:
        share = f"{100 * size // total}% of {total / 1e6:.3g}" if total else f"{size / 1e6:.0f}"
        stage = f"downloading {self._download.path.name}: {share} MB"
        if stage != self._stage and time.monotonic() >= self._next_report:
            self._stage, self._next_report = stage, time.monotonic() + REPORT_SECONDS
            self._on_stage(stage)

    def _size(self) -> int:
        return self._part.stat().st_size if self._part.exists() else 0
