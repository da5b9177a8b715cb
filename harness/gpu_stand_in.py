"""Makes training treat the CPU as a GPU: no CPU kernels, the CUDA back end, and replayed steps."""

import functools
import os
import time

import torch

from harness import recording
from optim import backends, capture
from optim.backends import cpu as cpu_backend
from optim.backends import cpu_kernels
from optim.backends.cuda import CudaBundle
from optim.matrices import products
from workers.training import cpu, precision
from workers.training.stepping import lanes


class NumbaOnCudaTables(CudaBundle):
    """The CUDA back end, whose tables Numba's kernels read: Triton's interpreter is too slow."""

    chunk = cpu_kernels.CHUNK

    def __init__(self, program, members):
        super().__init__(program, members)
        self.twin = cpu_backend.CpuBundle(program, members)
        self.twin.signals = self.signals.numpy()  # a job takes no other step after its capture
        for slot, table in (
            (cpu_kernels.ROWS, self.device_rows),
            (cpu_kernels.OPTIONS, self.options),
            (cpu_kernels.SIGNALS, self.signals),
            (cpu_kernels.SUMS, self.sums),
        ):
            self.twin.job[slot] = table.data_ptr()

    def _launch(self, stage):
        twin, kernels = self.twin, cpu_backend._load(self.program, stage)
        recording.launch(lambda: twin.signals[cpu_backend.FOUND_INF] or twin._launch(*kernels))


class StandInLane:
    holder = None  # of the process's random state
    current = staticmethod(recording.stream)

    def __init__(self):
        self.random_state, self.graphs = torch.get_rng_state(), 0

    def use_own_random_state(self):
        if StandInLane.holder:
            StandInLane.holder.random_state = torch.get_rng_state()
        torch.set_rng_state(self.random_state)
        StandInLane.holder = self

    def capture(self, work):
        graph, lane = recording.Graph(work), StandInLane.holder
        self.graphs += 1

        def replay():
            holder = StandInLane.holder
            lane.use_own_random_state()
            graph.replay()
            holder.use_own_random_state()

        return replay

    def stamp(self, stamps):
        def kernel():
            values = stamps.numpy()
            values[0] += 1
            values[values[0]] = time.perf_counter_ns()

        recording.launch(kernel)

    def reserved_bytes(self):
        return self.graphs << 30

    def spare_bytes(self):
        return (int(os.environ.get("STAND_IN_JOBS_THAT_FIT", 100)) + 0.5) * 2**30

    def wait_for_default_stream(self):
        """A CPU is never behind."""

    wait_for_previous_burst = finish = release_memory = wait_for_default_stream


def install(set_attribute=setattr):
    set_attribute(lanes, "lane_of", functools.cache(lambda device, number: StandInLane()))
    set_attribute(cpu, "has_kernels", lambda device: False)
    set_attribute(products, "has_kernel", lambda *_: False)
    set_attribute(precision, "is_ampere_or_later", lambda device: True)
    set_attribute(backends, "choose", lambda param: NumbaOnCudaTables)
    set_attribute(capture, "underway", lambda: recording.capturing is not None)
