"""The training child: imports torch once, then trains one cohort of jobs after another."""

import logging
import os
import sys
from multiprocessing.connection import Connection

import torch

from app.logs import configure_logging
from app.plugins.loader import Plugins
from workers import messages
from workers.child.link import Link
from workers.child.plugins import JobPlugins
from workers.child.turns import Turns, describe_failure
from workers.training.errors import TrainingError
from workers.training.gpu_check import gpu_problem
from workers.training.run import warm_up


def serve(link: Link, device: str, threads: int) -> None:
    """Returns after any failure, since that may have left the process in any state."""
    try:
        if device != "cpu" and (problem := gpu_problem(device)):
            raise TrainingError(problem)
        warm_up(device, threads)
        plugins = Plugins()
        job_plugins = JobPlugins(plugins)
        while True:
            message = link.receive()
            if isinstance(message, messages.Train):
                link.send(outcome := Turns(message, link, job_plugins, device, threads).run())
                if isinstance(outcome, messages.Failed):
                    return
            elif isinstance(message, messages.Check):
                torch.ones(1, device=device).item()  # raises if the GPU is lost
                with plugins.current():
                    link.send(messages.Ready(plugins.names(), plugins.errors))
    except Exception as error:
        link.send(describe_failure(error))


if __name__ == "__main__":
    configure_logging(logging.WARNING)
    descriptor, device, threads = sys.argv[1:]
    serve(Link(Connection(int(descriptor))), device, int(threads))
    os._exit(1)  # a plug-in's threads must not keep a failed child alive
