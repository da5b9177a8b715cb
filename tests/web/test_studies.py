"""A study's page and the list of studies, in the browser."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from harness.studies import run
from tests.web.browsing import run_study, traces
from tests.web.reading import figure, text

DECAYS = [{"name": "adam", "hyperparameters": {"weight_decay": each}} for each in (0, 0.1, 0.01)]


def test_variants_have_one_name_and_one_line_everywhere(site, open_page):
    study = run(site, {"optimizers": DECAYS, "trials": 2, "seeds": 2, "batch_size": 31})["id"]
    page = open_page(f"{site.url}/ui/studies/{study}")

    def lines(chart):
        return {t["name"]: (t["line"]["color"], t["line"]["dash"]) for t in traces(page, chart)}

    drawn = lines("curves-chart")
    assert set(drawn) == {"adam", "adam weight_decay=0.1", "adam weight_decay=0.01"}
    assert [len(set(each)) for each in zip(*drawn.values(), strict=True)] == [3, 3]
    assert drawn == lines("tuning-chart") == lines("budget-chart")
    for name, (_, dash) in drawn.items():
        key = page.locator(".ranking .optimizer", has_text=re.compile(f"{name}$")).locator("line")
        assert (key.get_attribute("stroke-dasharray") or "solid") == re.sub(
            "px,?", " ", dash
        ).strip()

    page.get_by_label("Rank by").select_option("steps_to_target")
    page.get_by_label("Target accuracy").fill("90%")
    page.get_by_role("main").get_by_role("link", name="Leaderboard").click()
    page.wait_for_url(re.compile(r"/\?board=.*rank_by=steps_to_target&target=0.9$"))
    assert lines("curves-chart") == drawn
    page.get_by_role("link", name=f"study {study}").first.click()
    page.wait_for_url(f"**/ui/studies/{study}?rank_by=steps_to_target&target=0.9")


def test_an_export_has_the_target_that_was_just_typed(site, open_page):
    study = run(site, {"trials": 0, "seeds": 2, "batch_size": 32})
    page = open_page(f"{site.url}/ui/studies/{study['id']}?rank_by=steps_to_target")

    def export(name, target):
        page.get_by_label("Target accuracy").fill(target)
        with page.expect_download() as download:
            page.get_by_role("link", name=name, exact=True).click()
        return download.value.suggested_filename, download.value.path().read_text()

    for name, ending, target, held in (
        ("Markdown", ".md", "81%", "The target is 81.00%"),
        ("LaTeX", ".tex", "0.82", "The target is 82.00"),
        ("Ranking CSV", "-ranking.csv", "0.83", ",0.83,"),
        ("Pairs CSV", "-pairs.csv", "0.84", "adam,sgd"),
    ):
        filename, content = export(name, target)
        assert filename == f"study-{study['id']}{ending}" and held in content
    page.goto(f"{site.url}/?board={study['board_key']}&rank_by=steps_to_target")
    assert "The target is 85.00%" in export("Markdown", "85 %")[1]

    page.get_by_label("Target accuracy").fill("0,9")
    page.get_by_role("link", name="Markdown").click()
    expect(page.get_by_role("alert")).to_contain_text("Write 0.9, with a point")


def test_a_filter_draws_the_chosen_optimizer_and_keeps_the_target(site, open_page):
    study = run(site, {"trials": 0, "seeds": 1, "batch_size": 33})
    page = open_page(f"{site.url}/?board={study['board_key']}")
    page.get_by_label("Plot sgd").uncheck()
    expect(page.locator(".legendtext")).to_have_text(["adam"])
    page.get_by_role("combobox", name="Optimizer").select_option("sgd")
    expect(page.locator(".legendtext")).to_have_text(["sgd"])
    expect(page.locator("#ranking")).to_contain_text(f"The target is {study['target']:.2%}")


def test_charts_have_legible_rates_and_are_saved_on_white(site, open_page):
    study = run(site, {"ranges": {"lr": [2e-5, 9e-4]}, "seeds": 1, "batch_size": 34})["id"]
    dark_phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    page = open_page(f"{site.url}/ui/studies/{study}", **dark_phone)
    traces(page, "tuning-chart")
    boxes = [each.bounding_box() for each in page.locator("#tuning-chart .xtick text").all()]
    assert len(boxes) > 1 and all(a["x"] + a["width"] < b["x"] for a, b in pairwise(boxes))
    with page.expect_download() as download:
        page.locator("#tuning").get_by_role("button", name="Save SVG").click()
    svg = download.value.path().read_text()
    assert download.value.suggested_filename == f"study-{study}-tuning.svg"
    assert "fill: rgb(255, 255, 255)" in svg[:600] and "Learning rate" in svg
    assert "rgb(231, 234, 239)" not in svg  # the dark theme's text


def test_a_saved_chart_leaves_out_the_lines_that_were_hidden(site, open_page):
    study = run(site, {"trials": 0, "seeds": 3, "batch_size": 36})["id"]
    page = open_page(f"{site.url}/ui/studies/{study}")
    page.locator("#curves-chart .legendtoggle").last.click()
    drawn = page.locator("#curves-chart .scatterlayer .trace")
    expect(drawn).to_have_count(2)  # adam's band and its line
    with page.expect_download() as download:
        page.locator("#curves").get_by_role("button", name="Save SVG").click()
    svg = download.value.path().read_text()
    assert (svg.count('class="trace scatter'), ">adam<" in svg, ">sgd<" in svg) == (2, True, False)


def test_entries_with_equal_settings_have_a_line_each(site, open_page):
    twins = [{"name": "adam", "label": label} for label in ("one", "two")]
    study = run(site, {"optimizers": [*twins, "sgd"], "trials": 0, "batch_size": 37})["id"]
    page = open_page(f"{site.url}/ui/studies/{study}")
    expect(page.locator(".legendtext")).to_have_text(["one", "two", "sgd"])
    page.get_by_label("Plot two").uncheck()
    expect(page.locator(".legendtext")).to_have_text(["sgd"])


def test_the_list_tells_studies_apart_and_finds_them_by_label(site, open_page):
    study = run(site, {"trials": 0, "model": "logreg", "label": "Große Übung"})["id"]
    site.post("/studies", {"dataset": "mnist-mini", "optimizers": ["adam"], "label": "other"})
    page = open_page(f"{site.url}/ui/studies")
    expect(page.locator("#label-suggestions option[value='Große Übung']")).to_have_count(1)
    page.get_by_label("Label").fill("übung")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text("mnist-mini / logreg")
    expect(page.locator("tbody")).to_contain_text("3 seeds for each entry, untuned")
    expect(page.locator(".outcome")).to_have_text(re.compile(r"Winner\s+adam\s+9\d\.\d\d% valid"))
    site.post(f"/studies/{study}/extend", {"optimizers": ["lamb"]})
    run_study(site, study, lambda spec: 0.999)
    expect(page.locator(".outcome .optimizer")).to_have_text(["lamb"])


def test_the_figures_are_of_what_ran(site, open_page):
    body = {"dataset": "mnist-mini", "optimizers": ["adam"], "epochs": 3, "batch_size": 35}
    study = site.post("/studies", body | {"trials": 4, "seeds": 3, "tuning": "once"})["id"]
    for job in site.get("/jobs", study=study)["jobs"][:2]:
        site.post(f"/jobs/{job['id']}/cancel", {})
    run_study(site, study, lambda spec: 0.5 if spec["seed"] == 3 else 0.9)
    page = open_page(f"{site.url}/ui/studies/{study}?target=0.8")
    entry = page.locator(".ranking tbody tr")
    expect(entry).to_contain_text("best of 2")
    expect(entry.locator(".score").nth(3)).to_have_text(re.compile(r"^1.00 ± .*1 missed"))
    expect(page.locator("#trials h2")).to_have_text("2 of 4 tuning trials ran")
    expect(page.locator("main")).not_to_contain_text("edge")


def test_a_beta_is_drawn_on_the_scale_that_it_was_searched_on(api):
    ranges = {"betas.1": {"low": 0.9, "high": 0.9999, "scale": "log1m"}}
    run(api, {"optimizers": ["adam"], "ranges": ranges, "trials": 8, "seeds": 2})
    axis = figure(api, "/ui/studies/1?searched=betas.1", "tuning-chart")["layout"]["xaxis"]
    assert dict(zip(axis["ticktext"], axis["tickvals"], strict=True))["0.999"] == 0.001
    assert (axis["type"], axis["autorange"]) == ("log", "reversed")
    assert "does not have that many problems" in text(api, "/ui/studies/1?problem=3")


@pytest.mark.parametrize(
    ("fields", "swing", "standing"),
    [
        ({}, 0, "Winner adam"),
        ({}, 0.2, "Leads, level with 1 other adam"),
        ({"seeds": 1}, 0, "Leads, on one seed adam"),
        ({"trials": 1, "tuning": "once"}, 0, "Best setting adam"),
    ],
)
def test_the_list_claims_no_more_than_the_verdict(api, fields, swing, standing):
    def accuracy(spec):
        lion = 0.7 + swing * (-1) ** spec["seed"]
        return {"adam": 0.95, "sgd": 0.8, "lion": lion}[spec["optimizer"]]

    body = {"dataset": "mnist-mini", "optimizers": ["adam", "sgd", "lion"], "trials": 0, "seeds": 4}
    run_study(api, api.post("/studies", body | {"epochs": 1} | fields)["id"], accuracy)
    assert standing in text(api, "/ui/studies")
