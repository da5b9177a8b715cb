"""Real workers take finished runs, and an edited plug-in meets its baselines and its old self."""

import datetime

import pytest

from harness.processes import Cluster

PLUGIN = """
import optim, torch

class Mine(torch.optim.SGD):
    def step(self):
        if {steps}:
            super().step()

optim.register("mine", Mine, ranges={{"lr": (0.05, 0.5)}})
"""
STUDY = {"dataset": "mnist-mini", "train_size": 1024, "epochs": 2, "trials": 2, "seeds": 3}
JOBS = 3 * (2 + 1)  # of one entry


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("reuse"), plugins="mine") as cluster:
        (cluster.home / "mine.py").write_text(PLUGIN.format(steps=False))
        cluster.serve()
        yield cluster


def run(cluster, optimizers, **fields):
    study = cluster.run_study(**STUDY | {"optimizers": optimizers} | fields)[0]
    assert study["status"] == "succeeded", cluster.log
    return study


def by_name(study):
    return {entry["name"]: entry for entry in study["entries"]}


def test_an_edited_plugin_meets_its_baseline_and_its_earlier_version_for_free(cluster):
    first = run(cluster, ["adam", "mine"])
    assert first["progress"]["reused"] == 0
    assert by_name(first)["adam"]["optimizer_state_bytes"] == pytest.approx(8 * 235_146, rel=1e-3)
    assert run(cluster, ["adam", "mine"])["progress"]["reused"] == 2 * JOBS

    (cluster.home / "mine.py").write_text(PLUGIN.format(steps=True))
    second = run(cluster, ["adam", "mine", {"name": "mine", "version": "previous"}])
    old = by_name(first)["mine"]
    dated = f"mine ({old['fingerprint'][:7]} of {datetime.datetime.now(datetime.UTC).date()})"
    reused = {name: entry["progress"]["reused"] for name, entry in by_name(second).items()}
    assert reused == {"adam": JOBS, "mine": 0, dated: JOBS}
    assert by_name(second)[dated]["val_accuracy"] == old["val_accuracy"]
    [pair] = [p for p in second["pairs"] if (p["first"], p["second"]) == ("mine", dated)]
    assert pair["gap"]["mean"] > 0.3
    assert second["request"]["optimizers"][2]["version"] == old["fingerprint"]

    cluster.post(f"/studies/{first['id']}/extend", {"seeds": 4})
    extended = cluster.wait_for(f"/studies/{first['id']}")
    seeds = {name: entry["seeds"] for name, entry in by_name(extended).items()}
    assert (seeds, extended["progress"]["reused"]) == ({"adam": 4, "mine": 4, dated: 3}, JOBS)

    assert cluster.http.delete(f"/studies/{first['id']}").status_code == 204
    assert cluster.get(f"/studies/{second['id']}") == second


def test_a_run_is_taken_with_its_weights_unless_the_data_has_changed(cluster):
    text = cluster.home / "data" / "rhyme.txt"
    text.parent.mkdir(exist_ok=True)
    request = {"dataset": "rhyme", "train_size": 500, "trials": 0, "seeds": 1, "keep_weights": True}
    weights = []
    for content, reused in (("abc", 0), ("abc", 1), ("acb", 0)):
        text.write_text(content * 1000)
        study = run(cluster, ["adam"], **request)
        assert study["progress"]["reused"] == reused
        weights.append(cluster.http.get(f"/jobs/{study['entries'][0]['jobs'][0]}/weights").content)
    assert weights[0] == weights[1] != weights[2]


def test_a_trial_does_not_stand_in_for_a_seed_but_is_repeated_by_one(cluster):
    tuned, [trial, _], _ = cluster.run_study(
        **STUDY | {"tuning": "once", "seeds": 1}, seed=70, optimizers=["mine"]
    )
    settings = trial["spec"]["hyperparameters"]
    twin = run(cluster, ["mine"], trials=0, seeds=1, seed=69, hyperparameters=settings)
    [entry] = twin["entries"]
    assert twin["progress"]["reused"] == 0 and entry["test_accuracy"]["mean"]
    assert cluster.losses(entry["jobs"][0]) == cluster.losses(trial["id"])
    assert entry["fingerprint"] == tuned["entries"][0]["fingerprint"]
