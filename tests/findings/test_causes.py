"""With evidence: which phase, which cause, and who is to blame."""

import re

import numpy as np
import pytest

from app.findings import diagnose, disturbed
from tests.findings.runs import MIB, SHARES, job, kinds, only, plain, step

GROWING = np.linspace(1, 5, 12)
LEAKING = [(500 + 40 * i) * MIB for i in range(12)]


def verdict(epochs):
    [finding] = [f for f in diagnose(epochs).findings if f.kind == "slowdown"]
    return finding.blame, finding.phase, finding.cause


def test_a_healthy_job_has_nothing_to_report():
    diagnosis = diagnose(job())
    assert (diagnosis.findings, diagnosis.notes, diagnosis.judged) == ([], [], True)


@pytest.mark.parametrize(
    ("phase", "factor"), [("data", 8), ("forward", 2), ("backward", 2), ("optimizer", 3)]
)
def test_the_slow_phase_is_named(phase, factor):
    epochs = job(**{phase: step(1, factor)})
    assert verdict(epochs) == ("run", phase, "unknown")
    assert only(epochs).first_epoch == 7


def test_subnormals_are_the_cause_when_the_time_moves_with_them():
    epochs = job(optimizer=GROWING, subnormal_state=np.linspace(0, 0.12, 12))
    assert verdict(epochs) == ("run", "optimizer", "subnormals")


def test_subnormal_weights_slow_both_passes():
    epochs = job(forward=step(1, 4), backward=step(1, 4), subnormal_weights=step(0, 0.2))
    assert verdict(epochs) == ("run", "backward", "subnormals")


def test_subnormals_that_cost_nothing_are_no_finding_and_no_cause():
    early = step(0, 0.12, at=2)
    assert kinds(job(subnormal_state=early)) == []
    assert verdict(job(optimizer=GROWING, subnormal_state=early))[2] == "unknown"
    assert verdict(job(forward=GROWING, subnormal_state=GROWING / 50))[2] == "unknown"


def test_a_leak_is_the_cause_when_the_time_moves_with_it():
    epochs = job(optimizer=GROWING, memory_bytes=LEAKING)
    assert verdict(epochs) == ("run", "optimizer", "memory_growth")
    assert kinds(job(memory_bytes=LEAKING)) == ["memory_growth"]


@pytest.mark.parametrize(
    ("evidence", "cause"),
    [
        ({"waiting": step(0, 1)}, "contention"),
        ({"waiting": step(0, 30), "optimizer": step(1, 3)}, "contention"),
        ({"waiting": step(0, 1), "memory_bytes": LEAKING}, "contention"),
        ({"machine": step(1, 1.5), "steal_seconds": step(0, 0.5)}, "contention"),
        ({"waiting": step(0, 1), "cpu_throttled_seconds": step(0, 1)}, "throttling"),
        (
            {
                "machine": step(1, 1.5),
                "gpu_clock_mhz": step(1800, 1200),
                "gpu_throttle_reasons": step([], ["hw_thermal_slowdown"]),
            },
            "throttling",
        ),
        ({"optimizer": step(1, 6), "gpu_other_processes": step(0, 1)}, "contention"),
        ({"optimizer": step(1, 30), "gpu_other_processes": step(0, 1)}, "contention"),
        ({"optimizer": step(1, 6), "gpu_other_processes": 1}, "contention"),  # idle, then busy
        ({"machine": step(1, 1.6)}, "unknown"),
        ({"machine": step(1, 1.6), "subnormal_state": step(0, 0.1)}, "unknown"),
    ],
)
def test_the_machine_is_blamed(evidence, cause):
    blame, _, found = verdict(job(**evidence))
    assert (blame, found) == ("machine", cause)
    assert diagnose(job(**evidence)).regression == ("memory_bytes" in evidence)


@pytest.mark.parametrize("waiting", [1, step(0, 1), [0, 1, 0.3, 0, 0.8, 0.1] * 2])
def test_a_busy_machine_does_not_excuse_a_fault(waiting):
    finding = diagnose(job(optimizer=step(1, 8), waiting=waiting)).findings[0]
    assert (finding.blame, finding.phase) == ("run", "optimizer")


