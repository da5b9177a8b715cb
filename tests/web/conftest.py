"""A real browser on the real service. A console error or an outside request fails the test."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.browser import TIMEOUT_MS, Site, launch

expect.set_options(timeout=TIMEOUT_MS)


# Not for the whole session: Playwright holds this thread's event loop while it runs.
@pytest.fixture(scope="module")
def browser(needs):
    needs(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture
def open_page(browser):
    """`open_page(url, refused=(422,))` is a page, on which only such requests may fail."""
    pages, faults = [], []

    def open_one(url, refused=(), **options):
        origin = "/".join(url.split("/")[:3]) + "/"

        def on_console(message):
            is_expected = message.text.startswith("Failed to load") and any(
                f"{status}" in message.text for status in refused
            )
            if message.type in ("error", "warning") and not is_expected:
                faults.append(message.text)

        def on_request(request):
            if not request.url.startswith((origin, f"blob:{origin}", "data:")):
                faults.append(f"outside request: {request.url}")

        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(TIMEOUT_MS)
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        return page

    yield open_one
    for page in pages:
        page.context.close()
    assert faults == []
