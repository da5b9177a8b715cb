"""What the server renders, without a browser."""

import html
import re

import pytest

from app.web.marks import mark_of
from app.web.rendering import PLOTLY_FOLDER
from harness.scripted import curve
from optim import registry
from tests.web.browsing import run_study
from tests.web.reading import figure, source, text


def test_an_empty_service_says_what_to_do_first(api):
    assert "Start a study" in text(api, "/")
    assert "No worker is running" in text(api, "/")
    api.add_worker()
    api.submit()
    assert "Watch its progress" in text(api, "/")
    assert "No worker is running" not in text(api, "/")


@pytest.mark.parametrize(
    ("path", "status", "reason"),
    [
        ("/ui/jobs/7", 404, "There is no job 7"),
        ("/ui/studies/seven", 404, "There is no study 'seven'"),
        ("/ui/nothing", 404, "There is no page"),
        ("/?board=gone", 404, "There is no board 'gone'"),
    ],
)
def test_a_wrong_address_gets_a_readable_page(api, path, status, reason):
    assert reason in text(api, path, status)


def test_a_wrong_parameter_is_named_and_a_foreign_one_passed_over(api):
    api.finish(api.submit())
    page = text(api, "/?target=97&rank_by=luck&utm_source=x&scale=log&entry_limit=<i>")
    assert "Target “97” was left out. An accuracy must be less than or equal to 1" in page
    assert "“luck” was left out. This problem has no metric 'luck'; it has val_accuracy" in page
    assert "“<i>”" in page
    assert "logarithmic" in page and "utm" not in page
    for path in ("jobs", "jobs/1", "studies", "queue", "catalog", "new/job"):
        assert text(api, f"/ui/{path}?utm_source=x&fbclid") == text(api, f"/ui/{path}")


def test_a_board_shows_ties_and_why_an_entry_is_provisional_or_unranked(api):
    for optimizer in ("adam", "nadam"):
        for seed, accuracy in enumerate((0.90, 0.92)):
            api.finish(api.submit(optimizer=optimizer, seed=seed), accuracy)
    api.finish(api.submit(optimizer="sgd", precision="bf16"), 0.5, emulated=True)
    page = text(api, "/")
    assert "1= adam" in page and "1= nadam" in page
    assert re.search("1= n?adam", text(api, "/?entry_limit=1&entry_offset=1"))
    assert "3? sgd bf16 lr=0.001" in page
    assert "Profile score" in page
    assert "[1] not ranked: its runs were emulated" in text(api, "/?rank_by=seconds_per_epoch")
    assert "sgd bf16 is left out" in text(api, "/?against=seconds")
    assert "No entry matches" in text(api, "/?optimizer=lion")


def test_curves_have_the_tables_names_and_the_settings_that_tell_them_apart(api):
    def legend(path):
        return {t["name"] for t in figure(api, path, "curves-chart")["data"] if "name" in t}

    optimizers = ["adam", {"name": "adam", "hyperparameters": {"eps": 0.1}}]
    body = {"dataset": "mnist-mini", "optimizers": optimizers, "epochs": 3, "trials": 0, "seeds": 1}
    run_study(api, api.post("/studies", body)["id"], lambda spec: 0.9)
    api.finish(api.submit(decay_biases=False))
    api.finish(api.submit(precision="bf16"))
    assert legend("/ui/studies/1") == {"adam", "adam eps=0.1"}
    assert legend("/") == {"adam", "adam eps=0.1", "adam decay_biases=false", "adam bf16"}


def test_the_catalog_shows_texts_and_tasks(api):
    page = text(api, "/ui/catalog")
    assert "shakespeare text 65" in page and "autoencoder reconstruction" in page


def test_every_link_on_a_board_leads_somewhere(api):
    api.finish(api.submit(epochs=4))
    for optimizer in ("adam", "sgd"):
        api.finish(api.submit(optimizer=optimizer), diverged=optimizer == "sgd")
    page = source(api, "/?entry_limit=1&entry_offset=1&target=0.5")
    links = {html.unescape(link) for link in re.findall(r'href="(/[^"]*)"', page)}
    assert "/ui/jobs/3#findings" in links
    assert sum("format=" in link and "target=0.5" in link for link in links) == 3
    for link in links:
        assert api.http.get(link).status_code == 200, link


def test_a_job_explains_why_it_waits_what_it_does_and_why_it_failed(api):
    api.add_worker(problem="its disk is full")
    job = api.submit()
    for path in (f"/ui/jobs/{job}", "/ui/jobs", "/ui/queue"):
        assert "its disk is full" in text(api, path)
    held = api.claim(job)
    held.set_stage("downloading")
    assert "downloading" in text(api, f"/ui/jobs/{job}")
    held.fail("ValueError: <b>no</b>", worth_retrying=False)
    assert "It failed. ValueError: <b>no</b>" in text(api, f"/ui/jobs/{job}")


