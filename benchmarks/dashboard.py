"""Times the leaderboard page with 1,000 jobs on one board: python -m benchmarks.dashboard"""

import random
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx
from playwright.sync_api import sync_playwright

from tests.web.browsing import Site, launch

ENTRIES, SEEDS, EPOCHS, ROUNDS = 200, 5, 10, 5


def fill(site):
    chance = random.Random(0)
    names = [optimizer["name"] for optimizer in site.get("/catalog")["optimizers"]]
    for entry in range(ENTRIES):
        settings = {"optimizer": chance.choice(names), "hyperparameters": {"lr": (entry + 1) / 1e4}}
        level = chance.uniform(0.9, 0.97)
        for seed in range(SEEDS):
            job = site.submit(**settings, seed=seed, epochs=EPOCHS)
            site.finish(job, chance.gauss(level, 0.002))


def report(name, action, rounds=ROUNDS):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    print(f"{name}: {1000 * median(times):.0f} ms")


def time_pages(site):
    with httpx.Client(base_url=site.url, trust_env=False) as http:
        report("server, first request", lambda: http.get("/").raise_for_status(), rounds=1)
        report("server, later requests", lambda: http.get("/").raise_for_status())
    with sync_playwright() as playwright:
        page = launch(playwright).new_page()

        def wait_for_curves(count):
            script = "count => document.querySelectorAll('.legendtext').length == count"
            page.wait_for_function(script, arg=count)

        def load():
            page.goto(site.url)
            wait_for_curves(6)

        def toggle():
            box = page.get_by_role("checkbox").first
            wait_for_curves(box.evaluate("box => (box.click(), box.checked ? 6 : 5)"))

        report("browser, first visit until the curves are drawn", load, rounds=1)
        report("browser, later visits", load)
        report("browser, ticking an entry", toggle)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Site(Path(home)) as running:
        fill(running)
        time_pages(running)
