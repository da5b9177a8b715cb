"""Problems whose objective is a loss, where lower is better."""

import math

import pytest

from harness.scripted import environment, save_checkpoint, save_weights
from optbench.schema.measures import Epoch

LANGUAGE = {"task": "language", "objective": "val_loss", "classes": 65, "steps_per_epoch": 30}
TEXT = {"dataset": "shakespeare", "epochs": 3}


def finish(api, job_id, loss, **more):
    """Its losses fall by a half each epoch, to `loss`."""
    losses = [loss + 1, loss + 0.5, loss]
    epochs = [
        Epoch(epoch=number, seconds=1, train_loss=each, val_loss=each, test_loss=each + 0.1)
        for number, each in enumerate(losses, 1)
    ]
    return api.finish(job_id, epochs=epochs, **LANGUAGE | more)


@pytest.fixture
def board(api):
    for seed in range(3):
        for name, loss in ("adam", 2.0), ("sgd", 2.5):
            finish(api, api.submit(**TEXT, optimizer=name, seed=seed), loss + seed / 1000)
        api.finish(api.submit(**TEXT, optimizer="lion", seed=seed), diverged=True, **LANGUAGE)
    return lambda **query: api.get("/leaderboard", dataset="shakespeare", **query)["boards"][0]


def test_a_board_ranks_the_lowest_loss_first_and_has_no_accuracy(board):
    found = board()
    assert (found["rank_by"], found["target"]) == ("val_loss", 2.03)
    entries = found["entries"]
    assert [(e["optimizer"], e["rank"]) for e in entries] == [("adam", 1), ("sgd", 2), ("lion", 3)]
    assert entries[0]["test_loss"]["mean"] == pytest.approx(2.101)
    assert entries[2]["val_loss"]["mean"] == pytest.approx(math.log(65))
    assert {e[name]["mean"] for e in entries for name in ("val_accuracy", "test_accuracy")} == {
        None
    }


def test_a_target_is_reached_from_above(board):
    entries = board(rank_by="steps_to_target", target=2.6)["entries"]
    assert [entry["steps_to_target"]["mean"] for entry in entries] == [60, 90, None]


def test_curves_follow_the_objective(api, board):
    found = board()
    query = {"board": found["key"], "entry": found["entries"][0]["key"]}
    [curve] = api.get("/curves", **query)["curves"]
    assert [point["mean"] for point in curve["points"]] == pytest.approx([3.001, 2.501, 2.001])
    assert api.http.get("/curves", params=query | {"measure": "val_accuracy"}).status_code == 422


def test_a_metric_that_a_board_lacks_is_named(api, board):
    refused = api.http.get("/leaderboard?rank_by=val_accuracy")
    assert refused.status_code == 422 and "no validation accuracy" in refused.text
    api.finish(api.submit())
    images, text = api.get("/leaderboard", rank_by="val_accuracy")["boards"]
    assert images["entries"][0]["rank"] == 1
    assert "no validation accuracy" in text["entries"][0]["unranked"]
    assert [each["rank_by"] for each in api.get("/leaderboard")["boards"]] == [
        "val_accuracy",
        "val_loss",
    ]
    assert api.http.get("/leaderboard?dataset=mnist-mini&target=2.6").status_code == 422
    assert [each["target"] for each in api.get("/leaderboard", target=2.6)["boards"]] == [
        0.891,
        2.6,
    ]
    assert api.get("/leaderboard", model="gpt", target=2.6)["boards"] == []


def test_a_study_tunes_and_compares_on_the_loss(api):
    request = TEXT | {"optimizers": ["adam", "sgd"], "trials": 3, "seeds": 3, "keep_weights": True}
    request["tuning"] = "once"
    path = f"/studies/{api.post('/studies', request)['id']}"
    assert api.http.get(f"{path}?rank_by=val_accuracy").status_code == 422
    while queued := api.get("/jobs", status="queued")["jobs"]:
        spec = queued[-1]["spec"]
        assert spec["keep_weights"] == (spec["seed"] > 0)  # only of the seeds
        offset = (spec["optimizer"] == "sgd") * (1 + spec["seed"] / 100)
        finish(api, queued[-1]["id"], 2 + offset + spec["hyperparameters"]["lr"] / 100)
    study, trials = api.get(path), api.get(f"{path}/trials")["trials"]
    for entry in study["entries"]:
        own = [trial for trial in trials if trial["entry"] == entry["name"]]
        assert min(own, key=lambda trial: trial["val_loss"])["winner"]
    [pair] = study["pairs"]
    assert (pair["first"], pair["distinguishable"]) == ("adam", True)
    assert pair["val_loss"]["high"] < 0 and pair["val_accuracy"]["mean"] is None


