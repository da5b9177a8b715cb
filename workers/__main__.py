"""`optbench worker`, and each of `optbench serve`'s local workers."""

import argparse
import logging
import os
import re
import signal
import sys
import threading
import time

from app.errors import SetupError
from app.hosting import gpus, machine
from app.hosting.local_workers import STOP_SECONDS, LocalWorkers
from app.settings import configure_logging
from workers.child_process import TrainingProcess, device_name

EXIT_SECONDS = 5  # to hand the job back, should the database be away


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="optbench worker", description="Run jobs from the database's queue."
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N; a GPU if one works")
    parser.add_argument("--count", help="auto is one per GPU, or as many as suit the cores")
    parser.add_argument("--threads", type=int, help="1, 2 or 4 by default, by the number of cores")
    parser.add_argument("--study", type=int, help="take only this study's jobs")
    parser.add_argument("--quiet", action="store_true", help="log only warnings")
    parser.add_argument("--queue", help=argparse.SUPPRESS)
    parser.add_argument("--managed", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    # Several workers on `cuda` spread over the GPUs.
    if arguments.device and not (arguments.count and arguments.device.lower() == "cuda"):
        arguments.device = device_name(parser, arguments.device)
    if arguments.threads is not None and arguments.threads < 1:
        parser.error("--threads must be at least 1")
    if arguments.count and not re.fullmatch(r"auto|[1-9]\d{0,2}", arguments.count):
        parser.error("--count must be auto, or from 1 to 999")
    return arguments


def watch_for_stop(stopping: threading.Event, managed: bool, patience: float) -> None:
    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stopping.set()

    def exit_in_time() -> None:
        stopping.wait()
        time.sleep(patience)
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
    threads = arguments.threads or machine.threads_per_worker(machine.usable_cores())
    child = TrainingProcess(arguments.device or default_device(), threads)

    from app.database.backend import Backend
    from app.jobs.routing import study_queue
    from app.settings import load_settings
    from workers.supervisor import Supervisor

    try:
        backend = Backend(load_settings())
        backend.migrate()
        queue = study_queue(arguments.study) if arguments.study else arguments.queue
        Supervisor(backend, child, queue, stopping).run()
    finally:
        child.kill()


def keep_workers(arguments: argparse.Namespace, stopping: threading.Event) -> None:
    from app.database.backend import Backend
    from app.settings import load_settings

    backend = Backend(load_settings())
    backend.migrate()  # so that a wrong setting is said once, not by each worker for ever
    backend.database.engine.dispose()
    count = None if arguments.count == "auto" else int(arguments.count)
    slots = machine.workers_on(arguments.device, count, arguments.threads, backend.settings.cache)
    pool = LocalWorkers(slots)
    stopping.wait()
    pool.stop()


def main() -> int:
    arguments = parse_arguments()
    stopping = threading.Event()
    watch_for_stop(
        stopping, arguments.managed, STOP_SECONDS + 1 if arguments.count else EXIT_SECONDS
    )
    configure_logging(logging.WARNING if arguments.quiet else logging.INFO)
    try:
        (keep_workers if arguments.count else work)(arguments, stopping)
    except SetupError as error:
        print(f"optbench worker: {error}", file=sys.stderr)
        return 1
    except Exception:
        logging.getLogger("optbench").exception("the worker failed")
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # DBOS's threads would keep the process alive
