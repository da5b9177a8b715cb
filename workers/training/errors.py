"""The ways in which training fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from app.catalog.info import legible

# Only torch's own allocator has an exception class. cuBLAS and cuDNN also say that they are not
# initialised, or have no algorithm, when a handle or a workspace does not fit.
NO_MEMORY = re.compile(
    r"out of memory|OUT_OF_MEMORY|allocate memory|ALLOC(ATION)?_FAILED"
    r"|CU(BLAS|DNN)_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR"
    r"|nable to find (an engine|a valid cuDNN algorithm)"
)


class TrainingError(Exception):
    """The job cannot run. The message says why, and what to do about it."""

    def __str__(self) -> str:
        return legible(super().__str__())


class Obstacle(TrainingError):
    """The job cannot run because of its data or the machine, and not because of its optimizer."""


class Unavailable(Obstacle):
    """Something that the job needs is out of reach for now, so the job should wait and retry."""


class ReplayError(Exception):
    """Steps of this kind cannot be replayed, and must run eagerly.

    After this error, the process may be unable to capture another graph.
    """


def first_line(error: object) -> str:
    """Shorten an error to quote in a sentence. CUDA's errors go on with advice on debugging."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:300]


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or NO_MEMORY.search(str(error)):
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and is_out_of_memory(cause)


@contextmanager
def blamed_on_replay() -> Iterator[None]:
    """Turn errors into `ReplayError`, around work that has already succeeded eagerly."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ReplayError) or is_out_of_memory(error):
            raise
        raise ReplayError(f"capture raised {type(error).__name__}: {first_line(error)}") from error
