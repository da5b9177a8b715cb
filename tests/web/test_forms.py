"""The forms: what they make of typed text, and what happens in the browser."""

import html
import json
import re

import pytest
from playwright.sync_api import expect

from harness.studies import run
from tests.web.browsing import run_study
from tests.web.reading import source, text

JOB = "/ui/new/job?problems/0/dataset=mnist-mini&optimizers/0/name=adam"
STUDY = JOB.replace("job", "study")


def request_of(api, path):
    found = re.search("data-request='([^']*)'", source(api, path))
    assert found, mistakes(api, path)
    return json.loads(found[1])


def mistakes(api, path):
    found = re.findall(r'id="([^"]*):error"[^>]*>([^<]*)', source(api, path))
    return {field: html.unescape(message) for field, message in found}


def start(page, kind):
    page.get_by_role("button", name=f"Start {kind}").click()
    page.wait_for_url(re.compile(r"/ui/(jobs|studies)/\d+$"))
    return page.url.rpartition("/")[2]


def lose(route):
    """The service gets the request, and the page no reply."""
    route.fetch()
    route.abort()


def row(page, name):
    return page.get_by_role("group", name=name, exact=True)


def test_values_are_read_as_people_type_them(api):
    typed = "&label_smoothing=7%25&train_size=All&validation_size=1e3&label=0,5"
    typed += "&optimizers/0/keywords/betas=(.8, 99%25)&optimizers/0/more=amsgrad=True eps = 1E-6"
    assert request_of(api, JOB + typed) == {
        **{"dataset": "mnist-mini", "optimizer": "adam", "label": "0,5"},
        **{"label_smoothing": 0.07, "validation_size": 1000},
        "hyperparameters": {"betas": [0.8, 0.99], "amsgrad": True, "eps": 1e-6},
    }
    asked = request_of(api, JOB + "&optimizers/0/keywords/betas=0,0.99")
    assert asked["hyperparameters"] == {"betas": [0, 0.99]}


@pytest.mark.parametrize(
    ("field", "typed", "message"),
    [
        ("optimizers/0/keywords/lr", "0,05", "Write 0.05, with a point in place of the comma."),
        ("optimizers/0/keywords/lr", "0,001..0,1", "Write 0.001, with a point"),
        ("optimizers/0/keywords/betas", "0,9, 0,99", "write 0.9, with a point"),
        ("optimizers/0/keywords/lr", "1..0.1", "low must be below high"),
        ("optimizers/0/keywords/lr", "1e999", "That number is too large."),
        ("optimizers/0/keywords/lr", "[" * 1500, "lr"),
        ("optimizers/0/more", "nesterov", "Write name=value"),
        ("optimizers/0/more", "nope=1", "no hyperparameter 'nope'"),
        ("optimizers/0/schedule", "cosin", "Choose from constant, cosine"),
        ("train_size", "1,000", "Write 1000, without a comma"),
        ("problems/0/epochs", "2.5", "Enter a whole number."),
        ("problems/0/more", "l2=-1", "l2: Must be at least 0."),
        ("seeds", "5000", "the limit is 10000"),
        ("label", "a%00b", "NUL"),
    ],
)
def test_a_mistake_is_explained_beside_its_field(api, field, typed, message):
    [(found, said)] = mistakes(api, f"{STUDY}&{field}={typed}").items()
    assert found == field and message in said


def placeholder(api, path, box):
    return html.unescape(re.search(f'id="{box}"[^>]*placeholder="([^"]*)"', source(api, path))[1])


def test_a_blank_box_shows_what_the_study_gives_it(api):
    def shown(path):
        boxes = "keywords/lr", "keywords/weight_decay", "keywords/betas", "schedule"
        return [placeholder(api, path, f"optimizers/0/{box}") for box in boxes]

    assert shown(STUDY) == ["5e-05..0.05@open", "0", "[0.9,0.999]", "constant"]
    shared = "&schedule=wsd&more=lr=0.02 weight_decay=0.001..0.1 betas.0=0.5..0.9"
    expected = ["0.02", "0.001..0.1", "betas.0=0.5..0.9", "wsd"]
    assert shown(STUDY + shared) == expected
    api.post("/studies", request_of(api, STUDY + shared))
    assert shown("/ui/new/study?like=1") == expected
    assert shown("/ui/studies/1/extend?optimizers/0/name=nadam") == expected
    api.post("/studies", request_of(api, f"{STUDY}&trials=0"))
    assert shown("/ui/studies/2/extend?optimizers/0/name=adam")[0] == "0.001"
    suite = f"{STUDY}&more=lr=0.02&problems/1/dataset=shakespeare&problems/1/more=lr=0.5"
    assert shown(suite)[0] == "0.02 or 0.5"


