"""Response times over HTTP with 100,000 jobs and 2 million epochs, beside a tenth of that.

python -m benchmarks.scale sqlite|postgresql [--jobs 100000] [--boards 100]
"""

import argparse
import dataclasses
import random
import tempfile
import time
from contextlib import ExitStack

import numpy as np
import sqlalchemy as sa

from app.database import tables
from app.jobs import job_rows
from app.ranking.summary import SUMMARY
from harness.postgres import Postgres
from harness.processes import Cluster
from harness.scripted import Scripted

EPOCHS = 20
SEEDS = 5
REQUESTS = 40
OPTIMIZERS = ("adam", "nadam", "lamb", "sgd")


def populate(api, job_count, board_count):
    """One recorded job for each board and optimizer, and copies with other rates and scores."""
    generator = random.Random(0)
    originals = [
        api.row(api.finish(api.submit(epochs=EPOCHS, batch_size=16 + board, optimizer=optimizer)))
        for board in range(board_count)
        for optimizer in OPTIMIZERS
    ]
    summaries = [SUMMARY.validate_json(row.summary) for row in originals]
    rows = []
    for number in range(len(originals), job_count):
        entry, seed = divmod(number, SEEDS)
        row, summary = originals[entry % len(originals)], summaries[entry % len(originals)]
        scale = random.Random(entry).uniform(0.9, 1.1) + generator.gauss(0, 0.002)
        hyperparameters = row.spec["hyperparameters"] | {"lr": 1e-6 * entry}
        changed = dataclasses.replace(
            summary,
            job_id=number + 1,
            entry=f"{entry:020}",
            seed=seed,
            val_accuracy=summary.val_accuracy * scale,
            records=tuple((best * scale, *when) for best, *when in summary.records),
        )
        columns = {name: value for name, value in row._asdict().items() if name != "id"}
        spec = row.spec | {"seed": seed, "hyperparameters": hyperparameters}
        rows.append(columns | {"spec": spec, "summary": SUMMARY.dump_json(changed).decode()})
    epochs, table = tables.epochs, tables.jobs
    copies = sa.select(table.c.id, *list(epochs.c)[1:]).join_from(
        table, epochs, epochs.c.job_id == 1
    )
    on_board = sa.select(sa.func.count()).where(table.c.board_key == tables.boards.c.key)
    with api.service.database.write() as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        job_rows.insert_many(connection, rows)
        copies = copies.where(table.c.id > len(originals)).order_by(table.c.id)
        connection.execute(epochs.insert().from_select(list(epochs.c), copies))
        connection.execute(tables.boards.update().values(job_count=on_board.scalar_subquery()))
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would have


def measure(home, url, job_count, board_count):
    """Milliseconds by request: the 95th percentile, or the one cold reading."""
    api, generator = Scripted(home, database_url=url), random.Random(1)
    populate(api, job_count, board_count)

    def end_a_job():
        seed = generator.randrange(10**6)
        api.finish(api.submit(epochs=EPOCHS, batch_size=15 + board_count, seed=seed))

    paths = {
        "leaderboard": lambda: "/leaderboard",
        "leaderboard, just after a job ends": lambda: end_a_job() or "/leaderboard",
        "one board, a new target each time": lambda: (
            f"/leaderboard?limit=1&rank_by=steps_to_target&target={generator.uniform(0.8, 0.95)}"
        ),
        "results": lambda: f"/jobs/{generator.randint(1, job_count)}/results",
        "results against a baseline": lambda: (
            f"/jobs/{generator.randint(2, job_count)}/results?baseline=1"
        ),
        "jobs": lambda: "/jobs",
        "jobs, filtered": lambda: "/jobs?optimizer=lamb&status=succeeded&offset=500",
        "jobs, no match": lambda: "/jobs?dataset=mnist-mini&status=failed",
    }
    with Cluster(home, database_url=url) as cluster:
        cluster.serve(workers=0)
        api.add_worker()
        time.sleep(3)

        def timed(path):
            api.add_worker()
            start = time.perf_counter()
            cluster.http.get(path).raise_for_status()
            return 1000 * (time.perf_counter() - start)

        times = {"leaderboard, first after a start": timed("/leaderboard")}
        for name, path in paths.items():
            times[name] = np.percentile([timed(path()) for _ in range(REQUESTS)], 95)
    api.close()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgresql"])
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--boards", type=int, default=100)
    arguments = parser.parse_args()
    sizes, times = (arguments.jobs // 10, arguments.jobs), []
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if arguments.database == "postgresql" else None
        for size in sizes:
            home = stack.enter_context(tempfile.TemporaryDirectory())
            url = postgres.new_database() if postgres else f"sqlite:///{home}/optbench.db"
            times.append(measure(home, url, size, arguments.boards))
    print(f"| ms | {sizes[0]:,} jobs | {sizes[1]:,} jobs | ratio |\n|---|---|---|---|")
    for name, small in times[0].items():
        print(f"| {name} | {small:.1f} | {times[1][name]:.1f} | {times[1][name] / small:.1f} |")


if __name__ == "__main__":
    main()
