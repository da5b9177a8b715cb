"""CSV and pandas hold the same columns, which mean what the pages show."""

import io
import re

import pandas as pd
import pytest

from harness import studies
from optbench.schema.job import PROBLEM, RECIPE
from tests.web.browsing import run_study
from tests.web.reading import text


def read(csv):
    return pd.read_csv(io.StringIO(csv))


def assert_same(frame, csv):
    assert len(frame)
    pd.testing.assert_frame_equal(read(frame.to_csv(index=False)), read(csv))


@pytest.mark.parametrize("problems", [None, [{"batch_size": 32}, {"model": "logreg"}]])
def test_a_frame_is_its_csv(api, client, problems):
    study = client.study(studies.run(api, {"problems": problems, "trials": 2, "seeds": 2})["id"])
    assert_same(study.to_pandas(), study.export())
    assert list(study.entries.to_pandas().name) == list(study.to_pandas().name[-2:])
    pairs = read(study.export(table="pairs"))
    assert_same(study.pairs.to_pandas(), pairs.tail(1).to_csv(index=False))
    assert_same(client.leaderboard().to_pandas(), client.export_leaderboard())
    job = client.job(1)
    assert_same(job.to_pandas(), job.export())
    for frame in (study.to_pandas(), client.leaderboard().to_pandas(), job.to_pandas()):
        assert {*PROBLEM, *RECIPE} - {*frame} == {"hyperparameters"}


def test_a_cost_to_the_target_is_the_one_on_the_page(api):
    api.post("/studies", studies.STUDY | {"optimizers": ["adam"], "trials": 0})
    run_study(api, "1", lambda spec: 0.5 if spec["seed"] == 3 else 0.9)
    query = "target=0.8&rank_by=steps_to_target"
    assert re.search(r" 43\.0 ± \S+ \(1 missed\)", text(api, f"/ui/studies/1?{query}"))
    for path in ("/studies/1", "/leaderboard"):
        [row] = read(api.http.get(f"{path}?{query}&format=csv").text).itertuples()
        assert (row.steps_to_target, row.seconds_to_target) == (43, 1)
        assert row.steps_to_target_penalised == pytest.approx((43 + 43 + 2 * 3 * 43) / 3)


def test_an_entry_without_a_winner_has_no_searched_values(api):
    ranges = {"betas.0": [0.5, 0.9], "schedule": {"choices": ["cosine", "step"]}, "lr": [0.1, 1]}
    contenders = [{"name": "adam", "ranges": ranges}, "sgd"]
    api.post("/studies", studies.STUDY | {"optimizers": contenders, "trials": 2, "seeds": 1})
    run_study(api, "1", lambda spec: 0.9 if spec["optimizer"] == "sgd" else None)
    sgd, adam = read(api.http.get("/studies/1?format=csv").text).to_dict("records")
    assert all(pd.isna(adam[name]) for name in ("hp_lr", "hp_betas.0", "schedule"))
    assert (adam["hp_betas.1"], sgd["schedule"], sgd["hp_lr"] > 0) == (0.999, "constant", True)


@pytest.mark.parametrize("format", ["markdown", "latex"])
def test_a_studys_tables_have_the_pages_costs_and_its_target(api, format):
    studies.run(api, {"trials": 0})
    exported = api.http.get(f"/studies/1?format={format}&target=0.8").text
    for part in ("s to target", "State MiB", "The target is 80.00"):
        assert part in exported
