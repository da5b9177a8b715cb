"""Memory readings, in a process of their own, as a job's are.

In the tests' process, the threads that earlier tests left give back their stacks at any time.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from optbench.schema.job import JobSpec
from tests.training.conftest import SMALL_JOB
from tests.training.support import Hoarder, plug_in
from workers.training.machine import heap
from workers.training.run import Run

needs_glibc = pytest.mark.skipif(not heap._mallinfo, reason="needs glibc 2.33")


@pytest.fixture(scope="module")
def apart():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, torch.set_num_threads, (1,)) as process:
        yield lambda *call: process.submit(*call).result()


def gauge_a_freed_tensor():
    heap.reset_heap()
    gauge = heap.MemoryGauge()
    before, _ = gauge.read()
    torch.ones(2**24)
    return before, *gauge.read()


@needs_glibc
def test_memory_that_was_freed_counts_only_in_the_peak(apart):
    before, after, peak = apart(gauge_a_freed_tensor)
    assert abs(after - before) < 2**22
    assert peak - before > 2**25


def hold_and_free_a_tensor():
    heap.reset_heap()
    before = heap.in_use()
    tensor = torch.ones(2**24)
    holding = heap.in_use()
    del tensor
    return before, holding, heap.in_use()


@needs_glibc
def test_memory_that_was_freed_is_room_for_the_next_job(apart):
    before, holding, after = apart(hold_and_free_a_tensor)
    assert holding - before > 2**25
    assert abs(after - before) < 2**22


def hoard(folder):
    run = Run(
        JobSpec(**SMALL_JOB | plug_in(Hoarder)),
        device="cpu",
        threads=1,
        data_dir=folder,
        cache_dir=folder,
        on_stage=lambda _: None,
        tick=lambda: None,
    )
    return [epoch.evidence.memory_bytes for epoch in run.epochs()]


def test_a_plug_ins_hoard_shows(apart, tmp_path):
    first, second = apart(hoard, tmp_path)
    assert second - first > 3 * 2**24
