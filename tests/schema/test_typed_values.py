"""A typed text means the same on the command line, in a form and in a study file."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.web.forms.draft import Draft
from optbench.cli.requests import take_fields
from optbench.client.study_file import StudyFile
from optbench.schema import typed
from optbench.schema.fields import described
from optbench.schema.job import JobRequest

FIELDS = described(JobRequest)


def on_the_command_line(name, text, _):
    if name in FIELDS:
        return take_fields([FIELDS[name]], {name: text}).get(name)
    options = {"lr": None, "hyperparameters": [f"{name}={text}"]}
    return take_fields([FIELDS["hyperparameters"]], options)["hyperparameters"][name]


def in_a_form(name, text, _):
    box = name if name in FIELDS else f"optimizers/0/keywords/{name}"
    body = Draft("job", {"optimizers/0/name": "adam", box: text}, {}).body
    return body.get("hyperparameters", body).get(name)


def in_a_file(name, text, folder):
    line = f"{name}: {text}"
    (folder / "study.yaml").write_text(line if name in FIELDS else f"hyperparameters:\n  {line}")
    fields = StudyFile(folder / "study.yaml").fields
    return fields.get("hyperparameters", fields).get(name)


@pytest.mark.parametrize("read", [on_the_command_line, in_a_form, in_a_file])
def test_every_interface_reads_a_text_alike(read, tmp_path):
    expected = {
        ("keyword", "5%"): 0.05,
        ("keyword", "none"): None,
        ("keyword", "NULL"): None,
        ("keyword", '"none"'): "none",
        ("keyword", "010"): 10,
        ("keyword", "1_000"): 1000,
        ("keyword", "1e-3"): 0.001,
        ("keyword", "-.5"): -0.5,
        ("keyword", "True"): True,
        ("keyword", "off"): False,
        ("keyword", "[010, 99%, none]"): [10, 0.99, None],
        ("keyword", "2024-01-01"): "2024-01-01",
        ("keyword", "match_rms_adamw"): "match_rms_adamw",
        ("label_smoothing", "5%"): 0.05,
        ("seed", "010"): 10,
        ("train_size", "1e3"): 1000,
        ("train_size", "none"): None,
        ("augment", "none"): "none",
        ("label", "010"): "010",
        ("label", "none"): "none",
    }
    found = {case: read(*case, tmp_path) for case in expected}
    assert found == expected
    assert all(isinstance(found[case], type(value)) for case, value in expected.items())


@pytest.mark.parametrize("text", ["0,05", "0,9, 0,99", "[0.9, 0,99%]"])
def test_a_decimal_comma_is_explained(text):
    with pytest.raises(ValueError, match="with a point"):
        typed.value(text)


NUMBERS = st.integers(-(10**9), 10**9) | st.floats(allow_nan=False, allow_infinity=False)
SCALARS = st.none() | st.booleans() | NUMBERS | st.text() | st.sampled_from(["none", "No", "5%"])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(SCALARS | st.lists(SCALARS, max_size=3))
def test_what_is_written_exactly_reads_back(value):
    assert repr(typed.value(typed.exact(value))) == repr(value)
