"""Times the pages on a small study and on one of 10,000 jobs: python -m benchmarks.dashboard"""

import tempfile
import time
from pathlib import Path
from statistics import median

import httpx
import sqlalchemy as sa
from playwright.sync_api import sync_playwright

from app.database.tables import jobs
from app.jobs.routing import Router
from app.ranking.summary import SUMMARY, summarise
from app.studies.advancing import carry_on
from harness.browser import Site, launch
from harness.scripted import curve, environment
from harness.studies import BEST, accuracy
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment

ROUNDS = 3
SMALL = {"dataset": "mnist-mini", "optimizers": list(BEST), "label": "small"}  # 135 jobs
LARGE = SMALL | {"optimizers": ["adam", "sgd"], "trials": 49, "seeds": 100, "label": "large"}
LARGE["spread"] = LARGE["trials"]  # so that all can be ended at once
DRAWN = "[...document.querySelectorAll('.chart')].every(chart => chart.querySelector('.legend'))"


def fill(site):
    """Studies 1 and 2 have ended. 3 and 4 are as large as 2: 3 has not begun, and 4 is tuned."""
    for request in (SMALL, LARGE | {"batch_size": 64}):
        study = int(site.post("/studies", request)["id"])
        end_trials(site, study)
        while queued := site.get("/jobs", study=study, status="queued", limit=1000)["jobs"]:
            for job in reversed(queued):
                site.finish(job["id"], accuracy(job["spec"]))
    site.post("/studies", LARGE)
    end_trials(site, int(site.post("/studies", LARGE | {"batch_size": 32})["id"]))


def end_trials(site, study):
    """In one statement, as the pages read only their summaries."""
    where, ended = environment(), []
    with site.service.database.write() as connection:
        for job in connection.execute(jobs.select().filter_by(study_id=study)).all():
            run = JobSpec(**job.spec), Environment(**where), curve(accuracy(job.spec), 1), []
            summary = summarise(job.id, *run, diverged=False, tuning_trials=0)
            ended.append({"job": job.id, "summary": SUMMARY.dump_json(summary).decode()})
        same = {"status": "succeeded", "environment": where, "started_at": 1, "finished_at": 2}
        connection.execute(jobs.update().filter_by(id=sa.bindparam("job")).values(same), ended)
        carry_on(Router(site.service, connection), study)


def pages(site):
    for study, size in ((1, "135"), (2, "10,000")):
        first, second = (job["id"] for job in site.get("/jobs", study=study, limit=2)["jobs"])
        yield f"a study of {size} jobs", f"/ui/studies/{study}"
        yield "  its board", f"/?board={site.get(f'/jobs/{first}')['board_key']}"
        yield "  the form that runs it again", f"/ui/new/study?like={study}"
        yield "  the form that extends it", f"/ui/studies/{study}/extend"
        yield "  two of its jobs", f"/ui/jobs/{first}?baseline={second}"
    yield "a running study of 10,000 jobs", "/ui/studies/4"
    yield "the studies", "/ui/studies"
    yield "the jobs, by part of a label", "/ui/jobs?label=MALL"
    yield "the queue, of 10,000 jobs", "/ui/queue"


def milliseconds(action, *arguments, rounds=ROUNDS):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        action(*arguments)
        times.append(time.perf_counter() - start)
    return f"{1000 * median(times):>9.0f}"


def time_pages(site):
    with (
        httpx.Client(base_url=site.url, trust_env=False, timeout=60) as http,
        sync_playwright() as playwright,
    ):
        page = launch(playwright).new_page()

        def fetch(path):
            http.get(path).raise_for_status()

        def visit(path):
            page.goto(site.url + path)
            page.wait_for_function(f"() => {DRAWN}")

        print(f"{'milliseconds':32}{'first':>9}{'later':>9}{'drawn':>9}")
        for name, path in pages(site):
            first, later = milliseconds(fetch, path, rounds=1), milliseconds(fetch, path)
            print(f"{name:32}{first}{later}{milliseconds(visit, path)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Site(Path(home)) as running:
        fill(running)
        time_pages(running)
