"""Runs against a schema with more fields, and prints where they appear. See test_declared_once."""

import inspect
import json
from pathlib import Path

import optbench
from app.identity import work
from harness.scripted import Scripted
from harness.studies import run
from optbench.cli.application import build_command
from optbench.cli.requests import NESTED
from optbench.schema.job import JobSpec

api = Scripted(Path("home").absolute())
api.finish(api.submit())
api.finish(api.submit(wobble=0.3), 0.95)
api.finish(api.submit(noise=0.5))
boards = api.get("/leaderboard")["boards"]
spec = work(JobSpec(**api.get("/jobs/1")["spec"]))


def fetched(path):
    return api.http.get(path).raise_for_status().text


def options(command):
    return [flag for parameter in build_command(command).params for flag in parameter.opts]


seen = {
    "boards": [[board["noise"], [e["wobble"] for e in board["entries"]]] for board in boards],
    "in the key": sorted(spec.keys() & {"wobble", "noise"}),
    "submit": (["--wobble", "--noise"], options("submit")),
    "compare": (["--wobble", "--noise"], options("compare")),
    "the client": (
        ["wobble", "noise"],
        list(inspect.signature(optbench.Client.compare).parameters),
    ),
    "the job's form": (['name="wobble"', 'name="noise"'], fetched("/ui/new/job")),
    "the study's form": (['name="wobble"', 'name="optimizers/0/wobble"'], fetched("/ui/new/study")),
    "the form that runs it again": (['value="0.3"'], fetched("/ui/new/job?like=2")),
    "Markdown": (["adam wobble=0.3", "noise 0.5"], fetched("/leaderboard?format=markdown")),
    "the board's CSV": (["wobble", "noise"], fetched("/leaderboard?format=csv")),
    "two jobs' page": (["wobble"], fetched("/ui/jobs/2?baseline=1")),
}
contenders = NESTED["optimizers"](["adam:lr=0.01:wobble=0.5..0.9@open", "adam:lr=0.01:wobble=0.2"])
study = run(
    api,
    {"optimizers": contenders, "trials": 8, "seeds": 1},
    work=lambda job: api.finish(job["id"], 0.9 - 0.1 * job["spec"]["wobble"]),
)
seen["tried"] = [trial["values"]["wobble"] for trial in api.get("/studies/1/trials")["trials"]]
seen["the study's names"] = (["adam wobble=0.2"], [entry["name"] for entry in study["entries"]])
print(json.dumps(seen))
api.close()