def test_an_extension_offers_only_the_jobs_that_it_would_run(api):
    run(api, {"trials": 2, "seeds": 2}, work=lambda job: api.finish(job["id"], diverged=True))
    assert "up to 0 more jobs" in text(api, "/ui/studies/1/extend")
    run(api, {"trials": 2, "seeds": 2})
    assert "up to 6 more jobs" in text(api, "/ui/studies/2/extend?seeds=3")
    assert api.post("/studies/2/extend", {"seeds": 3})["progress"]["total"] == 12 + 6


def test_an_added_problem_needs_no_download(api):
    def offered(path):
        return re.search('data-add="problems"[^>]*value="([^"]*)"', source(api, path))[1]

    assert offered(STUDY) == "shakespeare"
    assert offered(f"{STUDY}&problems/1/dataset=shakespeare") == "mnist-mini"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("train_size=9000", "and “Validation examples” holds out 600."),
        ("precisions=tf32", "Set “Device” to cuda to wait"),
        ("seeds=5000", "unless you set “Tuning” to once."),
    ],
)
def test_a_message_calls_a_field_what_the_form_does(api, typed, message):
    [said] = mistakes(api, f"{STUDY}&{typed}").values()
    assert message in said


def test_running_again_asks_for_the_same_work(api):
    adam = {"name": "Adam", "label": "mine", "warmup_epochs": 0.5}
    adam["ranges"] = {"betas.0": {"low": 0.8, "high": 0.99, "scale": "log1m"}}
    adam["ranges"]["schedule"] = {"choices": ["cosine", "wsd"]}
    request = {
        "optimizers": [adam, {"name": "sgd", "hyperparameters": {"lr": 0.1234567891}}],
        "problems": [{"label": "a b"}, {"model": "logreg", "l2": 1e-4, "decay_biases": False}],
        **{"dataset": "mnist-mini", "epochs": 3, "precision": "bf16", "reuse": False, "seed": 4},
        **{"ranges": {"weight_decay": [1e-6, 0.1]}, "trials": 2, "seeds": 1, "halving": True},
    }
    api.post("/studies", request)
    api.post("/studies", request_of(api, "/ui/new/study?like=1"))
    first, second = ([j["spec"] for j in api.get("/jobs", study=n)["jobs"]] for n in (1, 2))
    assert first == second and len(first) == 8

    job = api.submit(hyperparameters={"betas": [0.5, 0.6]}, train_size=500, keep_weights=True)
    again = request_of(api, f"/ui/new/job?like={job}")
    assert api.post("/jobs", again)["spec"] == api.get(f"/jobs/{job}")["spec"]
    assert not again.keys() & {"validation_size", "augment"}  # they follow another data set
    again = request_of(api, f"/ui/new/job?like={api.submit(dataset='shakespeare')}")
    assert not again.keys() & {"steps_per_epoch", "train_size"}


def test_the_cost_is_what_the_study_then_takes(api):
    path = f"{STUDY}&trials=9&halving=true&seeds=2&optimizers/1/name=sgd&optimizers/1/keywords/lr=1"
    assert "takes 28 jobs: 24 tuning trials and 4 runs on fresh seeds" in text(api, path)
    assert api.post("/studies", request_of(api, path))["progress"]["total"] == 28


def test_adam_is_compared_with_and_without_decay_on_a_suite(site, open_page):
    page = open_page(f"{site.url}/ui/new/study")
    expect(page.locator("#cost")).to_contain_text("takes 135 jobs")
    for number in (3, 2, 1):
        page.get_by_label(f"Remove optimizer {number}").click()
    page.get_by_label("Add adam", exact=True).click()
    page.get_by_label("Add adam", exact=True).click()
    expect(row(page, "Optimizer 2")).to_contain_text("adam is listed twice")
    row(page, "Optimizer 2").get_by_label("Weight decay").fill("1e-4..0.1")
    row(page, "Optimizer 2").get_by_label("Name in the results").fill("with decay")
    page.get_by_role("button", name="Add a problem").click()
    row(page, "Problem 2").get_by_label("Data set").select_option("mnist-mini")
    expect(row(page, "Problem 2")).to_contain_text("This is the same as problem 1")
    row(page, "Problem 2").get_by_label("Model").select_option("logreg")
    page.get_by_label("Tuning trials").fill("1")
    page.get_by_label("Seeds").fill("2")
    expect(page.locator("#cost")).to_contain_text("takes 16 jobs")
    run_study(
        site, start(page, "study"), lambda spec: 0.9 - spec["hyperparameters"]["weight_decay"]
    )
    expect(page.locator("#overall .optimizer")).to_have_text(["adam", "with decay"])
    page.get_by_role("link", name="logreg on mnist-mini").click()
    expect(page.locator("#curves-chart .legendtext")).to_have_text(["adam", "with decay"])


