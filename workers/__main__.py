"""`optbench worker`, and each of `optbench serve`'s local workers."""

import argparse
import logging
import os
import signal
import sys
import threading
import time
from functools import partial

from app.errors import SetupError
from app.hosting import gpus, machine
from app.logs import configure_logging
from workers.child_process import ChildProcess, device_name

EXIT_SECONDS = 5  # to hand the job back, should the database be away


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="optbench worker", description="Run jobs from the database's queue."
    )
    parser.add_argument(
        "--device",
        type=partial(device_name, parser),
        help="cpu, cuda or cuda:N; a GPU if one works",
    )
    parser.add_argument("--threads", type=int, help="1, 2 or 4 by default, by the number of cores")
    parser.add_argument("--study", type=int, help="take only this study's jobs")
    parser.add_argument("--quiet", action="store_true", help="log only warnings")
    parser.add_argument("--managed", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.threads is None:
        arguments.threads = machine.threads_per_worker(machine.usable_cores())
    if arguments.threads < 1:
        parser.error("--threads must be at least 1")
    return arguments


def watch_for_stop(stopping: threading.Event, managed: bool) -> None:
    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stopping.set()

    def exit_in_time() -> None:
        stopping.wait()
        time.sleep(EXIT_SECONDS)
        os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    for target in (exit_in_time, stop_with_parent) if managed else (exit_in_time,):
        threading.Thread(target=target, daemon=True).start()


def default_device() -> str:
    from app.settings import load_settings

    return next(iter(gpus.usable(load_settings().cache)), "cpu")


def work(arguments: argparse.Namespace, stopping: threading.Event) -> None:
    # The child's imports take longest, so they start before ours.
    child = ChildProcess(arguments.device or default_device(), arguments.threads)

    from app.lifecycle.backend import Backend
    from app.settings import load_settings
    from workers.supervisor import Supervisor

    try:
        backend = Backend(load_settings())
        backend.migrate()
        Supervisor(backend, child, arguments.study, stopping).run()
    finally:
        child.kill()


def main() -> int:
    arguments = parse_arguments()
    stopping = threading.Event()
    watch_for_stop(stopping, arguments.managed)
    configure_logging(logging.WARNING if arguments.quiet else logging.INFO)
    try:
        work(arguments, stopping)
    except SetupError as error:
        print(f"optbench worker: {error}", file=sys.stderr)
        return 1
    except Exception:
        logging.getLogger("optbench").exception("the worker failed")
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # DBOS's threads would keep the process alive
