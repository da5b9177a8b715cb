import sys

import pytest

from app.plugins.fingerprints import fingerprint
from app.plugins.loader import LibraryChangedError, Plugins
from optim import registry

SOURCE = """
import torch, optim

class Mine(torch.optim.SGD):
    def __init__(self, params, *, lr=1, name=None):
        super().__init__(params, lr)
        self.name = f"{{rate}} {lr:>{4}.{2}f} " "of" f" {name!r} {lr=} é"

optim.register("mine", Mine)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """`load(files, *modules)` writes files and imports plug-ins, in a process left as it was."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), str(tmp_path / "target"), *sys.path])
    loaded = []

    def write_and_load(files, *modules):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        loaded[:] = loaded or [Plugins([], lazily=True)]
        loaded[0].modules = modules or ["mine"]
        loaded[0].reload()
        assert not loaded[0].errors
        return loaded[0].fingerprints["optimizer", "mine"]

    yield write_and_load
    registry.forget_plugins()
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def installed(version):
    """A library as `pip install --target` leaves it."""
    return {
        "target/theirs/__init__.py": f"RATE = {version}",
        "target/theirs.dist-info/METADATA": f"Name: theirs\nVersion: {version}",
        "target/theirs.dist-info/RECORD": "theirs/__init__.py,,",
    }


def test_comments_docstrings_and_layout_leave_a_plugins_fingerprint_alone(load):
    edited = SOURCE.replace("SGD):", 'SGD):  # why\n    """What."""\n\n').replace("lr=1", "lr = 1")
    before, after = load({"mine.py": SOURCE}), load({"mine.py": edited.replace("\n", "\r\n")})
    assert before == after == fingerprint([SOURCE.encode()])


@pytest.mark.parametrize(
    ("helper", "line"),
    [
        ("helper.py", "from helper import RATE"),
        ("helper.py", "def step():\n    import helper"),
        ("helper.py", "import importlib; RATE = importlib.import_module('hel' + 'per').RATE"),
        ("helper.py", "__import__('helper')"),
        ("helper.py", "import pydoc; pydoc.locate('helper.RATE')"),
        ("hidden/helper.py", "import sys; sys.path.insert(0, 'hidden'); import helper"),
        ("space/helper.py", "from space import helper"),
        (
            "hidden/helper.py",
            "from importlib import util\n"
            "spec = util.spec_from_file_location('any', 'hidden/helper.py')\n"
            "spec.loader.exec_module(util.module_from_spec(spec))",
        ),
    ],
)
def test_a_helper_counts_however_it_is_imported(load, helper, line):
    first = load({"mine.py": f"{line}\n{SOURCE}", "other.py": line, helper: "RATE = 1"})
    assert load({}) == load({}, "other", "mine") == first
    assert load({helper: "RATE = 2"}) != first
    assert all(module.RATE == 2 for name, module in sys.modules.items() if name == "helper")


def test_what_is_never_imported_does_not_count(load):
    files = {
        "big/__init__.py": "def load():\n    import big.rest",
        "big/rest.py": "",
        "idle.py": "",
    }
    first = load(files | {"mine.py": f"import big\nif False: import idle\n{SOURCE}"})
    assert load({"big/rest.py": "RATE = 2", "idle.py": "RATE = 2"}) == first
    assert load({"big/__init__.py": "RATE = 2"}) != first


@pytest.mark.parametrize("line", ["import theirs", "def step():\n    import theirs"])
def test_a_library_counts_by_its_version_and_an_upgrade_takes_a_new_process(load, line):
    source = f"{line}\n{SOURCE}"
    assert load(installed(1) | {"mine.py": source}) == fingerprint([source.encode()], ["theirs 1"])
    with pytest.raises(LibraryChangedError):
        load(installed(2))


def test_a_library_of_another_environment_is_not_taken_for_a_plugins_source(load, tmp_path):
    sys.path.append(str(tmp_path / "stacked/site-packages"))
    files = {"mine.py": f"import json, stacked_library\n{SOURCE}"}
    found = load(files | {"stacked/site-packages/stacked_library.py": "RATE = 1"})
    assert found == fingerprint([files["mine.py"].encode()])


@pytest.mark.parametrize(
    ("old", "new"),
    [("lr=1", "lr=1.0"), ("lr=1", "lr=True"), ("None", "'None'"), ("!r", "!s"), ("of", "# of")],
)
def test_any_change_of_meaning_counts(old, new):
    assert fingerprint([SOURCE.replace(old, new).encode()]) != fingerprint([SOURCE.encode()])


def test_a_fingerprint_is_the_same_in_every_python():
    assert fingerprint([SOURCE.encode()]) == "319c1a70ea1425d7db58"
