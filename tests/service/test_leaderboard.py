import pytest

from harness.scripted import curve

NOISE = [0.004, -0.003, 0.001, -0.002, 0.0]


def add(api, optimizer, accuracies, *, job=None, **run):
    return [
        api.finish(api.submit(optimizer=optimizer, seed=seed, **job or {}), accuracy, **run)
        for seed, accuracy in enumerate(accuracies)
    ]


def entries(api, **query):
    [board] = api.get("/leaderboard", **query)["boards"]
    return {entry["optimizer"]: entry for entry in board["entries"]}


def ranks(api, **query):
    return [(name, entry["rank"]) for name, entry in entries(api, **query).items()]


def test_entries_that_cannot_be_told_apart_share_a_rank(store):
    add(store, "adam", [0.95 + n for n in NOISE])
    add(store, "nadam", [0.949 - n for n in NOISE])
    add(store, "sgd", [0.90 + n for n in NOISE])
    add(store, "lamb", [0.92])
    assert ranks(store) == [("adam", 1), ("nadam", 1), ("lamb", 3), ("sgd", 4)]
    found = entries(store)
    assert found["lamb"]["provisional"] and not found["adam"]["provisional"]
    assert found["lamb"]["val_accuracy"] == {"mean": 0.92, "low": None, "high": None}
    assert found["adam"]["val_accuracy"]["low"] == pytest.approx(0.95 - 0.0034, abs=1e-5)
    assert ranks(store, entry_offset=1, entry_limit=2) == [("nadam", 1), ("lamb", 3)]
    assert ranks(store, optimizer="sgd") == [("sgd", 1)]
    assert store.get("/leaderboard", optimizer="lion")["boards"] == []


def test_only_fair_comparisons_share_a_board(api):
    add(api, "adam", [0.9])
    for change in (
        {"epochs": 4},
        {"batch_size": 64},
        {"model": "logreg"},
        {"l2": 0.1},
        {"train_size": 100},
        {"validation_size": 50},
    ):
        add(api, "adam", [0.9], job=change)
    add(api, "adam", [0.9], fingerprints={"data": "edited"})
    assert len(api.get("/leaderboard")["boards"]) == 8
    assert api.get("/leaderboard", limit=5)["next_offset"] == 5
    assert len(api.get("/leaderboard", epochs=4)["boards"]) == 1


def test_jobs_pool_by_all_but_seed_device_priority_and_label(api):
    add(api, "adam", [0.9, 0.9])
    same = {"device": "cpu", "priority": 3, "label": "x", "hyperparameters": {"lr": 0.001}}
    add(api, "adam", [0.9, 0.9, 0.9], job=same)
    for change in ({"schedule": "cosine"}, {"precision": "bf16"}, {"hyperparameters": {"lr": 1}}):
        add(api, "adam", [0.5], job=change)
    add(api, "adam", [0.5], fingerprints={"data": "digits", "optimizer": "edited"})
    [board] = api.get("/leaderboard")["boards"]
    assert [entry["seeds"] for entry in board["entries"]] == [3, 1, 1, 1, 1]
    assert len(board["entries"][0]["jobs"]) == 5


def test_a_diverged_seed_counts_against_its_entry_even_when_repeated(api):
    add(api, "sgd", [0.90, 0.90])
    add(api, "adam", [0.0], diverged=True)
    add(api, "adam", [0.99, 0.99])
    for rank_by in ("val_accuracy", "val_loss", "steps_to_target"):
        assert list(entries(api, rank_by=rank_by, target=0.8)) == ["sgd", "adam"]
    adam = entries(api)["adam"]
    assert (adam["seeds"], adam["diverged_seeds"]) == (2, 1)
    assert adam["val_accuracy"]["mean"] == pytest.approx((0.1 + 0.99) / 2)


def test_a_target_is_chosen_afterwards_and_a_miss_counts_against(api):
    add(api, "adam", [0.99, 0.99, 0.80], seconds=0.1)
    add(api, "sgd", [0.90, 0.90, 0.90])
    add(api, "lion", [0.50, 0.50, 0.50], seconds=0.01)
    for rank_by in ("steps_to_target", "seconds_to_target"):
        assert list(entries(api, rank_by=rank_by, target=0.9)) == ["sgd", "adam", "lion"]
    found = entries(api, target=0.9)
    assert (found["sgd"]["steps_to_target"]["mean"], found["sgd"]["seconds_to_target"]["mean"]) == (
        129,
        3,
    )
    assert found["adam"]["missed_target_seeds"] == 1
    assert found["lion"]["steps_to_target"]["mean"] is None
    assert entries(api, target=0.4)["lion"]["steps_to_target"]["mean"] == 43


def test_test_accuracy_never_ranks(api):
    blind = [e.model_copy(update={"val_accuracy": None, "val_loss": None}) for e in curve(0.9, 3)]
    add(api, "adam", [0.9], job={"validation_size": 0}, epochs=blind)
    entry = entries(api)["adam"]
    assert entry["rank"] is None and "validation" in entry["unranked"]
    assert entry["test_accuracy"]["mean"] == 0.89
    assert ranks(api, rank_by="seconds_per_epoch") == [("adam", 1)]
    assert api.http.get("/leaderboard?rank_by=test_accuracy").status_code == 422