def test_all_mistakes_show_at_once_and_nothing_typed_is_dropped(site, open_page):
    page = open_page(f"{site.url}/ui/new/job")
    page.get_by_text("More settings").click()
    page.get_by_text("More options").click()
    fields = {
        "Epochs": ("ten", "'ten' is not a number", "4"),
        "Batch size": ("0", "Must be at least 1", "64"),
        "Learning rate": ("0,05", "Write 0.05", "0.05"),
        "betas": ("0.8, 0.9", "sgd has no hyperparameter 'betas'", ""),
        "Training examples": ("9000", "Must be from 1 to 5400", "all"),
    }
    for label, (wrong, _, _) in fields.items():
        page.get_by_label(label, exact=True).fill(wrong)
    page.get_by_text("More options").click()
    page.get_by_label("Optimizer", exact=True).select_option("sgd")
    page.get_by_role("button", name="Start job").click()
    expect(page.get_by_label("Epochs", exact=True)).to_be_focused()
    for label, (_, said, _) in fields.items():
        field = page.get_by_label(label, exact=True)
        expect(field).to_have_accessible_description(re.compile(said))
    for label, (_, _, right) in fields.items():
        page.get_by_label(label, exact=True).fill(right)
    spec = site.get(f"/jobs/{start(page, 'job')}")["spec"]
    assert (spec["optimizer"], spec["hyperparameters"]["lr"], spec["epochs"]) == ("sgd", 0.05, 4)


def test_a_lost_reply_makes_one_job_and_a_second_try_by_hand_another(site, open_page):
    page = open_page(f"{site.url}{JOB}&label=once", refused=("ERR_FAILED",))
    page.route(f"{site.url}/jobs", lose)
    page.get_by_role("button", name="Start job").click()
    expect(page.locator("#toast")).to_contain_text("Trying again")
    page.reload()
    page.unroute(f"{site.url}/jobs")
    first = start(page, "job")
    assert [job["id"] for job in site.get("/jobs", label="once")["jobs"]] == [first]
    page.go_back()
    assert start(page, "job") != first


def test_a_study_is_extended_run_again_and_deleted(site, open_page):
    study = run(site, {"trials": 1, "seeds": 1, "batch_size": 21})["id"]
    page = open_page(f"{site.url}/ui/studies/{study}")
    page.get_by_role("link", name="Extend").click()
    page.get_by_label("Seeds in all").fill("2")
    page.get_by_label("Add lion").click()
    expect(page.locator("#cost")).to_contain_text("8 more jobs")
    page.get_by_role("button", name="Extend study").click()
    expect(page.locator("#progress")).to_contain_text("4 of 12 jobs ended")

    page.get_by_role("link", name="Run again").click()
    page.get_by_label("Batch size").fill("22")
    again = start(page, "study")
    asked = [site.get(f"/studies/{each}")["request"] for each in (study, again)]
    assert asked[1] == asked[0] | {"batch_size": 22}

    page.get_by_label(f"Cancel study {again}").click()
    expect(page.locator("#progress")).to_contain_text("Cancelled after 0 jobs")
    expect(page.locator("progress")).to_have_count(0)
    expect(page.locator("#trials h2")).to_have_text("0 of 6 tuning trials ran")
    expect(page.locator(".ranking .settings")).to_have_text(["none chosen"] * 3)
    page.get_by_label(f"Delete study {again}").click()
    page.wait_for_url("**/ui/studies")
    assert site.http.get(f"/studies/{again}").status_code == 404


def test_a_lost_reply_extends_a_study_once(site, open_page):
    study = run(site, {"trials": 0, "seeds": 1, "batch_size": 23})["id"]
    path = f"/studies/{study}/extend"
    page = open_page(f"{site.url}/ui{path}?optimizers/0/name=lion", refused=("ERR_FAILED",))
    page.route(site.url + path, lose, times=1)
    page.get_by_role("button", name="Extend study").click()
    expect(page.locator("#progress")).to_contain_text("2 of 3 jobs ended")
