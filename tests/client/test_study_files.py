"""Study files as people save them, and their mistakes."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from optbench import RefusedError
from optbench.client import yaml_text
from optbench.client.study_file import StudyFile
from optbench.errors import FileError
from tests.cli.support import Running, read_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "study.yaml"
TEXT = """\
label: naïve 🙂
dataset: mnist-mini
epochs: 3
optimizers:
  - adam
  - name: sgd
    hyperparameters:
      momentum: 0.9
ranges:
  lr: [1e-3, 0.1]
"""
FIELDS = {
    "label": "naïve 🙂",
    "dataset": "mnist-mini",
    "epochs": 3,
    "optimizers": ["adam", {"name": "sgd", "hyperparameters": {"momentum": 0.9}}],
    "ranges": {"lr": [0.001, 0.1]},
}
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(9)
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "study.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        "---\n" + TEXT.replace(": ", ":\t").replace("\n", "\t# a note\n\t\n") + "model:\n...\n",
        TEXT.replace(": ", ":\xa0").replace("  ", "\xa0\xa0"),
        json.dumps(FIELDS, indent="\t").encode("utf-8-sig"),
        json.dumps(FIELDS, separators=(",", ":")),
        yaml.dump(FIELDS | {"ranges": {"lr": (0.001, 0.1)}}),
    ],
    ids=range(8),
)
def test_however_it_is_saved_it_reads_the_same(saved, content):
    assert StudyFile(saved(content)).fields == FIELDS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{label: no, halving: no, reuse: ON}", {"label": "no", "halving": False, "reuse": True}),
        ("{label: 1.10, dataset: 2024-01-01}", {"label": "1.10", "dataset": "2024-01-01"}),
        ("{seed: 010, epochs: 1_000, trials: 1e1}", {"seed": 10, "epochs": 1000, "trials": 10}),
        ("optimizers: [{version: 12e34}, 1]", {"optimizers": [{"version": "12e34"}, "1"]}),
        (
            "hyperparameters: {a: '1e-3', b: null, c: !!float 1E3, name: 1, no: .5}",
            {"hyperparameters": {"a": "1e-3", "b": None, "c": 1000.0, "name": 1, "no": 0.5}},
        ),
        (
            "problems: [&one {epochs: 1, l2: 2}, {<<: *one, epochs: 3}]",
            {"problems": [{"epochs": 1, "l2": 2}, {"epochs": 3, "l2": 2}]},
        ),
    ],
)
def test_a_bare_word_means_what_its_field_needs(saved, text, expected):
    assert repr(StudyFile(saved(text)).fields) == repr(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + "epochs: 4\n", "line 11: epochs is given twice, first on line 3"),
        (TEXT.replace("  lr", "\tlr"), "line 10: indent with spaces"),
        (TEXT.replace("mnist-mini", "“mnist-mini”"), "line 2: “mnist-mini” has curly quotes"),
        (TEXT.replace("0.1]", "0.1"), "on line 10"),
        (TEXT + "---\nepochs: 1\n", "line 11: but found another document"),
        ("epochs: 1\nlabel: naïve".encode("latin-1"), "line 2: this is not plain text in UTF-8"),
        ("# nothing\n", "line 1: expected a study's fields"),
        ("label: !!python/object/apply:os.getcwd []", "line 1: a study holds plain values"),
        ("{[a]: 1}", "line 1: expected a name"),
        ("a: &a [*a]", "holds itself"),
        ("a: " + "[" * 600, "nested too deeply"),
        (BOMB, "too large"),
        (MERGE_BOMB, "too large"),
        ("#" * 2**20 + "\n", "limit of 1 MiB"),
    ],
    ids=range(14),
)
def test_a_mistake_in_the_text_is_named(saved, content, message):
    with pytest.raises(FileError, match=re.escape(message)):
        StudyFile(saved(content))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epoch", "line 3: epoch: unknown field 'epoch' (did you mean 'epochs'?)"),
        ("- adam", "- adma", "line 5: optimizers.0: unknown optimizer"),
        ("0.9", "0,9", "line 8: optimizers.1.hyperparameters.momentum: sgd:"),
        ("1e-3,", "1,", "line 10: ranges.lr: low must be below high"),
        ("1e-3,", "small,", "line 10: ranges.lr.low:"),
        ("mnist-mini", "minst\nproblems: [{epochs: 1}]", "line 2: problems.0.dataset: unknown"),
        ("[1e-3, 0.1]", "1e-3..0.1", "line 10: ranges.lr: write it as in [0.0001, 0.1] or"),
        ("momentum: ", "momentum=", 'line 7: optimizers.1.hyperparameters: write it as in {"lr"'),
        ("epochs: 3", "problems: [mnist]", 'line 3: problems.0: write it as in {"dataset"'),
        ("epochs: 3", "precisions: bf16", 'line 3: precisions: write it as in ["fp32", "bf16"]'),
        ("dataset: mnist-mini", "", "study.yaml: dataset: name a data set"),
    ],
)
def test_the_services_refusal_names_the_line(client, saved, old, new, message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        client.compare(config=saved(TEXT.replace(old, new)))


def test_the_command_blames_the_file_or_the_option(run, service, saved):
    code, _, err = run("compare --batch-size 0 --config", saved(TEXT.replace(": 3", ": many")))
    assert (code, err.count("\n")) == (2, 1)
    assert "study.yaml, line 3: epochs: " in err
    assert "; --batch-size: " in err
    assert "line 2: dataset" in run("compare --target 1 --config", saved("\ndataset: [a]")).err
    assert run("compare --config absent.yaml")[::2] == (
        2,
        "optbench: cannot read absent.yaml: No such file or directory\n",
    )


def test_options_override_the_file(api, service, saved):
    path = saved(TEXT + "hyperparameters: {weight_decay: 0.1}\nobjective: train_loss\n")
    options = "--epochs 2 --lr 0.5 --trials 0 --rank-by val_loss"
    with Running("compare", "--config", path, *options.split()) as process:
        read_until(process.stderr, "Study 1")
    request = api.get("/studies/1")["request"]
    assert (request["epochs"], request["ranges"], request["objective"]) == (2, {}, "train_loss")
    assert request["hyperparameters"] == {"weight_decay": 0.1, "lr": 0.5}
    assert request["optimizers"][1]["hyperparameters"] == {"momentum": 0.9}


def test_the_example_is_accepted(client):
    assert len(client.compare(config=EXAMPLE, wait=False).entries) == 3


WORDS = st.text() | st.sampled_from(
    ["1e-3", "no", "NULL", "nUll", "0_1", "“a”", "<<", "a\tb", "oN", "\xa0a\xa0"]
)
VALUES = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | WORDS


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    label=WORDS, values=st.dictionaries(WORDS, VALUES | st.lists(VALUES, max_size=2), max_size=3)
)
def test_what_is_written_reads_back(tmp_path_factory, label, values):
    path, fields = tmp_path_factory.getbasetemp() / "back.yaml", {"label": label, "ranges": values}
    path.write_bytes(yaml_text.dump(fields).encode())
    assert repr(StudyFile(path).fields) == repr(fields)
