"""The training child: imports torch once, then trains one cohort of jobs after another."""

import logging
import os
import sys
from multiprocessing.connection import Connection

import torch

from app.plugins.loader import Plugins
from app.settings import configure_logging
from workers import messages
from workers.child.link import Link
from workers.child.plugins import JobPlugins
from workers.child.turns import Turns, describe_failure
from workers.training.errors import TrainingError
from workers.training.machine.gpu import gpu_problem
from workers.training.run import warm_up


def serve(link: Link, device: str, threads: int) -> None:
    """Returns after any failure, since that may have left the process in any state."""
    try:
        if device != "cpu" and (problem := gpu_problem(device)):
            raise TrainingError(problem)
        warm_up(device, threads)
        plugins = JobPlugins(link)
        while True:
            message = link.receive()
            if isinstance(message, messages.Train):
                link.send(outcome := Turns(message, link, plugins, device, threads).run())
                if isinstance(outcome, messages.Failed):
                    return
            elif isinstance(message, messages.Recheck):
                torch.ones(1, device=device).item()  # raises if the GPU is lost
                plugins.begin_turn(message.fatal_plugins)
                link.send(messages.Missing(plugins.missing(message.needs, message.data_dir)))
            elif isinstance(message, messages.Check):
                every = Plugins()
                link.send(messages.Ready(every.names(), every.errors))
    except Exception as error:
        link.send(describe_failure(error))


if __name__ == "__main__":
    configure_logging(logging.WARNING)
    descriptor, device, threads = sys.argv[1:]
    serve(Link(Connection(int(descriptor))), device, int(threads))
    os._exit(1)  # a plug-in's threads must not keep a failed child alive
