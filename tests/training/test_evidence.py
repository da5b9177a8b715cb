import itertools
import sys
from types import SimpleNamespace

import pytest
import torch

from app.hosting import machine
from tests.training.support import DEVICES, Hoarder, plug_in
from workers.training.machine import heap, instruments
from workers.training.machine.instruments import subnormal_share
from workers.training.stepping import clock


@pytest.mark.parametrize("device", DEVICES)
def test_an_epoch_carries_its_evidence(start, device):
    (epoch,) = start(device, epochs=1).epochs()
    evidence, phases = epoch.evidence, epoch.phases.model_dump()
    assert min(phases.values()) > 0
    assert sum(phases.values()) == pytest.approx(epoch.seconds)
    assert 0 < evidence.step_seconds_p10 <= evidence.step_seconds_p99 < epoch.seconds
    assert evidence.peak_memory_bytes >= evidence.memory_bytes > 0
    assert (evidence.subnormal_weights, evidence.subnormal_state, evidence.threads) == (0, 0, 1)
    assert evidence.cpu_seconds > 0
    assert (evidence.steal_seconds is not None) == (sys.platform == "linux")
    assert (evidence.gpu_clock_mhz is not None) == (device != "cpu")


def test_time_goes_to_the_phase_that_spent_it_and_evaluation_to_none(start, monkeypatch):
    now = SimpleNamespace(seconds=0.0)

    def spend(seconds):
        now.seconds += seconds

    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: now.seconds))
    run = start(precision="bf16", epochs=1, tick=lambda: spend(1))
    run.learner.model.register_forward_hook(lambda *_: spend(10))
    next(run.learner.model.parameters()).register_hook(lambda _: spend(100))
    run.learner.optimizer.register_step_post_hook(lambda *_: spend(1000))
    (epoch,) = run.epochs()
    assert list(epoch.phases.model_dump().values()) == [4, 40, 400, 4000]
    assert (epoch.seconds, epoch.evidence.step_seconds_p50) == (4444, 1111)


def test_a_plug_ins_subnormal_state_shows(start):
    first, second = (epoch.evidence for epoch in start(**plug_in(Hoarder)).epochs())
    assert (first.subnormal_state, second.subnormal_state) == (1 / 5, 1 / 9)


def test_an_optimizer_without_state_has_no_share(start):
    (epoch,) = start(optimizer="sgd", epochs=1).epochs()
    assert "subnormal_state" not in epoch.evidence.model_dump()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_subnormals_are_told_from_their_neighbours(dtype):
    tiny, eps = torch.finfo(dtype).tiny, torch.finfo(dtype).eps
    values = [
        0,
        -0.0,
        tiny,
        -tiny,
        torch.inf,
        torch.nan,
        1,
        tiny * eps,
        -tiny / 2,
        tiny * (1 - eps),
    ]
    tensor = torch.tensor(values * 10, dtype=dtype).view(10, 10)
    assert (
        subnormal_share([{"a": tensor, "step": torch.tensor(1.0), "b": [tensor.T[:, ::2]]}]) == 0.3
    )


@pytest.fixture
def move_proc(monkeypatch):
    def move(folder):
        for module in instruments, machine:
            monkeypatch.setattr(module, "PROC", folder)

    monkeypatch.setattr(instruments, "_cpu_stat_files", instruments._cpu_stat_files.__wrapped__)
    return move


@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_getaffinity")
@pytest.mark.parametrize(
    ("group", "folder", "key", "unit"),
    [("0::/lab/job", "lab", "throttled_usec", 10**6), ("3:cpu:/", "cpu", "throttled_time", 10**9)],
)
def test_machine_readings_are_differences(
    tmp_path, monkeypatch, move_proc, group, folder, key, unit
):
    move_proc(tmp_path / "proc")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(instruments.os, "sched_getaffinity", lambda _: {0, 2})

    def set_counters(seconds):
        cores = (f"cpu{n} 1 1 1 1 1 1 1 {100 * seconds * (n + 1) ** 2} 0 0\n" for n in range(3))
        files = {
            "proc/stat": "".join(itertools.chain(cores, "intr 0\n")),
            "proc/self/cgroup": group,
            "proc/self/task/1/schedstat": f"5 {seconds * 10**9} 5",
            "proc/self/task/2/schedstat": f"5 {seconds * 10**9} 5",
            f"cgroup/{folder}/cpu.stat": f"nr_throttled 9\n{key} {3 * seconds * unit}",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    meter = instruments.Instruments(torch.device("cpu"), heap.MemoryGauge())
    set_counters(7)
    meter.start()
    set_counters(8)
    readings = meter.stop()
    assert readings["run_queue_wait_seconds"] == pytest.approx(2)
    assert readings["steal_seconds"] == pytest.approx((1 + 9) / 2)
    assert readings["cpu_throttled_seconds"] == pytest.approx(3)


def test_readings_that_the_platform_lacks_are_absent(tmp_path, move_proc):
    move_proc(tmp_path / "none")
    meter = instruments.Instruments(torch.device("cpu"), heap.MemoryGauge())
    meter.start()
    assert meter.stop().keys() == {"cpu_seconds", "memory_bytes", "peak_memory_bytes"}
