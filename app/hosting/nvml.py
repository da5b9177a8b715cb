"""NVIDIA's management library, whose functions come and go with the driver and the binding."""

from typing import Any

import pynvml


def call(name: str, *arguments: object) -> Any:
    """The function's answer, or None if it is missing or refuses."""
    function = getattr(pynvml, name, None)
    try:
        return function(*arguments) if function else None
    except pynvml.NVMLError:
        return None
