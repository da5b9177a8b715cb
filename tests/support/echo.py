"""A child that runs the code in each `Run`, and sends any other message back."""

import ctypes
import importlib
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from app.children import Message, connect


class Run(Message):
    code: str


class Said(Message):
    value: Any


class Parcel(Message):
    sets: dict[int, set[str]]
    path: Path
    inner: list[Said]
    blob: bytes | None


def serve(parent):
    modules = {module.__name__: module for module in (ctypes, os, subprocess, time)}
    while True:
        if isinstance(message := parent.receive(), Run):
            exec(message.code, modules | {"parent": parent, "Said": Said})
        else:
            parent.send(message)


if __name__ == "__main__":
    echo = importlib.import_module("tests.support.echo")  # a message's kind includes its module
    parent, [how] = connect()
    if how == "forked":
        parent.serve_forks(echo.serve)
    echo.serve(parent)
