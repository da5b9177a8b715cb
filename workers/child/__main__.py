"""The child that runs torch. It trains one cohort of jobs after another, or only tries the GPUs.

Slow imports come after `connect`, so that it ends with its parent even during them.
"""

import faulthandler
import logging
import os

from app.children import Parent, connect


def probe(parent: Parent, devices: list[str]) -> None:
    from app.hosting.gpus import Probed
    from workers.training.machine.gpu import gpu_problem

    parent.send(Probed({device: gpu_problem(device) for device in devices}))


def train(parent: Parent, device: str, threads: int) -> None:
    """Answer the supervisor until anything fails, which may leave the process in any state."""
    if device == "cpu":  # a step of torch's optimizers would otherwise take a context on GPU 0
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch

    from app.plugins.loader import Plugins
    from app.settings import configure_logging
    from workers import messages, output
    from workers.child.link import Link
    from workers.child.plugins import JobPlugins
    from workers.child.turns import Turns, describe_failure
    from workers.training.errors import TrainingError
    from workers.training.machine.gpu import gpu_problem
    from workers.training.run import warm_up

    configure_logging(logging.WARNING)
    faulthandler.enable()
    faulthandler.register(messages.PRINT_STACK)
    link = Link(parent)
    try:
        if device != "cpu" and (problem := gpu_problem(device)):
            raise TrainingError(problem)
        warm_up(device, threads)
        plugins = JobPlugins(link)
        while True:
            message = link.receive()
            if isinstance(message, messages.Train):
                outcome = Turns(message, link, plugins, device, threads).run()
                output.label(0)
                link.send(outcome)
                if isinstance(outcome, messages.Failed):
                    return
            elif isinstance(message, messages.Recheck):
                torch.ones(1, device=device).item()  # raises if the GPU is lost
                plugins.begin_turn(message.skipped_modules)
                link.send(messages.Missing(plugins.missing(message.needs, message.data_dir)))
            elif isinstance(message, messages.Check):
                every = Plugins()
                link.send(messages.Ready(every.names(), every.errors))
    except Exception as error:
        link.send(describe_failure(error))


if __name__ == "__main__":
    parent, (work, *arguments) = connect()
    if work == "probe":
        probe(parent, arguments)
    else:
        train(parent, arguments[0], int(arguments[1]))
    os._exit(1)  # a plug-in's threads must not keep the process alive
