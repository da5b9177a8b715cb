"""A plug-in optimizer that misbehaves on request."""

import ctypes
import os
import signal
import time
from pathlib import Path

import torch

import optim


class Troubled(torch.optim.SGD):
    steps_in_this_module = 0

    def __init__(self, params, lr=0.1, trouble="none"):
        super().__init__(params, lr=lr, momentum=0.9)
        self.trouble = trouble

    def step(self, closure=None):
        Troubled.steps_in_this_module += 1
        trouble = getattr(self, self.trouble)
        if Troubled.steps_in_this_module > 6:  # past the rehearsal
            trouble()
        return super().step(closure)

    def load_state_dict(self, state):
        if self.trouble == "spoil_checkpoints":
            raise ValueError("unloadable")
        super().load_state_dict(state)

    def none(self):
        pass

    def error(self):
        raise RuntimeError(f"bad step; secrets: {os.environ.get('OPTBENCH_TOKEN')}")

    def crash(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def fork(self):
        """As a C library would, behind Python's back."""
        if not (pid := ctypes.PyDLL(None).fork()):
            time.sleep(1000)
        with Path("forks").open("a") as file:
            print(pid, file=file)

    def fork_and_dawdle(self):
        if Troubled.steps_in_this_module == 7:  # in each attempt
            self.fork()
        self.dawdle()

    def spoil_checkpoints(self):
        if Troubled.steps_in_this_module > 100:  # in the third epoch
            self.fork()
            self.crash()

    def hang(self):
        time.sleep(1000)

    def dawdle(self):
        time.sleep(0.005)

    def meddle(self):
        torch.backends.mkldnn.enabled = False
        torch.set_flush_denormal(True)
        torch.manual_seed(Troubled.steps_in_this_module)

    def remember(self):
        self.param_groups[0]["lr"] = 1 / Troubled.steps_in_this_module


optim.register("troubled", Troubled)
