"""What a job keeps beside its epochs: the trace of its steps, and what it printed."""

import math

from pydantic import BaseModel, Field

from optbench.schema.measures import Reading

MAX_TRACE_NUMBERS = 500_000
LOG_START_BYTES, LOG_END_BYTES = 64 << 10, 192 << 10
LEFT_OUT = (
    f"\n[optbench] Some output is left out here: a log keeps its first {LOG_START_BYTES >> 10} KiB "
    f"and its last {LOG_END_BYTES >> 10} KiB.\n"
).encode()


class Norms(BaseModel):
    """A value for each of a trace's steps. One that is not finite is null."""

    gradient_norm: list[Reading] = []
    weight_norm: list[Reading] = []
    update_norm: list[Reading] = []


NORMS = tuple(Norms.model_fields)


class Trace(Norms):
    """The traced steps of a job. Its own norms are over the whole model."""

    every: int = Field(description="`trace_every`, or a multiple if the trace would be too large.")
    steps: list[int] = Field([], description="They count from 1, through all the epochs.")
    loss: list[Reading] = Field([], description="Of each step's batch.")
    lr: list[Reading] = []
    tensors: dict[str, Norms] = Field({}, description="By the names of the model's parameters.")


class Log(BaseModel):
    """What a job printed, with the traceback of any error."""

    text: str
    truncated: bool = Field(description="Its middle is left out, since it passed 256 KiB.")


def trace_interval(wanted: int, steps: int, tensors: int) -> int:
    """Give the least multiple of `wanted` that keeps a run's trace within its limit."""
    most_steps = max(1, MAX_TRACE_NUMBERS // (len(NORMS) * (tensors + 2)))
    return wanted * max(1, math.ceil(steps // wanted / most_steps))


def clip_log(text: bytes) -> bytes:
    """Leave out the middle of a log that is too long. More can then be added, and clipped."""
    if len(text) <= LOG_START_BYTES + len(LEFT_OUT) + LOG_END_BYTES:
        return text
    return text[:LOG_START_BYTES] + LEFT_OUT + text[-LOG_END_BYTES:]
