"""A typed text means the same on the command line, in a form and in a study file."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.web.forms.draft import Draft
from optbench.cli.exits import UsageError
from optbench.cli.requests import take_fields
from optbench.client.study_file import StudyFile
from optbench.errors import FileError
from optbench.schema import typed
from optbench.schema.fields import described
from optbench.schema.job import JobRequest
from optbench.schema.study import StudyRequest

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


@pytest.mark.parametrize("read", [on_the_command_line, in_a_form, in_a_file])
def test_a_comma_that_may_lie_inside_a_number_never_parts_a_list(read, tmp_path):
    doubtful = [
        *("[0,001, 0,01]", "[0,9, 0,99]", "[0,9,0,99]", "[0,5, 1]", "[0,05]", "[-0,5; 0,5]"),
        *("[1,5e-3, 2,5e-3]", "[1,000]", "[1,024, 2,048]", "[[0,9, 0,99], [0.8, 0.9]]"),
    ]
    for text in doubtful:
        try:
            assert read("keyword", text, tmp_path) is None, text  # a form keeps the error
        except (ValueError, FileError, UsageError) as error:
            assert "one number or two" in str(error)
    plain = ["[0,1]", "[1,2,4]", "[0, 5, 1]", "[0.9,0.99, 0.5]", "[[1,2], [3,4]]", '["0,01", 2]']
    assert [read("keyword", text, tmp_path) for text in plain] == [*map(json.loads, plain)]
    assert typed.value(typed.exact([0, 1, 0, 2])) == [0, 1, 0, 2]


@pytest.mark.parametrize(
    "text",
    [
        "ranges:\n  lr:\n    choices: [0,001, 0,01]",
        "ranges:\n  lr:\n    choices: [\n  0,001,\n  0,01]",
        "epochs: 2\nranges:\n  lr: {low: 0,001, high: 0,1}",
        '{\n"ranges":\n{"momentum": {"choices": [0,9, 0,99]}}}',
    ],
)
def test_a_study_file_names_the_line_of_a_decimal_comma(text, tmp_path):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(FileError, match=r"line 3: .* write 0\.\d+, with a point"):
        StudyFile(tmp_path / "study.yaml")


@pytest.mark.parametrize("text", ["0,001", "0,1|0,01", "1,5|2,5", "0,5, 1,5", "512, 1,024"])
def test_a_sweep_is_not_parted_at_a_comma_inside_a_number(text):
    with pytest.raises(ValueError, match="one number or two"):
        typed.mapping(f"l2={text}")
    with pytest.raises(ValueError, match="one number or two"):
        StudyRequest(optimizers=["adam"], sweep={"l2": text})


NUMBERS = st.integers(-(10**9), 10**9) | st.floats(allow_nan=False, allow_infinity=False)
SCALARS = st.none() | st.booleans() | NUMBERS | st.text() | st.sampled_from(["none", "No", "5%"])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(SCALARS | st.lists(SCALARS, max_size=3))
def test_what_is_written_exactly_reads_back(value):
    assert repr(typed.value(typed.exact(value))) == repr(value)
