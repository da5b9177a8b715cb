"""A run against other runs."""

import numpy as np
import pytest

from app.findings import Baseline, diagnose
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Hardware
from tests.findings.runs import environment, job

UPGRADED = environment(versions={"torch": "2.10.0"}, fingerprints={"data": "a", "optimizer": "b"})


def against(epochs, *earlier, ours=None, theirs=None):
    baselines = [Baseline(f"b{i}", run, theirs or environment()) for i, run in enumerate(earlier)]
    return diagnose(epochs, environment=ours or environment(), baselines=baselines)


def test_a_slower_phase_is_named_with_what_changed():
    diagnosis = against(job(optimizer=3), job(seed=1), ours=UPGRADED)
    [finding] = diagnosis.findings
    assert (finding.kind, finding.phase) == ("slower_than_baseline", "optimizer")
    assert finding.evidence["baseline"] == "b0"
    assert finding.evidence["ratio"] == pytest.approx(1.4, abs=0.02)
    assert "torch 2.9.0 → 2.10.0, the optimizer's code" in finding.message
    assert diagnosis.regression


@pytest.mark.parametrize(
    "noise", [{}, {"machine": 0.5}, {"machine": 1.25}, {"machine": 1.7}, {"waiting": 3}]
)
def test_the_machines_noise_is_no_regression(noise):
    assert against(job(**noise), job(seed=1)).findings == []


def test_several_slower_phases_count_if_gross_or_uneven_after_a_change():
    even = against(job(machine=1.5), job(), ours=UPGRADED)
    assert not even.regression and "slower machine" in even.notes[0]
    assert against(job(forward=1.5, backward=1.5), job(), ours=UPGRADED).regression
    assert against(job(machine=3), job()).regression


def test_a_difference_within_a_machines_jitter_is_not_compared():
    diagnosis = against(job(seconds=0.002, machine=3), job(seconds=0.002))
    assert not diagnosis.regression and "too short" in diagnosis.notes[0]


def test_a_neighbour_on_the_gpu_is_no_regression():
    assert against(job(optimizer=30, gpu_other_processes=1), job()).findings == []


def test_a_slower_phase_shows_on_a_busy_machine():
    assert against(job(optimizer=8, waiting=1), job()).findings[0].phase == "optimizer"


def test_a_run_must_fall_behind_every_baseline():
    assert not against(job(optimizer=3), job(), job(optimizer=3)).regression
    assert not against(job(accuracy=0.9), job(), job(accuracy=0.9)).regression
    assert against(job(optimizer=3), job(), job(1)).regression


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"hardware": Hardware(device="cpu", name="EPYC", threads=8)}, "other hardware"),
        ({"emulated": True}, "emulated"),
        ({"launch": "replayed"}, "its steps were replayed, and these eager"),
        ({"launch": "shared"}, "shared its GPU"),
        ({"steps_per_epoch": 40}, "40 steps"),
    ],
)
def test_unlike_times_are_not_compared_but_accuracy_is(change, reason):
    diagnosis = against(job(optimizer=9, accuracy=0.9), job(), theirs=environment(**change))
    assert [finding.kind for finding in diagnosis.findings] == ["worse_than_baseline"]
    assert reason in diagnosis.notes[0]


def test_only_shared_epochs_are_compared():
    curve = np.linspace(0.5, 0.97, 12)
    assert against(job(4, accuracy=curve), job(accuracy=curve)).findings == []
    assert against(job(accuracy=curve), job(4, accuracy=curve)).findings == []


def test_lower_accuracy_is_dated():
    [finding] = against(job(accuracy=[0.97] * 5 + [0.93] * 7), job()).findings
    assert (finding.kind, finding.first_epoch) == ("worse_than_baseline", 6)
    assert "93.00% against 97.00%" in finding.message


@pytest.mark.parametrize("accuracy", [0.99, 0.964, [0.97] * 11 + [0.9]])
def test_a_seeds_luck_is_not_worse(accuracy):
    assert against(job(accuracy=accuracy), job()).findings == []


def test_the_test_set_must_not_contradict_the_validation_set():
    def tested(validation, test):
        return [e.model_copy(update={"test_accuracy": test}) for e in job(accuracy=validation)]

    assert against(tested(0.95, 0.95), tested(0.97, 0.97)).regression
    assert not against(tested(0.95, 0.97), tested(0.97, 0.97)).regression


def with_specs(epochs, earlier, **changes):
    fields = {"dataset": "mnist", "model": "mlp", "optimizer": "adam", "label": "old"}
    fields |= {"validation_size": 1, "train_size": 1, "hyperparameters": {"lr": 0.001, "eps": 1e-8}}
    baseline = Baseline("7", earlier, environment(), JobSpec(**fields))
    spec = JobSpec(**fields | {"label": "new"} | changes)
    return diagnose(epochs, environment=environment(), spec=spec, baselines=[baseline])


def test_the_settings_that_differ_and_the_quoted_figure_are_named():
    changes = {"hyperparameters": {"lr": 0.025, "eps": 1e-8}, "schedule": "cosine"}
    [finding] = with_specs(job(accuracy=0.9), job(), **changes).findings
    assert finding.evidence["changed"] == ["lr 0.001 → 0.025", "schedule constant → cosine"]
    assert "lr 0.001 → 0.025" in finding.message
    assert "median validation accuracy of epochs 10 to 12 is 90.00%" in finding.message


def test_a_better_or_faster_job_is_told_so():
    other = {"optimizer": "sgd", "hyperparameters": {"lr": 0.1, "momentum": 0.9}}
    diagnosis = with_specs(job(optimizer=0.1), job(optimizer=4, accuracy=0.9), **other)
    faster, better, changed = diagnosis.notes
    assert diagnosis.findings == [] and "faster than job 7" in faster
    assert "better than job 7" in better and "97.00% against 90.00%" in better
    assert changed.endswith("optimizer adam → sgd, lr 0.001 → 0.1.")


def test_nothing_in_common_is_said():
    for diagnosis in against([], job()), against(job(), []):
        assert sum("not compared with job b0" in note for note in diagnosis.notes) == 2
    assert "classes" in against(job(accuracy=0.5), job(), ours=environment(classes=100)).notes[0]
