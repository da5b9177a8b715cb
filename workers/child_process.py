"""The supervisor's handle on its training child."""

import argparse
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from app.children import child_environment
from workers import messages

GPU_DEFAULTS = {
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",  # of 8 queues to the device, a cohort's streams would wait
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # older torch demands it of repeatable kernels
    "TORCH_BLAS_PREFER_CUBLASLT": "1",  # cuBLAS takes 53 µs for a 10-class layer's fp32 gradient
}


def device_name(parser: argparse.ArgumentParser, text: str) -> str:
    """Reads a `--device` option."""
    name = text.lower()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        parser.error("--device must be cpu, cuda or cuda:N")
    return "cuda:0" if name == "cuda" else name


class ChildProcess:
    def __init__(self, device: str, threads: int) -> None:
        self.device, self.threads = device, threads
        self._connection, theirs = Pipe()
        environment = GPU_DEFAULTS | child_environment(threads)
        arguments = [str(theirs.fileno()), device, str(threads)]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "workers.child", *arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=environment,
            process_group=0,  # Ctrl-C is for the supervisor, which hands the job back
        )
        theirs.close()
        # When memory runs out, Linux kills this process before the service or anyone's editor.
        with suppress(OSError):
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self._is_killed = False

    @property
    def alive(self) -> bool:
        if self._process.poll() is not None:
            self.kill()  # what it started
        return not self._is_killed

    def send(self, message: object) -> None:
        with suppress(OSError):  # the next `receive` reports its death
            self._connection.send(message)

    def receive(self, timeout: float) -> object | None:
        """The next message, None after `timeout`, or `Failed` if the child has died."""
        try:
            # A process that it started may hold the pipe open after its death.
            was_alive = self.alive
            if self._connection.poll(timeout if was_alive else 0):
                return self._connection.recv()  # type: ignore[no-any-return]
            if was_alive:
                return None
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
        self.kill()
        code = self._process.returncode
        is_own = code not in (-signal.SIGKILL, -signal.SIGTERM)
        return messages.Failed(_describe_exit(code), worth_retrying=True, is_own=is_own)

    def kill(self) -> None:
        """The child, and any process that a plug-in started."""
        if not self._is_killed:
            self._is_killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "The training process was killed (SIGKILL), most likely for running out of memory."
    if code < 0:
        return f"The training process crashed: {signal.strsignal(-code)} (signal {-code})."
    return f"The training process exited with code {code} before its job ended."
