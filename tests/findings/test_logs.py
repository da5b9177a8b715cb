"""Logs from elsewhere: what is accepted, and that all of it gets an answer."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from app.findings import Baseline, diagnose, disturbed
from app.logs.posted import LoggedEpochs
from optbench.schema.measures import Epoch, Evidence, Phases
from tests.findings.runs import environment, job, step

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def judge(*epochs):
    return LoggedEpochs.model_validate({"epochs": list(epochs)}).diagnose()


def test_our_own_results_are_judged_alike():
    epochs = job(optimizer=step(1, 4))
    assert judge(*(epoch.model_dump(mode="json") for epoch in epochs)) == diagnose(epochs)


def test_epochs_are_numbered_on_from_the_last_number():
    log = [{"epoch": 0, "seconds": 7}, *({"seconds": s} for s in (7, 9, 19, 34))]
    assert judge(*log).findings[0].first_epoch == 2


@pytest.mark.parametrize(
    ("losses", "first_epoch"),
    [
        ([0.9, 0.5, None], 3),
        ([0.9, math.nan, math.nan], 2),
        ([0.9, 0.5, math.inf], 3),
        ([0.9, "NaN"], 2),
        ([math.nan], 1),
        ([None, None], None),
        ([None] * 5, 1),
        ([0.9, None, 0.5], None),
        ([0.9, None, None, 0.5, None], None),
    ],
)
@pytest.mark.parametrize("field", ["train_loss", "val_loss"])
def test_divergence_or_a_gap(field, losses, first_epoch):
    findings = judge(*({field: loss} for loss in losses)).findings
    expected = [("divergence", first_epoch)] if first_epoch else []
    assert [(finding.kind, finding.first_epoch) for finding in findings] == expected


def test_a_missing_loss_is_not_divergence():
    assert judge({"train_loss": 0.9}, {"seconds": 1}).findings == []
    unvalidated = {"train_loss": 0.8, "val_loss": None}
    assert judge({"train_loss": 0.9, "val_loss": 1}, unvalidated).findings == []


def rows(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_null_losses_were_not_logged_if_the_model_learns_or_every_measure_is_null():
    for accuracies in [0.5, 0.6, 0.7, 0.8, 0.9], [None] * 5:
        diagnosis = judge(*rows(train_loss=[None] * 5, val_accuracy=accuracies))
        assert diagnosis.findings == [] and "Every loss is null" in diagnosis.notes[0]


def test_a_validation_loss_that_alone_ends_as_nan_is_noted():
    diagnosis = judge(*rows(train_loss=[3, 2, 1], val_loss=[3, math.nan, math.nan]))
    assert diagnosis.findings == [] and "not finite from epoch 2" in diagnosis.notes[0]


def test_a_closing_test_row_is_not_divergence():
    trained = rows(train_loss=[0.9, 0.5, 0.3, 0.2, 0.15])
    for closing in ({"val_loss": 0.2}, {"test_accuracy": 0.9}):
        assert judge(*trained, {"train_loss": None} | closing).findings == []


def test_zeros_stand_for_not_validated_unless_they_end_the_run():
    falling = [5, 4, 3, 2.5, 2.2, 2.1, 2, 1.9]
    diagnosis = judge(*rows(train_loss=falling, val_loss=[0] * 4 + [3, 3, 2.8, 2.7]))
    assert diagnosis.findings == [] and "Zeros in val_loss" in diagnosis.notes[0]
    assert judge(*rows(train_loss=falling, val_accuracy=[0, 0, 0.5] * 2 + [0, 0])).findings == []
    assert judge(*rows(val_accuracy=[0.01, 0.3, 0.5, 0.6, 0, 0, 0, 0])).regression


def test_a_trainers_zero_losses_are_divergence_and_a_converged_ones_are_not():
    assert judge(*rows(train_loss=[2, 1.5, 1.4, 0, 0, 0])).findings[0].kind == "divergence"
    assert judge(*rows(train_loss=[2, 0.1, 0.001, 0, 0, 0])).findings == []
    assert judge(*rows(train_loss=[2, 1.5, 0, 1.3, 1.2, 1.1])).findings == []


def test_a_resume_keeps_the_later_rows():
    log = rows(epoch=[1, 2, 3, 4, 3, 4, 5, 5], train_loss=[3, 2, 50, math.nan, 1.5, 1.2, 9, 1.1])
    diagnosis, epochs = LoggedEpochs(epochs=log).judge()
    assert [epoch.train_loss for epoch in epochs] == [3, 2, 1.5, 1.2, 1.1]
    assert diagnosis.findings == [] and "resume" in diagnosis.notes[0]


@pytest.mark.parametrize(
    ("columns", "seconds"),
    [
        ({"seconds": [20.5, 44, 68.5]}, [20.5, 23.5, 24.5]),
        ({"seconds": [90, 100, 110, 120, 130, 140] + [150 + 10 * i for i in range(130)]}, None),
        ({"seconds": [50, 100, 200, 300], "epoch": [5, 10, 20, 30]}, [None, 10, 10, 10]),
        ({"seconds": [10, 20, 30, 40, 50, 60, 10, 20, 30]}, [10] * 6 + [None, 10, 10]),
    ],
)
def test_running_totals_are_differenced(columns, seconds):
    diagnosis, epochs = LoggedEpochs(epochs=rows(**columns)).judge()
    assert [epoch.seconds for epoch in epochs] == (seconds or [None] + [10] * 135)
    assert not diagnosis.regression and "running totals" in diagnosis.notes[0]


def test_a_slowdown_shows_in_totals_and_is_not_taken_for_them():
    totals = judge(*rows(seconds=[7, 14, 23, 42, 76]))
    assert totals.findings[0].evidence["seconds_after"] == 34
    for seconds in [7, 19, 34], [10, 12, 14, 16, 18, 20, 22]:
        assert judge(*rows(seconds=seconds)).regression
    assert (
        LoggedEpochs(epochs=rows(seconds=[9, 18, 27, 36, 45]), times="each").diagnose().regression
    )


def test_whole_seconds_need_more_than_one_second():
    coarse = judge(*rows(seconds=[1] * 5 + [2] * 5))
    assert coarse.findings == [] and "too coarse" in coarse.notes[-1]
    assert judge(*rows(seconds=[1] * 5 + [3] * 5)).regression
    assert judge(*rows(seconds=[1.01] * 5 + [2.02] * 5)).regression


def test_a_short_first_row_and_longer_rows_are_no_slowdown():
    assert judge(*rows(seconds=[3.3] + [40.2] * 8)).findings == []
    uneven = step(10.5, 21.0)
    assert judge(*rows(seconds=uneven, steps=step(100, 200))).findings == []
    assert judge(*rows(seconds=[10.5] * 12, steps=step(200, 100))).findings == []
    assert judge(*rows(seconds=uneven, step=range(100, 1300, 100))).regression


def test_a_staircase_names_the_workload_and_a_ramp_does_not():
    stairs = judge(*rows(seconds=[10.5] * 8 + [21.5] * 8 + [43.5] * 8))
    assert "workload" in stairs.findings[0].message
    ramp = judge(*rows(seconds=[10.5 + i / 3 for i in range(24)]))
    assert "workload" not in ramp.findings[0].message


def test_a_misspelt_field_is_named():
    diagnosis = judge(*[{"secs": 1}] * 9)
    assert not diagnosis.judged and "'secs'" in diagnosis.notes[-1]


@pytest.mark.parametrize(
    ("epochs", "complaint"),
    [
        ([{"seconds": -1}], "greater than or equal to 0"),
        ([{"seconds": math.inf}], "finite"),
        ([{"seconds": 10**400}], "number"),
        ([{"phases": {"data": -1}}], "data must be from 0"),
        ([{"evidence": {"memory_bytes": 10**400}}], "memory_bytes must be from 0"),
        ([{"val_accuracy": 97.5}], "divide percentages"),
        ([{"epoch": 3}, {"epoch": 2}, {"epoch": 1}], "2 follows 3"),
        ([{"epoch": 10**30}], "less than or equal"),
        ([{}] * 10_001, "at most 10000"),
    ],
)
def test_bad_logs_are_refused_clearly(epochs, complaint):
    with pytest.raises(ValidationError, match=complaint):
        judge(*epochs)


def entries(numbers, counts):
    readings = {
        name: st.none() | (counts if field.annotation == int | None else numbers)
        for name, field in Evidence.model_fields.items()
        if name not in ("resumed", "gpu_throttle_reasons")
    } | {"resumed": st.booleans(), "gpu_throttle_reasons": st.just(["sw_power_cap"])}
    losses = st.none() | st.floats()
    return st.fixed_dictionaries(
        {"seconds": st.none() | st.sampled_from([1, 2, 9, 1e308]) | numbers},
        optional={
            "train_loss": losses,
            "val_loss": losses,
            "val_accuracy": st.floats(0, 1),
            "phases": st.fixed_dictionaries(
                dict.fromkeys(Phases.model_fields, st.none() | numbers)
            ),
            "evidence": st.fixed_dictionaries({}, optional=readings),
        },
    )


# Repeating each entry makes the steps that reach the detectors' later branches.
logs = st.lists(
    st.tuples(
        entries(st.sampled_from([0, 5e-324, 1, 3]) | st.floats(0, 2**53), st.integers(0, 2**53)),
        st.integers(1, 4),
    ),
    max_size=5,
).map(lambda parts: [entry for entry, repeats in parts for _ in range(repeats)])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(logs, logs)
def test_any_valid_log_gets_a_finite_answer(log, other):
    json.dumps(judge(*log).model_dump(), allow_nan=False)
    ours, theirs = ([Epoch(epoch=i, **e) for i, e in enumerate(run, 1)] for run in (log, other))
    baselines = [Baseline("b", theirs, environment())]
    diagnosis = diagnose(ours, environment=environment(), baselines=baselines)
    json.dumps(diagnosis.model_dump(), allow_nan=False)
    assert disturbed(ours) in (True, False)