def test_times_compare_only_on_one_undisturbed_machine(api):
    add(api, "adam", [0.9], seconds=2.0)
    add(api, "sgd", [0.9], seconds=1.0)
    add(api, "lamb", [0.9], seconds=0.1, threads=8)
    add(api, "lion", [0.9], seconds=0.1, emulated=True)
    busy = curve(0.9, 3, 0.5, threads=1, cpu_seconds=0.1, run_queue_wait_seconds=0.4)
    add(api, "nadam", [0.9], epochs=busy)
    by_time = dict(ranks(api, rank_by="seconds_per_epoch"))
    assert by_time == {"sgd": 1, "adam": 2, "lamb": None, "lion": None, "nadam": None}
    assert ranks(api, rank_by="seconds_per_epoch", hardware="Test CPU, 8 threads")[0] == ("lamb", 1)


def test_the_profile_score_averages_over_boards(api):
    for model, sgd_seconds in (("mlp", 2.5), ("logreg", 5.0)):
        add(api, "adam", [0.9], job={"model": model}, seconds=1.0)
        add(api, "sgd", [0.9], job={"model": model}, seconds=sgd_seconds)
    scores = [(row["optimizer"], row["score"]) for row in api.get("/leaderboard")["profile"]]
    assert scores == [("adam", 1), ("sgd", pytest.approx((0.5 + 0) / 2))]


def test_the_profile_is_over_the_boards_that_all_entered(api):
    for optimizer, seconds in (("adam", 1.0), ("sgd", 2.5), ("lion", 5.0)):
        add(api, optimizer, [0.9], seconds=seconds)
    key = api.get("/leaderboard")["boards"][0]["key"]
    for epochs in (1, 2):
        add(api, "sgd", [0.3], job={"epochs": epochs})
    found = api.get("/leaderboard")
    scores = [(row["optimizer"], row["score"]) for row in found["profile"]]
    assert (scores, found["profile_boards"]) == ([("adam", 1), ("sgd", 0.5), ("lion", 0)], [key])


def test_an_entry_that_mostly_diverged_or_exploded_never_ranks_first(api):
    def ending_at(loss):
        return [*curve(0.15, 2), curve(0.15, 3)[-1].model_copy(update={"val_loss": loss})]

    add(api, "adam", [0] * 4, diverged=True)
    api.finish(api.submit(seed=4), 0.99)
    for seed in range(5):
        api.finish(api.submit(optimizer="sgd", seed=seed), epochs=ending_at(2.2 + seed / 100))
        api.finish(api.submit(optimizer="lion", seed=seed), epochs=ending_at(10.0 ** (seed + 1)))
    assert ranks(api, rank_by="val_loss") == [("sgd", 1), ("adam", 2), ("lion", 2)]
    assert dict(ranks(api)) == {"sgd": 1, "lion": 1, "adam": 3}


@pytest.mark.parametrize("rank_by", ["steps_to_target", "seconds_to_target"])
def test_entries_that_all_missed_the_target_share_a_rank(api, rank_by):
    add(api, "adam", [0.95 + n for n in NOISE])
    add(api, "sgd", [0.5 + n for n in NOISE], seconds=0.1)
    add(api, "lion", [0.6 + n for n in NOISE], seconds=9.0)
    add(api, "lamb", [0.7], seconds=20.0)
    assert dict(ranks(api, rank_by=rank_by)) == {"adam": 1, "sgd": 2, "lion": 2, "lamb": 2}
    assert {rank for _, rank in ranks(api, rank_by=rank_by, target=1)} == {1}


def test_twins_on_either_side_of_a_target_are_not_ranked_apart(api):
    add(api, "adam", [0.901, 0.904, 0.902])
    add(api, "nadam", [0.899, 0.890, 0.898])
    assert ranks(api, rank_by="steps_to_target", target=0.9) == [("adam", 1), ("nadam", 1)]


def test_a_cost_to_the_target_is_shown_without_its_penalty(api):
    add(api, "adam", [0.95, 0.95], emulated=True)  # so only the seed that missed has a time
    api.finish(api.submit(seed=2), 0.5, seconds=2.0)
    adam = entries(api, target=0.95)["adam"]
    assert (adam["seconds_when_reached"]["mean"], adam["seconds_to_target"]["mean"]) == (6, 8)
    table = api.http.get("/leaderboard?rank_by=seconds_to_target&target=0.95&format=markdown").text
    assert "| 6.00 ± 5.19 (1 missed) |" in table


def test_steps_to_a_target_count_every_gradient(api):
    add(api, "adam", [0.9], epochs=curve(0.9, 3, gradient_evaluations=86))
    add(api, "sgd", [0.9])
    steps = {name: e["steps_to_target"]["mean"] for name, e in entries(api, target=0.9).items()}
    assert steps == {"adam": 258, "sgd": 129}


def test_a_filter_does_not_move_the_default_target(api):
    add(api, "adam", [0.9])
    add(api, "sgd", [0.5])
    assert api.get("/leaderboard", optimizer="sgd")["boards"][0]["target"] == 0.891


def test_a_board_that_was_read_follows_new_and_deleted_jobs(store):
    [first] = add(store, "adam", [0.5])
    assert entries(store)["adam"]["seeds"] == 1
    second = store.finish(store.submit(seed=1), 0.7)
    assert entries(store)["adam"]["val_accuracy"]["mean"] == pytest.approx(0.6)
    store.http.delete(f"/jobs/{first}")
    assert entries(store)["adam"]["jobs"] == [second]
    store.http.delete(f"/jobs/{second}")
    assert store.get("/leaderboard")["boards"] == []
    add(store, "sgd", [0.5])
    assert list(entries(store)) == ["sgd"]
