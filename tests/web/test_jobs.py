"""The list of jobs, the queue, and two jobs side by side."""

import re

from playwright.sync_api import expect

from app.database.queue import Ticket
from app.jobs.queue_order import queue_order
from harness.processes import Cluster, wait_until
from tests.web.browsing import traces
from tests.web.reading import source, text

UNTUNED = {"dataset": "mnist-mini", "optimizers": ["adam"], "trials": 0, "epochs": 1}


def listed(api, path):
    return re.findall(r'id="(?:job|study)-(\d+)"', source(api, path))


def test_part_of_a_label_matches_in_any_case_and_is_only_text(store):
    labels = ["Große ÜBUNG", "50% off", "5 of_f", "Привет 🙂", "e\u0301clair", "a\\b'", "123", None]
    for label in labels:
        store.submit(label=label)
        store.post("/studies", UNTUNED | {"seeds": 1, "label": label, "priority": 1})
    for part, found in {
        **{"grosse üb": 0, "%": 1, "0% O": 1, "_": 2, "пРИВЕТ 🙂": 3},
        **{"ÉC": 4, "\\B'": 5, "2": 6, "o_f": None},
    }.items():
        wanted = [] if found is None else [labels[found]]
        jobs = store.get("/jobs", label_contains=part)["jobs"]
        assert [job["spec"]["label"] for job in jobs] == wanted * 2
        assert [s["label"] for s in store.get("/studies", label_contains=part)["studies"]] == wanted
    assert store.get("/jobs", label="50%")["jobs"] == []


def test_the_queue_is_listed_in_the_order_in_which_a_worker_takes_it(
    open_api, database_url, tmp_path
):
    api = open_api(database_url=database_url)
    api.add_worker()
    small = UNTUNED | {"model": "logreg", "train_size": 128, "reuse": False}
    for seeds in (8, 6):
        api.post("/studies", small | {"seeds": seeds})
    low, single, high = (
        api.submit(model="logreg", train_size=128, priority=each) for each in (-1, 0, 1)
    )
    shown = listed(api, "/ui/queue")
    assert (shown[:2], shown[-1], len(shown)) == ([high, single], low, 17)
    assert listed(api, "/ui/queue?offset=15") == shown[15:]
    assert "It is next in the cpu queue" in text(api, f"/ui/jobs/{high}")
    assert "16 jobs are ahead of it" in text(api, f"/ui/jobs/{low}")

    with api.service.database.write() as connection:
        connection.exec_driver_sql("DELETE FROM workers")
    with Cluster(tmp_path, database_url=database_url) as cluster:
        cluster.worker()
        wait_until(lambda: api.row(low).finished_at)
    assert sorted(shown, key=lambda job: api.row(job).started_at) == shown


def test_each_device_has_its_own_places_and_a_job_that_is_passed_over_has_none(api):
    cpu, cuda, parked = (api.submit(device=each) for each in ("cpu", "cuda", "cpu"))
    api.update(parked, ticket=2)
    with api.service.database.read() as connection:
        places = list(queue_order(api.service, connection).items())
    assert places == [(int(cpu), ("cpu", 1)), (int(cuda), ("cuda", 1)), (int(parked), None)]
    assert "A job without a place" in text(api, "/ui/queue")


def test_two_jobs_are_drawn_and_set_side_by_side(site, open_page):
    other = site.finish(site.submit(hyperparameters={"lr": 0.01}, epochs=5, label="old"), 0.95)
    job = site.finish(site.submit(seed=1), 0.9, seconds=2)
    page = open_page(f"{site.url}/ui/jobs/{job}")
    offered = page.locator(f"#baseline-suggestions option[value='#{other}']")
    expect(offered).to_have_text("adam · lr=0.01 · seed 0 · old")
    page.get_by_label("Compare with job").fill(f"#{other}")
    page.keyboard.press("Enter")
    names = [f"#{job} adam lr=0.001", f"#{other} adam lr=0.01"]
    expect(page.locator("#accuracy-chart .legendtext")).to_have_text(names)
    mine, theirs = traces(page, "accuracy-chart")
    assert (mine["y"][-1], theirs["y"][-1], len(theirs["x"])) == (0.9, 0.95, 5)
    assert mine["line"]["dash"] != theirs["line"]["dash"]
    accuracy = page.locator("#figures tr", has_text="Validation accuracy").locator("td")
    expect(accuracy).to_have_text(["Validation accuracy", "90.00%", "95.00%", "-5.00"])
    expect(page.locator("#differences td:first-child")).to_have_text(["epochs", "seed", "lr"])
    page.get_by_role("link", name=f"job {other}", exact=True).click()
    page.wait_for_url(f"**/ui/jobs/{other}?baseline={job}")


def test_the_list_shows_results_survives_a_bad_filter_and_deletes(site, open_page):
    job = site.finish(site.submit(label="Much Wanted"), 0.875)
    site.submit()
    page = open_page(f"{site.url}/ui/jobs?utm_source=mail")
    expect(page.locator("#optimizer-suggestions option[value=lamb]")).to_have_count(1)
    for name, value in (("Study", "first"), ("Study", "all"), ("Label", "WANT")):
        page.get_by_label(name, exact=True).fill(value)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_count(int(value == "first"))
        expect(page.locator(f"#job-{job}")).to_contain_text("87.50%")
    expect(page.locator("tbody .label")).to_have_text(["Much Wanted"])
    page.get_by_label(f"Delete job {job}").click()
    expect(page.locator("#list")).to_contain_text("No job matches")


def test_a_cancel_that_says_it_tries_again_does(site, open_page):
    job = site.submit()
    page = open_page(f"{site.url}/ui/queue", refused=("ERR_FAILED", 503))
    page.route("**/cancel", lambda route: route.fulfill(status=503))
    page.route("**/cancel", lambda route: route.abort(), times=1)
    page.get_by_label(f"Cancel job {job}", exact=True).press("Enter")
    page.wait_for_event("response", lambda response: response.status == 503)
    expect(page.locator("#toast")).to_contain_text("Trying again")
    page.unroute("**/cancel")
    expect(page.locator(f"#job-{job}")).to_have_count(0)
    assert site.get(f"/jobs/{job}")["status"] == "cancelled"


def test_tickets_that_are_issued_together_have_an_order(open_api, postgres):
    service = open_api(database_url=postgres.new_database()).service
    with service.database.write() as connection:
        for number in range(1, 101):
            service.queue.put(connection, Ticket(number, 1), "cpu", 1)
        stamps = connection.exec_driver_sql("SELECT created_at FROM dbos.workflow_status").all()
    assert len(set(stamps)) == 100


def test_back_shows_nothing_that_was_deleted(site, open_page):
    job = site.finish(site.submit(label="Regretted"))
    page = open_page(f"{site.url}/ui/jobs?label=Regretted", refused=(404,))
    page.locator(f"#job-{job} a").first.click()
    page.get_by_role("button", name="Delete").click()
    page.wait_for_url(f"{site.url}/ui/jobs")
    page.evaluate("history.back()")
    expect(page.locator("main")).to_contain_text(f"no job {job}")
    page.evaluate("history.back()")
    expect(page.locator("#list")).to_contain_text("No job matches")
