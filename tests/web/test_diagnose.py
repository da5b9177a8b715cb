"""The page that takes a log file."""

from playwright.sync_api import expect

from app.web import log_reader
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

    page.get_by_role("combobox", name="Training loss").select_option(MARKUP)
    expect(page.locator("#findings .badge")).to_have_text("speed not checked")

    unnamed = {"name": "other.csv", "mimeType": "text/csv", "buffer": b"a,b\n1,2\n2,1\n"}
    page.set_input_files("#file", unnamed)
    expect(page.get_by_role("alert")).to_contain_text("No column holds a loss")
    page.get_by_role("combobox", name="Training loss").select_option("b")
    expect(page.locator("#findings .badge")).to_have_text("learning and speed not checked")


def test_a_grown_file_is_read_again_and_messages_name_the_controls(site, open_page, tmp_path):
    page, path = open_page(f"{site.url}/ui/diagnose", refused=(422,)), tmp_path / "train.txt"
    path.write_text("".join(f"iter {n}: J={9 / n:.2f} <b>\n" for n in range(1, 9)))
    page.set_input_files("#file", path)
    expect(page.get_by_role("alert")).to_contain_text("“Pattern” 'iter {step}: J={train_loss}'")
    assert "--" not in page.get_by_role("alert").inner_text()
    page.get_by_role("textbox", name="Pattern").fill("iter {step}: J={train_loss}")
    page.get_by_role("button", name="Read again").click()
    expect(page.locator("#checked-learning")).to_have_text("Learning: fine.")
    expect(page.locator("#checked-speed")).to_contain_text("not checked")
    expect(page.locator("#input")).to_contain_text("Used 8 of 8 lines")
    assert not page.locator("#findings .badge.good").count()

    path.write_text(path.read_text() + "iter 9: J=nan\niter 10: J=nan\n")
    with page.expect_file_chooser() as chooser:
        page.click("#file")
    assert page.locator("#file").input_value() == ""  # so the same file counts as a change
    chooser.value.set_files(path)
    expect(page.locator("#findings .badge")).to_have_text("regression")


def test_an_upload_that_takes_too_long_is_stopped(api, monkeypatch):
    monkeypatch.setattr(log_reader, "MAX_SECONDS", 0.01)
    slow = "".join(f"step {n} loss 1.5\n" for n in range(100_000))
    refused = api.http.post("/ui/diagnose", content=slow, headers=FILE)
    assert refused.status_code == 422 and "takes over 0.01 s" in refused.text
    monkeypatch.undo()
    assert api.http.post("/ui/diagnose", content=LOG, headers=FILE).status_code == 200


def test_only_files_within_the_limit_are_taken(api):
    post = api.http.post
    assert post("/ui/diagnose", content=LOG + "\n" * 1_500_000, headers=FILE).status_code == 200
    assert (
        post("/ui/diagnose", content=LOG, headers={"Content-Type": "text/plain"}).status_code == 422
    )
    assert post("/ui/diagnose", content=bytes((64 << 20) + 1), headers=FILE).status_code == 413
