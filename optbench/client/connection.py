"""Requests to the API. Whatever goes wrong becomes an `OptbenchError`."""

import ipaddress
import json
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Self, TypeVar

import httpx

from optbench.errors import (
    OptbenchError,
    RefusedError,
    UnreachableError,
    UnsendableError,
    WrongServiceError,
)
from optbench.views.wording import Json

Result = TypeVar("Result")
DEFAULT_URL = "http://127.0.0.1:8000"
TIMEOUT = httpx.Timeout(60, connect=5)  # an idle event stream sends a comment every 15 s
FILE_TIMEOUT = httpx.Timeout(3600, connect=5)  # a file is checked or written before any answer
PROBE_SECONDS = 5
RETRY_SECONDS = 0.5
SUBMIT_TRIES = 5
PAGE_SIZE = 1000
OUTAGE_SECONDS = 300.0
JSON_BODY = {"Content-Type": "application/json"}


def configured_url() -> str | None:
    return os.environ.get("OPTBENCH_URL", "").strip() or None


def default_service_is_up() -> bool:
    """Tell whether optbench is on the default port. No token is sent, as anything may be there."""
    try:
        answer = httpx.get(f"{DEFAULT_URL}/health", timeout=PROBE_SECONDS, trust_env=False).json()
    except (httpx.HTTPError, ValueError):
        return False
    return isinstance(answer, dict) and answer.get("service") == "optbench"


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        base = _parse_url(url or configured_url() or DEFAULT_URL)
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        token = (token or os.environ.get("OPTBENCH_TOKEN", "")).strip()
        if not token.isprintable():
            raise UnsendableError(
                "OPTBENCH_TOKEN contains a line break or another control character"
            )
        self._base, self._token = base, token
        self._connect()

    def _connect(self) -> None:
        base, token = self._base, self._token
        try:
            self._http = httpx.Client(
                base_url=base,
                headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
                timeout=TIMEOUT,
                # Given a transport, httpx ignores the environment's proxies.
                transport=httpx.HTTPTransport() if _is_local(base.host) else None,
            )
            self._pid = os.getpid()
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise UnsendableError(f"cannot use the environment's proxy: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pid == os.getpid():
            self._http.close()

    def get(self, path: str, **query: Any) -> Json:
        return self._json("GET", path, params=_given(query))

    def listed(self, name: str, limit: int | None, **query: Any) -> list[Json]:
        """List the "jobs" or the "studies", over as many pages as it takes."""
        found: dict[str, Json] = {}  # by id, since a new one moves the others down a page
        offset = 0
        while offset is not None and (limit is None or len(found) < limit):
            size = PAGE_SIZE if limit is None else min(PAGE_SIZE, limit - len(found))
            page = self.get(f"/{name}", **query, limit=size, offset=offset)
            found |= {each["id"]: each for each in page[name]}
            offset = page["next_offset"]
        return list(found.values())

    def post(self, path: str) -> Json:
        return self._json("POST", path, headers=JSON_BODY)

    def delete(self, path: str) -> None:
        with self._open("DELETE", path):
            pass

    def export(self, path: str, **query: Any) -> bytes:
        return b"".join(self.download(path, params=_given(query)))

    def download(self, path: str, **request: Any) -> Iterator[bytes]:
        with self._open("GET", path, **request) as response:
            if "attachment" not in response.headers.get("content-disposition", ""):
                raise self._not_optbench(response)
            yield from response.iter_bytes()

    def upload(self, path: str, file: IO[bytes], media_type: str) -> Json:
        headers = {"Content-Type": media_type}
        chunks = iter(lambda: file.read(1 << 20), b"")  # httpx would take a pipe for an empty file
        return self._json("POST", path, content=chunks, headers=headers, timeout=FILE_TIMEOUT)

    def submit(self, path: str, body: Json, key: str | None) -> Json:
        """Post a request with an Idempotency-Key, and post it again if its reply is lost."""
        if key is not None and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise UnsendableError("an idempotency key must be ASCII, with no space at either end")
        headers = {"Idempotency-Key": key or uuid.uuid4().hex} | JSON_BODY
        tries = 0
        while True:
            tries += 1
            try:
                return self._json("POST", path, content=_encode(body), headers=headers)
            except UnreachableError as error:
                never_sent = isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
                if (never_sent and tries == 1) or tries == SUBMIT_TRIES:
                    raise
            time.sleep(RETRY_SECONDS * tries)

    def retry_while_down(self, attempt: Callable[[], Result]) -> Result:
        """Call `attempt`, and call it again while the service restarts."""
        deadline = None
        while True:
            try:
                return attempt()
            except UnreachableError:
                if deadline is None:
                    deadline = time.monotonic() + OUTAGE_SECONDS
                    self.tell(f"Lost {self.url}; trying again for {OUTAGE_SECONDS:.0f} s.")
                if time.monotonic() >= deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def tell(self, news: str) -> None:
        print(news, file=sys.stderr)

    def events(self, path: str, last_id: int) -> Iterator[tuple[str, Json]]:
        """Yield server-sent events, each of which has one line of JSON."""
        with self._open("GET", path, headers={"Last-Event-ID": str(last_id)}) as response:
            kind, pending = "", b""
            # httpx's iter_lines() would also split at a U+2028 in a label.
            for chunk in response.iter_bytes():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    field, _, value = line.partition(b":")
                    if field == b"event":
                        kind = value.strip().decode()
                    elif field == b"data":
                        yield kind, json.loads(value)

    def _json(self, method: str, path: str, **request: Any) -> Json:
        with self._open(method, path, **request) as response:
            if not (found := _json_object(response)):
                raise self._not_optbench(response)
            return found

    @contextmanager
    def _open(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        if self._pid != os.getpid():  # on its parent's sockets, a fork would get others' answers
            self._connect()
        try:
            with self._http.stream(method, path, **request) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.RequestError as error:
            raise UnreachableError(
                f"cannot reach {self.url} ({error or type(error).__name__}). "
                "Start it with `optbench serve`, or set OPTBENCH_URL."
            ) from error
        except (UnicodeError, httpx.InvalidURL) as error:
            raise UnsendableError(f"cannot send this to {self.url}: {error}") from None

    def _refusal(self, response: httpx.Response) -> OptbenchError:
        status, detail = response.status_code, _json_object(response).get("detail")
        if status in (502, 503, 504):
            return UnreachableError(f"{self.url}: {detail or response.reason_phrase}")
        if status == 401:
            return RefusedError(status, f"set OPTBENCH_TOKEN to the token of {self.url}")
        if status >= 500:
            return RefusedError(status, f"{self.url} failed ({status}); see its log")
        if detail in (None, "Not Found"):  # the second is any FastAPI app's, for a path it lacks
            return self._not_optbench(response)
        if not isinstance(detail, list):
            return RefusedError(status, detail)
        return RefusedError.of_fields(status, detail)

    def _not_optbench(self, response: httpx.Response) -> WrongServiceError:
        return WrongServiceError(
            f"{self.url} answered ({response.status_code}), but not as optbench does. "
            "Check OPTBENCH_URL."
        )


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 1 << 16:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise UnsendableError("OPTBENCH_URL must look like http://HOST:PORT")


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _encode(body: Json) -> str:
    try:
        return json.dumps(body, default=_plain)
    except (TypeError, ValueError) as error:
        raise UnsendableError(f"cannot send this as JSON: {error}") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers and arrays
        return value.tolist()
    raise TypeError(f"{value!r} is not a number, a text, a list or a dict")


def _given(query: Json) -> Json:
    return {name: value for name, value in query.items() if value is not None}


def _json_object(response: httpx.Response) -> Json:
    try:
        found = json.loads(response.read())
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}
