"""Logs from elsewhere: what is accepted, and that all of it gets an answer."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from app.analysis.findings import Baseline, diagnose, disturbed
from app.analysis.logs.posted import LoggedEpochs
from app.spec.epoch import Epoch, Evidence, Phases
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
        ([{"epoch": 2}, {"epoch": 2}], "2 follows 2"),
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
