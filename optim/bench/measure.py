"""Times the contenders of one cell in turns, so that a change in the machine reaches them all."""

import gc
import itertools
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from optim.bench.contenders import Factory
from optim.bench.results import SUBJECTS, YARDSTICK, Timing
from optim.bench.shapes import Shape

ROUNDS = 9
MIN_STEPS = 2  # timed in each round, after one that is not


def _clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


@contextmanager
def _peak_memory(device: torch.device) -> Iterator[list[int]]:
    """Measure torch's peak allocation above the level at entry, and put it in the list on exit."""
    peak: list[int] = []
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        yield peak
        peak.append(torch.cuda.max_memory_allocated(device) - before)
        return
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces each start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        yield peak
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    peak.append(max(itertools.accumulate(changes, initial=0)))


class Runner:
    """Steps one contender, on weights and gradients of its own."""

    def __init__(self, make: Factory, weights: list[Tensor], grads: list[list[Tensor]]) -> None:
        self.device = weights[0].device
        self.params: list[Tensor] = [nn.Parameter(weight.clone()) for weight in weights]
        self.grads = itertools.cycle([[grad.clone() for grad in turn] for turn in grads])
        with _peak_memory(self.device) as peak:
            self.optimizer = make(self.params)
            getattr(self.optimizer, "train", lambda: None)()
            self.step()
            self.step()
        self.peak_memory = peak[0]
        self.rounds: list[list[float]] = []

    def step(self) -> float:
        for param, grad in zip(self.params, next(self.grads), strict=True):
            param.grad = grad
        start = _clock(self.device)
        self.optimizer.step()
        return _clock(self.device) - start

    def take_turn(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        self.step()  # refills the caches that the last contender took over
        times: list[float] = []
        while len(times) < MIN_STEPS or time.perf_counter() < end:
            times.append(self.step())
        self.rounds.append(times)

    def least_traffic(self) -> int:
        """Count the bytes to read each gradient, and to read and write weights and state, once."""
        total = 0
        for param in self.params:
            state = self.optimizer.state.get(param, {}).values()
            full = [t for t in state if isinstance(t, Tensor) and t.shape == param.shape]
            total += 3 * param.nbytes + 2 * sum(tensor.nbytes for tensor in full)
        return total


def measure(
    makers: Mapping[str, Factory],
    shapes: list[Shape],
    dtype: torch.dtype,
    device: torch.device,
    seconds: float,
    fresh_gradients: bool,
) -> list[Timing]:
    generator = torch.Generator().manual_seed(0)

    def draw(scale: float) -> list[Tensor]:
        return [(scale * torch.randn(s, generator=generator)).to(device, dtype) for s in shapes]

    weights, grads = draw(0.1), [draw(0.01) for _ in range(1 + fresh_gradients)]
    runners = {name: Runner(make, weights, grads) for name, make in makers.items()}
    del weights, grads
    order = list(runners.values())
    gc.collect()
    for turn in range(ROUNDS):
        for runner in order[turn % len(order) :] + order[: turn % len(order)]:
            runner.take_turn(seconds / ROUNDS)

    times = {name: np.concatenate(runner.rounds) * 1e6 for name, runner in runners.items()}
    medians = {name: float(np.median(steps)) for name, steps in times.items()}
    peers = [name for name in runners if name not in (*SUBJECTS, YARDSTICK)]
    fastest = min(peers, key=medians.__getitem__, default=YARDSTICK)
    traffic = order[0].least_traffic()
    return [
        Timing(
            implementation=name,
            steps=len(times[name]),
            mean_us=float(times[name].mean()),
            p50_us=medians[name],
            p90_us=float(np.percentile(times[name], 90)),
            p99_us=float(np.percentile(times[name], 99)),
            round_us=[float(np.median(steps)) * 1e6 for steps in runner.rounds],
            peak_memory_bytes=runner.peak_memory,
            bytes_per_second=(runner.least_traffic() if name == YARDSTICK else traffic)
            / medians[name]
            * 1e6,
            fastest_peer=fastest,
            speedup=medians[fastest] / medians[name],
        )
        for name, runner in runners.items()
    ]


def copy_bandwidth(device: torch.device) -> float:
    """Measure the bytes read and written a second by a copy that is too large for the caches."""
    source = torch.ones(1 << 26, device=device)
    target = source.clone()

    def copy() -> float:
        start = _clock(device)
        target.copy_(source)
        return _clock(device) - start

    return 2 * source.nbytes / min(copy() for _ in range(5))
