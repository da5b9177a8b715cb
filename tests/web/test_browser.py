"""The pages in Chromium, on scripted runs. Each test's board has a batch size of its own."""

from playwright.sync_api import expect

from harness.scripted import curve, environment
from tests.web.browsing import board_of, change_spec, run_study, traces

MARKUP = '<a href="/health">x</a><b>&amp;%{y}$z$\'</script>'


def legend(page, chart="curves-chart"):
    return page.locator(f"#{chart} .legendtext")


def test_a_boards_controls_work_by_keyboard_and_its_address_brings_the_view_back(site, open_page):
    for optimizer, accuracy, seconds in (("adam", 0.9, 3), ("sgd", 0.8, 1), ("ftrl", 0.7, 2)):
        for seed in range(2):
            job = site.submit(optimizer=optimizer, seed=seed, batch_size=11)
            site.finish(job, accuracy + seed / 1000, seconds=seconds)
    page = open_page(f"{site.url}/")
    expect(legend(page)).to_have_text(["adam", "sgd", "ftrl"])
    adam, _, ftrl = traces(page, "curves-chart")
    assert adam["line"]["color"] == ftrl["line"]["color"]
    assert adam["line"]["dash"] != ftrl["line"]["dash"]

    page.get_by_label("Plot ftrl").press("Space")
    expect(legend(page)).to_have_text(["adam", "sgd"])
    expect(page.get_by_label("Plot ftrl")).to_be_focused()
    page.get_by_label("Epochs").press("ArrowLeft")  # round to the last, which is seconds
    page.get_by_label("Linear").press("ArrowRight")
    page.get_by_label("Target accuracy").fill("0.75")
    page.keyboard.press("Enter")
    page.get_by_label("Rank by").select_option("seconds_per_epoch")
    expect(page.locator(".ranking .optimizer")).to_have_text(["sgd", "ftrl", "adam"])

    site.finish(site.submit(batch_size=12))  # a newer board must not take its place
    shared = open_page(page.url)
    expect(shared.locator(".ranking .optimizer")).to_have_text(["sgd", "ftrl", "adam"])
    expect(shared.locator("#ranking")).to_contain_text("The target is 75.00%")
    drawn = {trace["name"]: trace["x"] for trace in traces(shared, "curves-chart")}
    assert drawn == {"adam": [0, 3, 6, 9], "sgd": [0, 1, 2, 3]}
    assert shared.evaluate("document.getElementById('curves-chart').layout.yaxis.type") == "log"


def test_chosen_entries_stay_chosen_across_the_tables_pages(site, open_page):
    for optimizer, accuracy in (("adam", 0.9), ("sgd", 0.8), ("lamb", 0.7)):
        job = site.finish(site.submit(optimizer=optimizer, batch_size=13), accuracy)
    page = open_page(f"{site.url}/?board={board_of(site, job)}&entry_limit=2")
    page.get_by_label("Plot adam").uncheck()
    expect(legend(page)).to_have_text(["sgd"])
    page.locator("#ranking").get_by_role("link", name="Next").click()
    expect(legend(page)).to_have_text(["sgd"])
    page.get_by_label("Plot lamb").check()
    expect(legend(page)).to_have_text(["lamb", "sgd"])


def test_a_job_updates_live_and_leaves_focus_typing_and_scrolling_alone(site, open_page):
    site.add_worker()
    job = site.submit(epochs=20, batch_size=14)
    page = open_page(f"{site.url}/ui/jobs/{job}", viewport={"width": 1100, "height": 500})
    expect(page.locator("#status")).to_have_text("queued")
    held, epochs = site.claim(job), curve(0.9, 20, [1.0] * 10 + [2.0] * 10)
    held.begin(environment(), resumed=False)
    for epoch in epochs[:3]:
        held.record(epoch)
    page.wait_for_function("() => document.getElementById('loss-chart')?.data?.[0].x.length == 3")

    page.get_by_text("Settings and environment").click()
    baseline = page.get_by_label("Compare with job")
    baseline.press_sequentially("12")
    page.evaluate("scrollTo(0, 250)")
    place = baseline.bounding_box()["y"]
    for epoch in epochs[3:]:
        held.record(epoch)
    held.end("succeeded")
    expect(page.locator("#status")).to_have_text("succeeded")
    expect(page.locator("#time-chart .annotation-text")).to_have_text("1. slowdown")
    assert len(traces(page, "loss-chart")[0]["x"]) == 20
    expect(baseline).to_be_focused()
    expect(baseline).to_have_value("12")
    expect(page.locator("#setup")).to_have_attribute("open", "")
    assert abs(baseline.bounding_box()["y"] - place) < 2


def test_markup_stays_text_in_pages_legends_and_hovers(site, open_page):
    job = site.submit(label=MARKUP, batch_size=15)
    change_spec(site, job, optimizer=MARKUP)
    site.finish(job)
    page = open_page(f"{site.url}/?board={board_of(site, job)}")
    expect(page.locator(".ranking .optimizer")).to_have_text(MARKUP)
    expect(legend(page)).to_have_text(MARKUP)
    page.locator("#curves-chart .scatterlayer .point").nth(1).hover(force=True)
    expect(page.locator("#curves-chart .hovertext")).to_contain_text(MARKUP)
    page.goto(f"{site.url}/ui/jobs/{job}")
    expect(page.locator(".label")).to_have_text(MARKUP)


def test_every_page_fits_a_phone_in_the_dark(site, open_page):
    body = {"dataset": "mnist-mini", "optimizers": ["adam", "sgd"], "trials": 2, "seeds": 2}
    study = site.post("/studies", body | {"epochs": 3, "label": "w" * 300})["id"]
    run_study(site, study, lambda spec: 0.9)
    job = site.get("/jobs", study=study)["jobs"][0]["id"]
    site.submit(device="cuda")
    page = open_page(f"{site.url}/", viewport={"width": 360, "height": 700}, color_scheme="dark")
    lists = (
        "jobs",
        "studies",
        "queue",
        "catalog",
        "new/study",
        "new/job",
        f"studies/{study}/extend",
    )
    compared = f"/ui/jobs/{job}?baseline={int(job) - 1}"
    for path in (
        "/",
        f"/ui/jobs/{job}",
        compared,
        *(f"/ui/{each}" for each in (*lists, f"studies/{study}")),
    ):
        page.goto(site.url + path)
        expect(page.locator(".chart .legend")).to_have_count(page.locator(".chart").count())
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path

    paper = page.locator("#tuning-chart .main-svg").first
    expect(paper).to_have_css("background-color", "rgb(25, 29, 36)")
    page.emulate_media(color_scheme="light")
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    colours = [
        {trace["name"]: trace["line"]["color"] for trace in traces(page, chart)}
        for chart in ("curves-chart", "tuning-chart")
    ]
    assert colours[0] == colours[1]


def test_the_api_reference_needs_no_other_site(site, open_page):
    expect(open_page(f"{site.url}/docs").get_by_text("/curves", exact=True)).to_be_visible()
