"""The real API, store and queue in this process, with scripted epochs in place of training."""

from fastapi.testclient import TestClient

from app.database.queue import Ticket
from app.hosting.application import create_app
from app.jobs import job_rows, worker_rows
from app.service import Service
from app.settings import PART_BYTES, Settings
from harness.processes import Caller
from optbench.schema.job_results import Environment, Hardware
from optbench.schema.measures import Epoch, Evidence, Phases
from workers import cohort

WORKER = "scripted"


def environment(name="Test CPU", threads=1, **changes):
    fields = {
        "hardware": Hardware(device="cpu", name=name, threads=threads),
        "versions": {"torch": "2.9.0"},
        "fingerprints": {"data": "digits"},
        "emulated": False,
        "classes": 10,
        "steps_per_epoch": 43,
    }
    return Environment(**fields | changes).model_dump()


def curve(accuracy, count, seconds=1.0, **evidence):
    """Healthy epochs that end at `accuracy`. `seconds` is one time, or one for each epoch."""
    times = seconds if isinstance(seconds, list) else [seconds] * count
    return [
        Epoch(
            epoch=number,
            seconds=time,
            train_loss=0.5 / number,
            val_loss=1 - accuracy + 0.01 * (count - number),
            val_accuracy=accuracy * (1 - 0.05 * (count - number) / count),
            test_accuracy=accuracy - 0.01,
            phases=Phases(
                data=0.1 * time, forward=0.3 * time, backward=0.4 * time, optimizer=0.2 * time
            ),
            evidence=Evidence(peak_memory_bytes=1 << 28, **evidence),
        )
        for number, time in enumerate(times, 1)
    ]


def parts_of(content):
    return enumerate(content[n : n + PART_BYTES] for n in range(0, len(content), PART_BYTES))


def save_checkpoint(lease, epoch, content):
    for number, data in parts_of(content):
        lease.save_checkpoint_part(epoch, number, data)
    lease.keep_checkpoint(epoch)


def save_weights(lease, content):
    for number, data in parts_of(content):
        lease.save_weights_part(number, data)


class Scripted(Caller):
    epochs = 3

    def __init__(self, home, **settings):
        self.service = Service(Settings(home=home, **settings))
        self.http = TestClient(create_app(self.service), base_url="http://localhost")

    def close(self):
        self.service.plugins.close()
        self.service.database.engine.dispose()

    def row(self, job_id):
        with self.service.database.read() as connection:
            return job_rows.get(connection, int(job_id))

    def update(self, job_id, **columns):
        with self.service.database.write() as connection:
            job_rows.update(connection, int(job_id), **columns)

    def add_worker(self, worker_id=WORKER, queue="cpu", problem=None, lacks=None):
        row = {"id": worker_id, "host": "test", "pid": 1, "device": queue, "threads": 1}
        row |= {"queue": queue, "state": "idle", "problem": problem, "lacks": lacks}
        with self.service.database.write() as connection:
            worker_rows.beat(connection, row)

    def claim(self, job_id, worker_id=WORKER):
        """That job alone."""
        return self.claim_cohort(job_id, worker_id, limit=1)[0]

    def claim_cohort(self, job_id, worker_id=WORKER, limit=cohort.LARGEST):
        job = self.row(job_id)
        ticket = Ticket(job.id, job.ticket)
        return cohort.claim(self.service, ticket, worker_id, {job.study_id: limit})

    def finish(self, job_id, accuracy=0.9, *, seconds=1.0, epochs=None, diverged=False, **where):
        """Record a queued job's run as a worker would. `where` changes its environment."""
        held = self.claim(job_id)
        count = held.job.stop_after or held.job.spec["epochs"]
        held.begin(environment(**where), resumed=False)
        if diverged:
            epochs = [Epoch(epoch=1, seconds=seconds, train_loss=float("nan"))]
        for epoch in epochs or curve(accuracy, count, seconds):
            held.record(epoch)
        held.end("diverged" if diverged else "succeeded")
        return job_id
