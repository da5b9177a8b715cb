"""Starts a training child, for a worker or for the doctor."""

import argparse
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from app.children import Child, Exited, Message
from workers import messages
from workers.output import Output

STACK_SECONDS = 0.2
GPU_DEFAULTS = {
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",  # with the usual 8, a cohort's streams would wait
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # older torch demands it of repeatable kernels
    "TORCH_BLAS_PREFER_CUBLASLT": "1",  # cuBLAS takes 53 µs for a 10-class layer's fp32 gradient
}


def device_name(parser: argparse.ArgumentParser, text: str) -> str:
    """Read a `--device` option."""
    name = text.lower()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        parser.error("--device must be cpu, cuda or cuda:N")
    return "cuda:0" if name == "cuda" else name


class TrainingProcess:
    """A child that trains on one device. Its death arrives as a `Failed`."""

    def __init__(self, device: str, threads: int) -> None:
        self.device, self.threads = device, threads
        self.output = Output()
        with self.output.child_end as pipe:
            self._child = Child.start(
                *("workers.child", "train", device, str(threads)),
                threads=threads,
                defaults=GPU_DEFAULTS | {"PYTHONUNBUFFERED": "1"},  # for C's streams too
                output=pipe,
            )
        self.send, self.kill = self._child.send, self._child.kill
        assert self._child.process
        self.pid = self._child.process.pid
        # When memory runs out, Linux kills this process before the service or anyone's editor.
        with suppress(OSError):
            Path(f"/proc/{self.pid}/oom_score_adj").write_text("1000")

    @property
    def alive(self) -> bool:
        return self._child.alive

    def print_stack(self) -> None:
        """Have a child that hangs print where it is."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, messages.PRINT_STACK)
        time.sleep(STACK_SECONDS)

    def receive(self, timeout: float) -> Message | None:
        """Return the next message, None after `timeout`, or `Failed` if the child has died."""
        if not isinstance(message := self._child.receive(timeout), Exited):
            return message
        early = " before its job ended" if (message.code or 0) >= 0 else ""
        is_own = message.code not in (-signal.SIGKILL, -signal.SIGTERM)
        error = f"The training process {message.how}{early}."
        return messages.Failed(error, worth_retrying=True, is_own=is_own)