@pytest.mark.parametrize("growth", [np.linspace(1, 1.74, 12), step(1, 1.74)])
@pytest.mark.parametrize(
    ("machine", "also"),
    [
        ({}, []),
        ({"machine": step(1, 0.7, at=11)}, []),
        ({"machine": step(1, 1.74, at=11)}, [("machine", None, "unknown")]),
        ({"waiting": step(0, 0.2, at=4), "data": 0.2}, [("machine", None, "contention")]),
    ],
)
def test_a_phase_is_judged_against_the_others_whatever_the_machine_does(growth, machine, also):
    factor = 2.5 if "waiting" in machine else 1
    findings = diagnose(job(optimizer=np.power(growth, factor), **machine)).findings
    blames = [(f.blame, f.phase, f.cause) for f in findings]
    assert blames == [("run", "optimizer", "unknown"), *also]


def test_subnormals_are_found_while_the_machine_speeds_up():
    share = np.geomspace(1e-5, 0.002, 12)
    epochs = job(forward=1 + 400 * share, machine=np.linspace(1, 0.7, 12), subnormal_weights=share)
    assert verdict(epochs) == ("run", "forward", "subnormals")
    assert re.search(r"Whole epochs take \d+% less time", only(epochs).message)


def test_a_small_lag_counts_only_if_subnormals_moved_with_it():
    lag, share = step(1, 1.3, at=3), step(0, 0.015, at=3)
    assert verdict(job(optimizer=lag, subnormal_state=share)) == ("run", "optimizer", "subnormals")
    assert kinds(job(optimizer=lag)) == []


def test_a_lag_from_subnormals_that_has_passed_is_a_note():
    share = [0, 0.005, 0.01] + [0.015] * 11
    diagnosis = diagnose(
        job(14, optimizer=[1, 1.2, 1.4] + [1.6] * 5 + [1] * 6, subnormal_state=share)
    )
    assert diagnosis.findings == [] and "as numbers turned subnormal" in diagnosis.notes[0]
    assert diagnose(job(14, subnormal_state=share)).notes == []


def test_phases_that_speed_up_do_not_make_the_rest_slow():
    assert kinds(job(forward=step(1, 0.4, at=4), backward=step(1, 0.4, at=4))) == []


@pytest.mark.parametrize(
    "change",
    [
        {"backward": step(1, 1.27, at=4), "machine": step(1, 0.85, at=4)},
        {"optimizer": step(1, 2, at=4)},
        {"forward": step(1, 3), "backward": step(1, 3)},
    ],
)
def test_a_slowdown_must_cost_more_than_a_machines_jitter(change):
    assert diagnose(job(**change)).regression
    assert not diagnose(job(seconds=0.002, **change)).regression


def test_short_epochs_are_blamed_once_their_loss_adds_up():
    assert verdict(job(60, seconds=0.002, optimizer=step(1, 6, 10, 60)))[:2] == ("run", "optimizer")


@pytest.mark.parametrize("seconds", [0.001, 1])
def test_a_phase_that_only_gained_less_than_the_others_is_no_slowdown(seconds):
    cold = {phase: step(6, 1, at=2) for phase in ("data", "forward", "optimizer")}
    assert kinds(job(seconds=seconds, backward=step(1.3, 1, at=2), **cold)) == []


def test_waits_that_land_in_one_phase_are_the_machines():
    epochs = job(waiting=step(0, 0.5, at=4))
    for epoch in epochs[8:]:
        for phase, share in SHARES.items():
            setattr(epoch.phases, phase, share + 0.5 * (phase == "backward"))
    assert verdict(epochs)[::2] == ("machine", "contention")


def paused(epochs, *numbers, seconds=60):
    for epoch in epochs:
        epoch.evidence.step_seconds_p90 = epoch.seconds / 400
        if epoch.epoch in numbers:
            epoch.seconds += seconds
            epoch.phases.optimizer += seconds
    return epochs