@pytest.mark.parametrize(("loss", "kinds"), [(1.5, []), (2.02, []), (2.4, ["worse_than_baseline"])])
def test_a_higher_loss_than_the_baselines_is_worse(api, loss, kinds):
    finish(api, api.submit(**TEXT), 2.0)
    assert api.get(f"/jobs/{finish(api, api.submit(**TEXT), loss)}")["finding_kinds"] == kinds


@pytest.mark.parametrize(("loss", "kinds"), [(0.23, ["stalled"]), (0.02, [])])
def test_a_level_loss_is_judged_against_the_untrained_one(api, loss, kinds):
    epochs = [Epoch(epoch=n, seconds=1, train_loss=loss, val_loss=loss) for n in range(1, 6)]
    where = {"task": "reconstruction", "objective": "val_loss", "untrained_loss": 0.23}
    job = api.finish(api.submit(model="autoencoder", epochs=5), epochs=epochs, **where)
    assert api.get(f"/jobs/{job}")["finding_kinds"] == kinds


@pytest.mark.parametrize(
    ("fields", "field", "message"),
    [
        ({"dataset": "shakespeare", "model": "mlp"}, "model", "Choose from gpt-mini, gpt"),
        ({"model": "gpt"}, "model", "gpt reads text, and mnist-mini is images"),
        ({"dataset": "shakespeare", "model": "gpt", "train_size": 64}, "model", "needs more"),
        ({"dataset": "shakespeare", "augment": "crop-flip"}, "augment", "only images"),
        ({"dataset": "shakespeare", "validation_size": 1}, "validation_size", "no next one"),
        ({"model": "autoencoder", "label_smoothing": 0.1}, "label_smoothing", "no labels"),
        ({"steps_per_epoch": 1_000_000}, "steps_per_epoch", "at most 390625"),
        ({"dataset": "short"}, "dataset", "too short"),
        ({"dataset": "latin"}, "dataset", "not UTF-8"),
    ],
)
def test_what_does_not_suit_is_refused_and_queues_nothing(api, fields, field, message):
    folder = api.service.settings.data
    folder.mkdir()
    (folder / "short.txt").write_text("brief")
    (folder / "latin.txt").write_bytes(b"caf\xe9" * 999)
    for path, own in ("/jobs", {"optimizer": "adam"}), ("/studies", {"optimizers": ["adam"]}):
        refused = api.http.post(path, json={"dataset": "mnist-mini"} | own | fields)
        [problem] = refused.json()["detail"]
        assert (refused.status_code, problem["loc"][-1]) == (422, field)
        assert message in problem["msg"]
    assert api.get("/jobs")["jobs"] == []
    assert api.get("/catalog")["dataset_errors"].keys() == {"short", "latin"}


def test_weights_are_kept_whole_and_only_from_the_attempt_that_succeeded(store):
    job_id, plain = store.submit(keep_weights=True), store.finish(store.submit())
    lost = store.claim(job_id)
    save_weights(lost, b"lost" * 3_000_000)
    lost.hand_back()
    assert store.http.get(f"/jobs/{job_id}/weights").status_code == 409
    lease, weights = store.claim(job_id), bytes(range(256)) * 20_000
    lease.begin(environment(), resumed=False)
    lease.record(Epoch(epoch=1, seconds=1, train_loss=1))
    save_checkpoint(lease, 1, b"checkpoint")
    save_weights(lease, weights)
    lease.end("succeeded")
    assert store.http.get(f"/jobs/{job_id}/weights").content == weights
    assert "keep_weights" in store.http.get(f"/jobs/{plain}/weights").json()["detail"]
