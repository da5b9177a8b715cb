"""Opens a stored database with today's service and worker, and compares their answers."""

from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.processes import Cluster
from tests.migration.frozen import cluster_of, thaw

HERE = Path(__file__).parent


class Upgrade(NamedTuple):
    cluster: Cluster
    requests: dict
    undisturbed_losses: list
    answers: dict  # the release's, by path
    first_answers: dict  # today's, before any worker started


def differences(found, expected, where):
    """Where `found` does not contain `expected`. Later releases may add fields."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for name, value in expected.items():
            yield from differences(found.get(name, "<absent>"), value, f"{where}.{name}")
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif found != (pytest.approx(expected) if isinstance(expected, float) else expected):
        yield f"{where} was {expected!r}, and is {found!r}"


def assert_contains(found, expected):
    changes = list(differences(found, expected, ""))
    assert not changes, "\n".join(changes)


@contextmanager
def upgraded(revision, request, home, **settings):
    """`request` is that of a fixture whose parameter names the database."""
    if request.param == "sqlite":
        database_url = f"sqlite:///{home / 'optbench.db'}"
    else:
        database_url = request.getfixturevalue("postgres").new_database()
    record = thaw(HERE / f"format_{revision}", database_url)
    with cluster_of(HERE.parents[1], home, database_url, **settings) as cluster:
        cluster.serve(workers=0)
        first_answers = {path: cluster.get(path) for path in record["answers"]}
        cluster.worker(worker_timeout_seconds=3)
        yield Upgrade(cluster, **record, first_answers=first_answers)


def assert_job_resumes(upgrade):
    cluster, path = upgrade.cluster, upgrade.requests["running"]["path"]
    job = cluster.wait_for(path)
    assert (job["status"], job["error"]) == ("succeeded", None)
    before = upgrade.answers[f"{path}/results"]["epochs"]
    epochs = cluster.get(f"{path}/results")["epochs"]
    resumed = [epoch["epoch"] for epoch in epochs if epoch["evidence"].get("resumed")]
    # The last recorded epoch is redone if the worker died before its checkpoint.
    assert resumed and resumed[0] in (len(before), len(before) + 1), cluster.log
    kept = resumed[0] - 1
    assert_contains(epochs[:kept], before[:kept])  # with their times, which no rerun would repeat
    assert cluster.losses(job["id"]) == pytest.approx(upgrade.undisturbed_losses, rel=1e-4)