@pytest.mark.parametrize(("count", "numbers"), [(12, [5]), (12, [11, 12]), (1, [1]), (3, [1])])
def test_a_pause_is_the_machines_and_spoils_the_times(count, numbers):
    epochs = paused(job(count), *numbers)
    finding = only(epochs)
    assert (finding.blame, finding.cause, finding.first_epoch) == ("machine", "pause", numbers[0])
    assert finding.evidence["paused_seconds"] == pytest.approx(60 * len(numbers), abs=0.1)
    assert disturbed(epochs) and diagnose(epochs).judged == (count >= 5)


def test_waiting_in_every_epoch_and_a_burst_of_work_are_no_pause():
    assert verdict(paused(job(), *range(7, 13), seconds=2))[:2] == ("run", "optimizer")
    burst = paused(job(), 5)
    burst[4].evidence.cpu_seconds += 60
    assert kinds(burst) == [] and not disturbed(burst)


def test_phases_without_readings_of_the_machine_are_times_alone():
    epochs = job(machine=step(1, 1.5), cpu_seconds=None, run_queue_wait_seconds=None)
    assert verdict(epochs)[0] == "run"


def test_epochs_after_a_resume_are_not_a_slowdown():
    slow = step(1, 9, at=11)
    assert kinds(job(optimizer=slow)) == ["slowdown"]
    assert kinds(job(optimizer=slow, resumed=step(None, True, at=11))) == []


def test_a_resume_on_fewer_threads_is_noted_and_not_flagged():
    diagnosis = diagnose(job(backward=step(1, 2, at=9), threads=step(2, 1, at=9)))
    assert diagnosis.findings == [] and "thread count" in diagnosis.notes[0]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({}, False),
        ({"waiting": 0.04}, False),
        ({"waiting": [0] * 11 + [1]}, False),
        ({"cpu_throttled_seconds": 0.9}, False),  # of other processes: this one never stopped
        ({"gpu_clock_mhz": step(1800, 900, at=2), "gpu_throttle_reasons": [[]] * 12}, False),
        ({"waiting": 0.5}, True),
        ({"waiting": step(0, 3, at=9)}, True),
        ({"steal_seconds": 0.3}, True),
        ({"gpu_other_processes": 0}, False),
        ({"gpu_other_processes": [0] * 11 + [1]}, True),
    ],
)
def test_disturbed(evidence, expected):
    assert disturbed(job(**evidence)) == expected


def test_times_alone_are_never_disturbed():
    assert not disturbed([]) and not disturbed(plain(seconds=[1, 9, 9]))


def test_a_steadily_busy_machine_is_noted():
    diagnosis = diagnose(job(waiting=1))
    assert diagnosis.findings == [] and "busy" in diagnosis.notes[0]


@pytest.mark.parametrize(
    ("mebibytes", "first_epoch"),
    [
        ([500, 540, 580, 620], 2),
        ([829, 831, 831, 837, 844, 852, 871, 878, 879, 886], 4),
        ([500] * 40 + [520, 540, 560, 580, 600], 41),
        ([500 + 30 * (i // 3) for i in range(20)], 3),
    ],
)
def test_a_leak_is_found_and_dated(mebibytes, first_epoch):
    finding = only(job(len(mebibytes), memory_bytes=[m * MIB for m in mebibytes]))
    assert finding.kind == "memory_growth" and abs(finding.first_epoch - first_epoch) <= 1


@pytest.mark.parametrize(
    "mebibytes",
    [
        [500, 700, 760, 780, 784, 785, 785, 785],
        [500, 500, 500, 500, 900, 900, 900, 900],
        [500, 560, 620, 500, 560, 620, 500, 560],
        [500, 501, 502, 503, 504, 505, 506, 507],
    ],
)
def test_warm_up_jumps_and_garbage_are_no_leak(mebibytes):
    assert kinds(job(len(mebibytes), memory_bytes=[m * MIB for m in mebibytes])) == []


def test_a_resume_does_not_hide_a_leak():
    resumed = [index == 6 for index in range(12)]
    assert kinds(job(memory_bytes=LEAKING[:6] * 2, resumed=resumed)) == ["memory_growth"]
