"""Numba's cache on disk, extended to notice every edit and to survive a damaged file."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache

# Numba looks only at a kernel's own file, but the helpers in the others are compiled into it.
SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


class KernelCache(FunctionCache):  # type: ignore[misc]
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), SOURCES

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a power cut leaves empty files, and unpickling can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that could not be replaced
            super().save_overload(signature, compiled)


def cached(kernel: Any) -> Any:
    """Give a compiled function that cache."""
    with suppress(RuntimeError):  # no folder can be written
        kernel._cache = KernelCache(kernel.py_func)
    return kernel
