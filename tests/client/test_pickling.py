"""What names an object of a script, and what its files hold."""

import os
import subprocess
import sys
import threading
from pickle import PicklingError

import numpy as np
import pytest
import torch

import optbench
import optim
from app.errors import SetupError
from app.plugins import objects
from app.plugins.objects import Given, Objects

CELL = """
import torch, optim
SCALE, weights = 0.5, torch.arange(3.0)
def scaled(g):
    return SCALE * g if "a" in {"a", "b", "c", "d"} else weights
class Mine(torch.optim.SGD):
    @torch.no_grad()
    def step(self, closure=None):
        return scaled(1)
class Plain(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})
class MyRule(optim.Rule):
    lr: float = 0.1
    def update(self, w, g, s):
        return w - self.lr * scaled(g)
"""
CLASSES = ("Mine", "Plain", "MyRule")


def run_cell(text):
    scope = {"__name__": "__main__"}
    exec(text, scope)
    return [scope[name] for name in CLASSES]


def name_of(value):
    return Given("optimizer", "X", value, {}).pickled()[0]


def test_a_name_outlasts_layout_use_and_the_process():
    mine, plain, rule = first = run_cell(CELL)
    names = list(map(name_of, first))
    for kind in mine, plain, optim.fuse(rule):
        kind([torch.zeros(1, requires_grad=True)])
    assert list(map(name_of, [mine, plain, optim.fuse(rule)])) == names
    assert list(map(name_of, run_cell(f"# a remark\n\n{CELL}"))) == names
    script = f"""from app.plugins.objects import Given
scope = {{"__name__": "__main__"}}
exec({CELL!r}, scope)
print(*(Given("optimizer", "X", scope[each], {{}}).pickled()[0] for each in {CLASSES}))"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == names


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.5", "0.6"), ("SCALE * g", "SCALE + g"), ("3.0)", "3.0) + 1"), ('"d"', '"e"')],
)
def test_an_edit_to_anything_that_it_uses_gives_another_name(old, new):
    before, after = (map(name_of, run_cell(text)) for text in (CELL, CELL.replace(old, new)))
    assert [a == b for a, b in zip(before, after, strict=True)] == [False, True, False]


def test_data_comes_back_whole_is_stored_once_and_is_private(tmp_path):
    large, store = torch.randn(600, 1000), Objects(tmp_path / "objects")
    np.arange(2_000_000).tofile(tmp_path / "tokens")
    mapped = np.memmap(tmp_path / "tokens", np.int64, "r", offset=80)[5::2]
    data = [large[:500], large[500:].T, large.bfloat16()[0].clone(), torch.empty(0), large.numpy()]
    first, second = (store.store(Given("problem", "p", [*data, mapped, n], {})) for n in (1, 2))
    *loaded, loaded_map, _ = store.load(first).value
    torch.testing.assert_close(loaded, data, rtol=0, atol=0)
    assert isinstance(loaded_map, np.memmap) and np.array_equal(loaded_map, mapped)
    loaded[0].zero_()  # as a job may
    assert torch.equal(store.load(second).value[0], data[0])
    files = [each.stat() for each in store.folder.rglob("*")]
    assert sum({each.st_ino: each.st_size for each in files}.values()) < 1.1 * large.nbytes
    assert not any(each.st_mode & 0o077 for each in [*files, store.folder.stat()])
    large[-1, -1] += 1
    assert store.store(Given("problem", "p", [*data, mapped, 1], {})) != first
    store.folder.chmod(0o777)
    with pytest.raises(SetupError, match="must be yours alone"):
        store.load(first)


def test_only_objects_that_nobody_needs_are_deleted(tmp_path):
    ours, theirs = Objects(tmp_path / "objects"), Objects(tmp_path / "objects")
    elsewhere = Objects(ours.folder, "postgresql:///other")
    stores = ours, ours, theirs, theirs, elsewhere
    names = [store.store(Given("problem", "p", n, {})) for n, store in enumerate(stores)]
    named, _unnamed, fresh, old, of_another_database = names
    for name in old, of_another_database:
        os.utime(ours.folder / name / "about.json", (0, 0))
    ours.prune(lambda _: [named])
    assert {each.name for each in ours.folder.iterdir()} == {named, fresh, of_another_database}


def test_the_part_that_cannot_be_pickled_is_named():
    settings = {"rate": 1, "guard": threading.Lock()}

    class Locked(torch.optim.SGD):
        def step(self):
            return super().step(), settings

    with pytest.raises(PicklingError, match=r"X → step → settings → \['guard'\] cannot .*lock"):
        name_of(Locked)


def test_a_shared_service_is_sent_no_object_and_the_message_shows_the_way(client, tmp_path):
    problem = optbench.Problem(model=torch.nn.Identity, train=[], validation=[], loss=min)
    with pytest.raises(optbench.OptbenchError, match=r'optim.register\("mine", Mine\)'):
        client.compare(["sgd", {"name": run_cell(CELL)[0]}], dataset="mnist-mini")
    with pytest.raises(optbench.OptbenchError, match=r'register_problem\("mine", make_problem\)'):
        client.submit("sgd", problem=problem)
    with pytest.raises(optbench.OptbenchError, match="not SGD"):
        client.submit(torch.optim.SGD([torch.zeros(1)]), dataset="mnist-mini")
    assert client.jobs() == [] and not list(tmp_path.glob("objects*"))
    name = objects.Objects(tmp_path / f"objects-{os.getuid()}").store(
        Given("optimizer", "Mine", run_cell(CELL)[0], {})
    )
    with pytest.raises(optbench.RefusedError, match="unknown optimizer"):
        client.submit(name, dataset="mnist-mini")
