"""Which jobs are the same work, and which share a board."""

import pytest

from app.identity import baseline_key, entry_key, work
from app.ranking.summary import Problem
from harness.scripted import environment
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optim import registry
from optim.registry import recipes
from optim.registry.plugin_rule import describe_rule
from optim.rules.muon import MuonWithAdamW

STORED = {
    "dataset": "mnist-mini",
    "model": "3c3d",
    "optimizer": "adam",
    "hyperparameters": {"lr": 0.002, "betas": [0.9, 0.999], "max_grad_norm": None},
    "schedule": "cosine",
    "warmup_epochs": 1,
    "validation_size": 600,
    "train_size": 5400,
}


def test_the_keys_of_the_first_format_never_change():
    spec, where = JobSpec(**STORED), Environment(**environment())
    keys = entry_key(spec, where), baseline_key(spec, None, where), Problem.of(spec, where).key
    assert keys == ("1e45c3c492c6c68f517f", "b917c04858ec314a58a0", "a7aae988d1b2edb8a645")


def test_a_later_keyword_counts_only_away_from_its_default(monkeypatch):
    def with_keyword(value):
        return JobSpec(**STORED | {"hyperparameters": STORED["hyperparameters"] | {"new": value}})

    monkeypatch.setitem(recipes()["adam"].defaults, "new", False)
    assert work(with_keyword(False)) == work(JobSpec(**STORED)) != work(with_keyword(True))


def test_a_rules_values_all_count_since_an_edit_may_move_its_defaults(monkeypatch):
    monkeypatch.setitem(registry._plugins, "mine", describe_rule("mine", MuonWithAdamW, None, {}))
    values = recipes()["mine"].defaults
    for name, counts in ("mine", True), ("muon", False):
        spec = JobSpec(**STORED | {"optimizer": name, "hyperparameters": values})
        assert ("adamw_betas" in work(spec)["hyperparameters"]) == counts


@pytest.mark.parametrize(
    ("change", "boards", "entries"),
    [
        ({"augment": "none", "label_smoothing": 0, "steps_per_epoch": 42}, 1, 1),
        ({"decay_biases": True, "keep_weights": True, "warmup_epochs": 0.0}, 1, 1),
        ({"decay_biases": False}, 1, 2),
        ({"warmup_epochs": 0.5}, 1, 2),
        ({"schedule": "wsd"}, 1, 2),
        ({"augment": "crop-flip"}, 2, 2),
        ({"label_smoothing": 0.1}, 2, 2),
        ({"steps_per_epoch": 7}, 2, 2),
    ],
    ids=str,
)
def test_a_field_starts_a_board_an_entry_or_neither(api, change, boards, entries):
    for seed, fields in enumerate([{}, change]):
        api.finish(
            api.submit(seed=seed, **fields), steps_per_epoch=fields.get("steps_per_epoch", 42)
        )
    found = api.get("/leaderboard")["boards"]
    assert (len(found), sum(board["entry_count"] for board in found)) == (boards, entries)


@pytest.mark.parametrize(("part", "boards"), [("optimizer", 1), ("model", 2), ("task", 2)])
def test_runs_of_different_revisions_never_pool(api, part, boards):
    api.finish(api.submit(seed=0), 0.5)
    api.finish(api.submit(seed=1), 0.9, fingerprints={"data": "digits", part: "revision 2"})
    found = api.get("/leaderboard")["boards"]
    means = [entry["val_accuracy"]["mean"] for board in found for entry in board["entries"]]
    assert (len(found), means) == (boards, [0.9, 0.5])
