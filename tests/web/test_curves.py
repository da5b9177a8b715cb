import math

import pytest
from scipy import stats

from app.boards import curves as view
from harness.scripted import curve
from optbench.schema.leaderboard import MAX_CURVES
from optbench.schema.measures import Epoch
from tests.web.browsing import run_study


def read(api, **params):
    """The only board's first entry, and its curve."""
    [board] = api.get("/leaderboard")["boards"]
    entry = board["entries"][0]
    [drawn] = api.get("/curves", board=board["key"], entry=entry["key"], **params)["curves"]
    return entry, drawn


def column(drawn, name):
    return [point[name] for point in drawn["points"]]


def test_the_band_is_students_interval_across_seeds(store):
    finals = [0.90, 0.92, 0.91]
    for seed, accuracy in enumerate(finals):
        store.finish(store.submit(seed=seed), accuracy, seconds=1 + seed)
    _, drawn = read(store)
    assert column(drawn, "epoch") == [1, 2, 3]
    assert column(drawn, "seconds") == pytest.approx([2, 4, 6])
    for index, point in enumerate(drawn["points"]):
        values = [curve(accuracy, 3)[index].val_accuracy for accuracy in finals]
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        assert (point["low"], point["high"]) == pytest.approx(tuple(expected))


def test_a_repeated_seed_counts_once(api):
    for accuracy in (0.5, 0.9):
        api.finish(api.submit(seed=1), accuracy)
    _, drawn = read(api)
    assert (drawn["seeds"], drawn["timed_seeds"]) == (1, 1)
    assert drawn["points"][-1] == {"epoch": 3, "seconds": 3, "mean": 0.9, "low": None, "high": None}


def test_times_of_other_hardware_and_of_emulated_or_disturbed_runs_do_not_mix(api):
    api.finish(api.submit(seed=0), seconds=1, name="A")
    api.finish(api.submit(seed=1), seconds=10, name="B")
    api.finish(api.submit(seed=2), seconds=100, name="A", emulated=True)
    crowded = curve(0.9, 3, 1000.0, threads=1, cpu_seconds=400, run_queue_wait_seconds=600)
    api.finish(api.submit(seed=3), epochs=crowded, name="A")
    for hardware, seconds in (("A, 1 thread", 3), ("B, 1 thread", 30), ("C", None)):
        _, drawn = read(api, hardware=hardware)
        assert (drawn["seeds"], drawn["timed_seeds"]) == (4, 1 if seconds else 0)
        assert drawn["points"][-1]["seconds"] == seconds


@pytest.mark.parametrize(("measure", "chance"), [("val_accuracy", 0.1), ("val_loss", math.log(10))])
def test_a_diverged_seed_counts_as_chance_from_then_on_as_on_the_board(api, measure, chance):
    healthy = curve(0.9, 3)
    api.finish(api.submit(seed=0), epochs=healthy)
    held = api.claim(api.submit(seed=1))
    held.begin(api.row(1).environment, resumed=False)
    for epoch in (healthy[0], Epoch(epoch=2, seconds=0.1)):
        held.record(epoch)
    held.end("diverged")
    entry, drawn = read(api, measure=measure)
    first, *rest = (getattr(epoch, measure) for epoch in healthy)
    assert column(drawn, "mean") == pytest.approx([first, *((v + chance) / 2 for v in rest)])
    assert drawn["points"][-1].items() >= entry[measure].items()
    assert (drawn["diverged_seeds"], column(drawn, "seconds")) == (1, [1, 2, 3])


def test_a_study_counts_only_its_own_seeds(api):
    body = {"dataset": "mnist-mini", "optimizers": ["adam"], "epochs": 3, "trials": 0, "seeds": 2}
    study = api.post("/studies", body)["id"]
    run_study(api, study, lambda spec: 0.9)
    api.finish(api.submit(seed=77), 0.3)
    assert read(api)[1]["seeds"] == 3
    assert read(api, study=study)[1]["points"][-1]["mean"] == pytest.approx(0.9)


def test_long_runs_and_many_seeds_are_bounded(api, monkeypatch):
    monkeypatch.setattr(view, "MAX_POINTS", 4)
    monkeypatch.setattr(view, "MAX_SEEDS", 2)
    for seed, accuracy in enumerate((0.2, 0.8, 0.9)):
        api.finish(api.submit(seed=seed, epochs=10), accuracy)
    _, drawn = read(api)
    assert column(drawn, "epoch") == column(drawn, "seconds") == [1, 4, 7, 10]
    assert (drawn["omitted_seeds"], drawn["points"][-1]["mean"]) == (1, pytest.approx(0.85))


def test_without_validation_data_there_are_no_validation_points(api):
    api.finish(api.submit(validation_size=0))
    assert read(api)[1]["points"] == []
    assert len(read(api, measure="train_loss")[1]["points"]) == 3


def test_bad_requests_are_refused_and_unknown_entries_left_out(api):
    board = api.row(api.finish(api.submit())).board_key
    assert api.get("/curves", board=board, entry=["%", "adam", ""])["curves"] == []
    for params, status in (
        ({"board": "nowhere", "entry": "a"}, 404),
        ({"board": board}, 422),
        ({"board": board, "entry": ["a"] * (MAX_CURVES + 1)}, 422),
        ({"board": board, "entry": "a", "measure": "luck"}, 422),
    ):
        assert api.http.get("/curves", params=params).status_code == status
