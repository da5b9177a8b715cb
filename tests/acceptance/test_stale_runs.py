"""Real workers never mix the runs of a plug-in across a change that no source shows."""

import pytest

from harness.processes import Cluster

PLUGIN = """
import pathlib, optim, torch, theirs
from app.plugins import register_model

class Mine(torch.optim.SGD):
    def __init__(self, params, lr=0.1, momentum=0.0):
        self.scale = theirs.SCALE * float(pathlib.Path("scale").read_text())
        super().__init__(params, lr=lr, momentum=momentum)

    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                param.grad *= self.scale
        super().step()

class Fragile(torch.optim.Adam):
    def step(self):
        if self.param_groups[0]["params"][0][0, 0] < 0 and not self.state:
            raise ValueError("an unlucky start")
        super().step()

def wide(data):
    width = int(pathlib.Path("width").read_text())
    layers = torch.nn.Linear(784, width), torch.nn.Linear(width, 10)
    return torch.nn.Sequential(torch.nn.Flatten(), *layers)

optim.register("mine", Mine)
optim.register("fragile", Fragile)
register_model("wide", wide)
"""
STUDY = {"dataset": "mnist-mini", "model": "logreg", "train_size": 1024, "epochs": 2, "seeds": 3}
STUDY |= {"trials": 0, "hyperparameters": {"lr": 0.1}}


def install(home, version, scale):
    files = {
        "theirs/__init__.py": f"SCALE = {scale}",
        "theirs.dist-info/METADATA": f"Name: theirs\nVersion: {version}",
        "theirs.dist-info/RECORD": "theirs/__init__.py,,",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("stale"), plugins="mine") as cluster:
        for name, text in {"mine.py": PLUGIN, "scale": "1", "width": "32"}.items():
            (cluster.home / name).write_text(text)
        install(cluster.home, 1, 1)
        cluster.serve()
        yield cluster


def run(cluster, optimizers, **fields):
    return cluster.run_study(**STUDY | {"optimizers": optimizers} | fields)[0]


def extend(cluster, study, **fields):
    cluster.post(f"/studies/{study['id']}/extend", fields)
    return cluster.wait_for(f"/studies/{study['id']}")


def entry(study, name="mine"):
    [found] = [each for each in study["entries"] if each["name"] == name]
    return found


def seeds_on_board(cluster, study):
    [board] = cluster.get("/leaderboard", board=study["board_key"], optimizer="mine")["boards"]
    return sorted(each["seeds"] for each in board["entries"])


@pytest.mark.parametrize("reuse", [True, False])
def test_stored_runs_are_taken_only_if_one_repeats(cluster, reuse):
    (cluster.home / "scale").write_text("1")
    fields = {"batch_size": 100 + reuse}
    first, same = (run(cluster, ["mine", "sgd"], **fields) for _ in range(2))
    assert entry(same)["fingerprint"] == entry(first)["fingerprint"]
    assert [entry(same)["progress"][name] for name in ("total", "reused")] == [4, 3]

    (cluster.home / "scale").write_text("0")
    changed = run(cluster, ["mine", "sgd"], **fields, reuse=reuse, seeds=2)
    assert entry(changed)["val_accuracy"]["mean"] < 0.3 < entry(first)["val_accuracy"]["mean"]
    assert [entry(changed, name)["progress"]["reused"] for name in ("mine", "sgd")] == [
        0,
        2 * reuse,
    ]
    assert seeds_on_board(cluster, changed) == [2, 3]

    both = run(cluster, ["mine", {"name": "mine", "version": "previous"}], **fields, seeds=2)
    assert [each["fingerprint"] for each in both["entries"]] == [
        entry(study)["fingerprint"] for study in (first, changed)
    ]


def test_an_extension_never_adds_seeds_of_another_version(cluster):
    (cluster.home / "scale").write_text("1")
    first = run(cluster, ["mine", "sgd"], batch_size=64)
    kept = extend(cluster, first, seeds=4)
    assert entry(kept)["jobs"][:3] == entry(first)["jobs"]

    (cluster.home / "scale").write_text("0")
    changed = extend(cluster, first, seeds=5)
    assert entry(changed)["seeds"] == 5 and entry(changed)["val_accuracy"]["high"] < 0.3
    assert seeds_on_board(cluster, changed) == [4, 5]
    assert "no longer gives the results" in changed["warnings"][0]


def test_a_model_that_changed_starts_a_new_board_for_every_entry(cluster):
    first = run(cluster, ["sgd"], model="wide")
    (cluster.home / "width").write_text("1")
    changed = extend(cluster, first, optimizers=[{"name": "sgd", "label": "twin"}])
    assert changed["board_key"] != first["board_key"]
    assert changed["pairs"][0]["gap"]["mean"] == 0


def test_an_upgraded_library_takes_effect_as_another_version(cluster):
    (cluster.home / "scale").write_text("1")
    first = run(cluster, ["mine"], batch_size=50)
    install(cluster.home, 2, 0.0)
    upgraded = run(cluster, ["mine"], batch_size=50)
    assert entry(upgraded)["val_accuracy"]["mean"] < 0.3 < entry(first)["val_accuracy"]["mean"]
    assert seeds_on_board(cluster, upgraded) == [3, 3]
    install(cluster.home, 3, 1)


def test_an_earlier_version_must_have_had_the_same_values_and_ranges(cluster):
    def refusal(**fields):
        request = STUDY | {"batch_size": 40, "trials": 2, "hyperparameters": {}} | fields
        request["optimizers"] = [{"name": "mine", "version": "previous"}]
        return cluster.http.post("/studies", json=request).json().get("detail")

    given = {"hyperparameters": {"momentum": 0.5}, "ranges": {"lr": [1e-6, 1e-5]}}
    run(cluster, ["mine"], batch_size=40, trials=2, **given)
    (cluster.home / "mine.py").write_text(PLUGIN + "UNUSED = 1")
    assert "differs in momentum" in refusal(ranges=given["ranges"])[0]["msg"]
    assert "differs in lr" in refusal(hyperparameters=given["hyperparameters"])[0]["msg"]
    assert refusal(**given) is None


def test_a_plugin_that_raises_on_some_seeds_is_charged_for_them(cluster):
    study = run(cluster, ["fragile", "sgd"], hyperparameters={"lr": 0.003}, seeds=4, seed=1)
    fragile = entry(study, "fragile")
    assert fragile["seeds"] == 4 and 0 < fragile["failed_seeds"] < 4
    assert study["winner"] != "fragile"


def test_all_entries_get_the_data_that_has_grown(cluster):
    text = cluster.home / "data" / "growing.txt"
    text.parent.mkdir(exist_ok=True)
    text.write_text("abcd" * 300)
    fields = {"dataset": "growing", "model": "gpt-mini", "train_size": None, "seeds": 2}
    first = run(cluster, ["adam"], **fields, batch_size=4, epochs=1)
    text.write_text("abcd" * 600)
    grown = extend(cluster, first, optimizers=[{"name": "adam", "label": "twin"}])
    assert grown["train_size"] == 2 * first["train_size"]
    assert grown["pairs"][0]["gap"]["mean"] == 0
