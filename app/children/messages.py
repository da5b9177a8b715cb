"""What a parent and a child send each other: JSON, since unpickling could import a plug-in."""

import json
import os
import select
import signal
import socket
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import dataclass_transform

HEADER = struct.Struct("!QQ")  # the sizes of a message's JSON and of its bytes
CHUNK_BYTES = 1 << 20
GAP_SECONDS = 60  # a process that pauses this long inside a message counts as lost
_kinds: dict[str, type["Message"]] = {}


@dataclass_transform()
class Message:
    """Each subclass is a dataclass that can be sent. One of its fields may hold bytes."""

    def __init_subclass__(cls) -> None:
        _kinds[f"{cls.__module__}.{cls.__name__}"] = dataclass(cls)


class Exited(Message):
    """The last message from any child."""

    code: int | None  # None if nobody saw how it ended

    @property
    def how(self) -> str:
        """Completes a sentence that begins "The process"."""
        if self.code is None:
            return "was stopped"
        if self.code == -signal.SIGKILL:
            return "was killed (SIGKILL), most likely for running out of memory"
        if self.code < 0:
            return f"crashed: {signal.strsignal(-self.code)} (signal {-self.code})"
        return f"exited with code {self.code}"


def wait(sources: Sequence[socket.socket | int], timeout: float | None) -> dict[int, int]:
    """Return the events of each descriptor that can be read, or whose other end has closed."""
    poll = select.poll()
    for source in sources:
        poll.register(source, select.POLLIN)
    return dict(poll.poll(None if timeout is None else min(1000 * timeout, 2**31 - 1)))


def is_closed(line: socket.socket) -> bool:
    """Tell whether the other end has closed, even if its messages are still unread."""
    # Waiting for POLLHUP alone is not portable: macOS also returns when there is data.
    return any(events & ~select.POLLIN for events in wait([line], 0).values())


def write(line: socket.socket, message: Message) -> None:
    fields = dict(vars(message))
    of_bytes = next((name for name, value in fields.items() if isinstance(value, bytes)), None)
    blob = fields.pop(of_bytes) if of_bytes else b""
    kind = f"{type(message).__module__}.{type(message).__name__}"
    text = json.dumps([kind, fields, of_bytes], default=_as_json).encode()
    line.sendall(HEADER.pack(len(text), len(blob)) + text)
    if blob:
        line.sendall(blob)


def _as_json(value: object) -> object:
    if isinstance(value, Message):
        return vars(value)
    if isinstance(value, set):
        return list(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a message cannot hold a {type(value).__name__}")


def read(line: socket.socket) -> Message:
    """Read one message. A line that is closed or garbled gives `Exited`."""
    try:
        text_size, blob_size = HEADER.unpack(_read_bytes(line, HEADER.size))
        kind, fields, of_bytes = json.loads(_read_bytes(line, text_size))
        if of_bytes:
            fields[of_bytes] = _read_bytes(line, blob_size)
        return _parser(kind)(fields)
    except (EOFError, OSError, ValueError, KeyError):
        return Exited(None)


def _read_bytes(line: socket.socket, size: int) -> bytes:
    chunks = []
    while size:
        if not (wait([line], GAP_SECONDS) and (chunk := line.recv(min(size, CHUNK_BYTES)))):
            raise EOFError
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


@cache
def _parser(kind: str) -> Callable[[object], Message]:
    """Make the function that gives a message's fields their types back, such as sets and paths."""
    from pydantic import TypeAdapter

    return TypeAdapter(_kinds[kind]).validate_python
