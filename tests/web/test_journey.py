"""A new user's first visit: a real service with a token, a real worker and real training."""

import re

import pytest
from playwright.sync_api import expect

from harness.processes import Cluster
from tests.web.browsing import traces

TOKEN = "correct-horse-battery-staple"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("journey"), token=TOKEN) as running:
        running.serve(workers=0)
        yield running


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_a_study_is_started_watched_and_its_flagged_job_opened(cluster, open_page):
    cluster.worker()
    page = open_page(f"{cluster.url}/")
    sign_in(page)
    page.get_by_role("link", name="Start a study").click()
    page.get_by_label("Remove optimizer 3").click()
    for label, value in (("Epochs", "2"), ("Tuning trials", "2"), ("Seeds", "2")):
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_label("Learning rate").first.fill("1e20")
    page.get_by_role("button", name="Start study").click()

    page.wait_for_url("**/ui/studies/1")
    page.evaluate("window.neverReloaded = true")
    expect(page.locator("#status")).to_have_text("succeeded", timeout=240_000)
    assert page.evaluate("window.neverReloaded")
    expect(page.locator(".ranking .optimizer")).to_have_text(["nadam", "sgd"])
    expect(page.locator("#curves-chart .legendtext")).to_have_text(["nadam", "sgd"])
    assert [len(trace["x"]) for trace in traces(page, "tuning-chart")] == [2, 4]  # line, trials

    page.get_by_role("link", name="divergence ×2").click()
    expect(page.locator("#status")).to_have_text("diverged")
    expect(page.locator("#findings")).to_contain_text("The loss stopped being finite in epoch 1")
    expect(page.locator(".chart .annotation-text").first).to_have_text("1. divergence")


def test_signing_in_returns_to_the_shared_view_and_never_leaves_the_site(cluster, open_page):
    page = open_page(f"{cluster.url}/ui/jobs?status=failed&limit=5", refused=(401,))
    sign_in(page, "wrong")
    expect(page.get_by_label("Token")).to_have_accessible_description(re.compile("not this"))
    sign_in(page)
    page.wait_for_url(f"{cluster.url}/ui/jobs?status=failed&limit=5")

    # Another name for the same service is another site to the browser.
    elsewhere = f"localhost:{cluster.port}/health"
    for target in (f"http://{elsewhere}", f"//{elsewhere}", f"/%5C{elsewhere}", "javascript:1"):
        page.goto(f"{cluster.url}/login?next={target}", wait_until="commit")
        page.wait_for_url(f"{cluster.url}/")


def test_an_expired_login_keeps_what_was_typed_and_signing_out_ends_it(cluster, open_page):
    page = open_page(f"{cluster.url}/ui/new/job?device=cuda", refused=(401,))
    sign_in(page)
    page.get_by_label("Epochs", exact=True).wait_for()
    page.context.clear_cookies()
    page.get_by_label("Epochs", exact=True).fill("7")
    sign_in(page)
    page.get_by_role("button", name="Start job").click()
    expect(page.locator("#epochs-done")).to_contain_text("of 7")

    page.route("**/cancel", lambda route: route.fulfill(status=401), times=1)
    with page.expect_request("**/login?next=*"):
        page.get_by_role("button", name="Cancel job").click()
    [job] = cluster.get("/jobs", status="queued")["jobs"]
    cluster.post(f"/jobs/{job['id']}/cancel")  # a first visit finds nothing under way
    cookies = page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/login")
    page.evaluate("history.back()")
    page.wait_for_url("**/login?next=*")
    page.context.add_cookies(cookies)
    page.goto(f"{cluster.url}/ui/jobs")
    expect(page.get_by_label("Token")).to_be_visible()
