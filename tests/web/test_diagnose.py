"""The page that takes a log file."""

from playwright.sync_api import expect

from tests.web.browsing import traces

MARKUP = "<img src=x onerror=alert(1)>"
LOG = f"epoch,{MARKUP},loss\n" + "".join(f"{n},{3 / n},{4**n}\n" for n in range(1, 7))
FILE = {"Content-Type": "application/octet-stream"}


def test_a_dropped_log_is_judged_and_its_columns_can_be_changed(site, open_page):
    page = open_page(f"{site.url}/ui/diagnose", refused=(422,))
    dropped = page.evaluate_handle(
        """(text) => {
          const transfer = new DataTransfer();
          transfer.items.add(new File([text], "log.csv"));
          return transfer;
        }""",
        LOG,
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    expect(page.locator("#findings .badge")).to_have_text("regression")
    expect(page.locator("#loss-chart .annotation-text")).to_have_text("1. divergence")
    assert traces(page, "loss-chart")[0]["y"][:2] == [4, 16]

    page.get_by_label("train_loss").select_option(MARKUP)
    expect(page.locator("#findings .badge")).to_have_text("speed not checked")

    unnamed = {"name": "log.csv", "mimeType": "text/csv", "buffer": b"a,b\n1,2\n2,1\n"}
    page.set_input_files("#file", unnamed)
    expect(page.get_by_role("alert")).to_contain_text("No column holds a loss")
    page.get_by_label("train_loss").select_option("b")
    expect(page.locator("#findings .badge")).to_have_text("learning and speed not checked")


def test_only_files_within_the_limit_are_taken(api):
    post = api.http.post
    assert post("/ui/diagnose", content=LOG + "\n" * 1_500_000, headers=FILE).status_code == 200
    assert (
        post("/ui/diagnose", content=LOG, headers={"Content-Type": "text/plain"}).status_code == 422
    )
    assert post("/ui/diagnose", content=bytes((64 << 20) + 1), headers=FILE).status_code == 413