def test_a_job_says_what_could_not_be_judged(api):
    job = api.finish(api.submit(epochs=2))
    page, results = text(api, f"/ui/jobs/{job}"), api.get(f"/jobs/{job}/results")
    assert "learning and speed not checked" in page
    assert results["notes"] and all(note in page for note in results["notes"])
    assert "There is no job 99" in text(api, f"/ui/jobs/{job}?baseline=99")


def test_a_finding_is_marked_where_it_began_on_the_chart_that_shows_it(api):
    job = api.finish(api.submit(epochs=20), epochs=curve(0.9, 20, [1.0] * 10 + [2.0] * 10))
    [finding] = api.get(f"/jobs/{job}/results")["findings"]
    assert finding["message"] in text(api, f"/ui/jobs/{job}")
    time = figure(api, f"/ui/jobs/{job}", "time-chart")
    assert [trace["name"] for trace in time["data"]] == ["Data", "Forward", "Backward", "Optimizer"]
    assert [(a["text"], a["x"]) for a in time["layout"]["annotations"]] == [("1. slowdown", 10.5)]
    assert figure(api, f"/ui/jobs/{job}", "loss-chart")["layout"]["annotations"] == []


def test_a_study_shows_its_trials_pairs_and_warnings(api):
    body = {"dataset": "mnist-mini", "optimizers": ["adam", "sgd"], "epochs": 3, "seeds": 2}
    ranges = {"lr": [0.01, 1], "maximize": {"choices": [False, True]}}
    study = api.post("/studies", body | {"trials": 4, "halving": True, "ranges": ranges})["id"]
    path = f"/ui/studies/{study}"
    assert "0 of 28 jobs ended" in text(api, path)
    run_study(api, study, lambda spec: 0.9 - spec["hyperparameters"]["lr"] / 10)
    page, warnings = text(api, path), api.get(f"/studies/{study}")["warnings"]
    assert warnings and all(warning in page for warning in warnings)
    assert "too close to call" in page and "24 tuning trials" in page
    trials = [t for t in api.get(f"/studies/{study}/trials")["trials"] if t["entry"] == "adam"]
    [adam] = [
        t
        for t in figure(api, path, "tuning-chart")["data"]
        if "marker" in t and t["name"] == "adam"
    ]
    expected = [(trial["values"]["lr"], 1 - trial["val_accuracy"]) for trial in trials]
    assert sorted(zip(adam["x"], adam["y"], strict=True)) == sorted(expected)
    assert adam["marker"]["symbol"].count("circle-open") == 8
    [line, _] = figure(api, path, "budget-chart")["data"]  # two seeds have no band
    assert line["x"] == [1, 2, 3, 4] and line["y"][0] > line["y"][-1]
    by_choice = figure(api, f"{path}?searched=maximize", "tuning-chart")
    assert set(by_choice["data"][0]["x"]) == {"true", "false"}


def test_a_plugin_that_cannot_be_imported_is_explained(open_api, monkeypatch):
    monkeypatch.setenv("OPTBENCH_PLUGINS", "no_such_plugin")
    api = open_api()
    [error] = api.get("/catalog")["plugin_errors"].values()
    for path in ("/ui/catalog", "/ui/new/job"):
        assert " ".join(error.split()) in text(api, path)


def test_no_two_built_in_optimizers_look_alike():
    names = [name for name, recipe in registry.recipes().items() if not recipe.plugin]
    marks = {mark_of(name) for name in names}
    assert len(marks) == len(names)


def test_responses_carry_a_policy_and_only_plotly_is_cached(api):
    page, script = api.http.get("/"), api.http.get(f"{PLOTLY_FOLDER}/plotly.min.js")
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert "script-src" not in page.headers["content-security-policy"]
    assert api.http.get("/static/live.js").headers["cache-control"] == "no-cache"
    assert "immutable" in script.headers["cache-control"]
    assert script.num_bytes_downloaded < len(script.content) / 2


def test_pages_stay_out_of_the_api_schema(api):
    paths = api.get("/openapi.json")["paths"]
    assert "/curves" in paths
    assert not [path for path in paths if path in ("/", "/login") or path.startswith("/ui")]


def test_a_variant_does_not_pass_for_the_plain_optimizer(api):
    variants = [{"schedule": "cosine"}, {"hyperparameters": {"weight_decay": 0.01}}]
    body = {"dataset": "mnist-mini", "optimizers": [{"name": "adam"} | v for v in variants]}
    names = [entry["name"] for entry in api.post("/studies", body)["entries"]]
    assert names == ["adam schedule=cosine", "adam weight_decay=0.01"]
