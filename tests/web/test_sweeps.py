"""A sweep from the form and the command line to its page and its report."""

import pandas as pd
import pytest

from app.web.forms import filling
from app.web.forms.draft import Draft
from harness.studies import STUDY, play, run_on_text
from optbench.views.charts.sweeps import sweep_charts
from optbench.views.render.figures import draw
from tests.cli.conftest import dead_url, listen, run
from tests.web.reading import figure, text

__all__ = ["dead_url", "listen", "run"]

HORIZONS = {"sweep": {"epochs": [1, 3]}, "baseline": "adam", "trials": 2, "seeds": 3}


def test_the_form_and_the_command_line_ask_for_the_same_sweep(api, run, listen):
    typed = {"sweep": "schedule=constant,cosine", "baseline": "sgd", "tune": "thorough"}
    assert "This study takes 930 jobs" in text(
        api, "/ui/new/study?" + "&".join(f"{name}={each}" for name, each in typed.items())
    )
    stored = api.post("/studies", Draft("study", filling.blank("study") | typed, {}).body)
    assert stored["sweep"]["values"] == ["constant", "cosine"]
    again = Draft("study", filling.like_study(stored["request"]), {}).body
    assert api.post("/studies", again)["request"]["sweep"] == stored["request"]["sweep"]
    listen(api)
    refused = run("compare sgd --dataset mnist-mini --sweep seed=1,2")
    assert refused.code and "--sweep" in refused.err and "field to sweep 'seed'" in refused.err


def test_the_page_and_the_report_draw_a_sweep(api, run, listen, tmp_path):
    study, path = run_on_text(api, HORIZONS), "/ui/studies/1"
    assert all(part in text(api, path) for part in ("By epochs", "Speed-up over adam", "≥ 1.00×"))
    assert [line["x"] for line in figure(api, path, "sweep-chart")["data"]] == [[30, 90]] * 2
    bounds = figure(api, path, "speedup-chart")["data"][-1]
    assert "triangle-up-open" in bounds["marker"]["symbol"]
    rates = figure(api, f"{path}?rates=adam", "rates-chart")["data"]
    assert [line["name"] for line in rates if "name" in line] == ["epochs=1", "epochs=3"]
    *bands, line, _ = figure(api, f"{path}?problem=1", "curves-chart")["data"]
    assert (len(bands), line["x"], line["y"][0]) == (2, [0, 30, 60, 90], pytest.approx(4.2))

    listen(api)
    outcome = run(
        "report 1 --entry lion --measure train_loss --against tokens --output", tmp_path / "r"
    )
    assert outcome.code == 0, outcome.err
    curves = pd.read_csv(tmp_path / "r/problem1-curves-train-loss.csv")
    assert list(curves.tokens) == [0, 30 * 128 * 16]
    results = pd.read_csv(tmp_path / "r/sweep.csv")
    finals = [problem["entries"][0]["val_loss"]["mean"] for problem in study["problems"]]
    assert list(results.val_loss) == pytest.approx(finals)
    assert pd.read_csv(tmp_path / "r/speedup.csv").speedup.isna().any()
    report = (tmp_path / "r/report.md").read_text()
    assert "sweeping epochs over 1 and 3" in report
    assert report.startswith(f"# Study 1\n\n{study['verdict'][:40]}")


@pytest.mark.parametrize(
    "sweep", [{"epochs": [1, 2]}, {"batch_size": [8, 16]}, {"schedule": ["step", "wsd"]}]
)
def test_a_sweep_is_shown_before_any_run_and_when_its_baseline_diverged(api, sweep):
    request = {"sweep": sweep, "baseline": "sgd", "trials": 0, "seeds": 2}
    api.post("/studies", STUDY | request)
    assert "No seed has finished" in text(api, "/ui/studies/1")
    study = play(
        api,
        1,
        work=lambda job: job["spec"]["optimizer"] == "sgd" and api.finish(job["id"], diverged=True),
    )
    assert not any(entry["speedup"]["low"] for p in study["problems"] for entry in p["entries"])
    assert "Speed-up over sgd" in text(api, "/ui/studies/1")
    [chart, *_] = sweep_charts(study, {"adam": 0, "sgd": 1}).values()
    assert len(draw(chart).axes[0].lines) >= 2


def test_two_seeds_have_no_band(api):
    run_on_text(api, {"trials": 2, "seeds": 2})
    for chart in ("curves-chart", "tuning-chart", "budget-chart"):
        assert not any("fill" in each for each in figure(api, "/ui/studies/1", chart)["data"])
