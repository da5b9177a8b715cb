"""Follows a job's epochs over its event stream."""

import time
from functools import partial

from rich.console import Console

from optbench.cli import terminal
from optbench.cli.exits import CommandError, ExitCode
from optbench.cli.reports.jobs import start_epochs
from optbench.client.connection import RETRY_SECONDS, Connection
from optbench.client.records import is_active
from optbench.errors import UnreachableError
from optbench.views.wording import Json


class CommandConnection(Connection):
    def tell(self, news: str) -> None:
        terminal.tell(news)


def follow_job(client: CommandConnection, job: Json, console: Console) -> Json:
    """Print each epoch to `console` as it ends. Returns the job once it has ended."""
    job_id, last_epoch, last_news = job["id"], 0, None
    objective = job["objective"]
    try:
        log = start_epochs(job, console)
        while True:
            try:
                for kind, found in client.events(f"/jobs/{job_id}/events", last_epoch):
                    if kind == "end":
                        log.close()
                        return found
                    if kind == "epoch":
                        # A job that was still queued did not know it.
                        objective = objective or client.get(f"/jobs/{job_id}")["objective"]
                        log.add(found, objective)
                        last_epoch = found["epoch"]
                    elif (news := _news(found)) not in (None, last_news):
                        terminal.tell(news or "", "yellow" if found["waiting"] else "dim")
                        last_news = news
            except UnreachableError:
                pass
            if not is_active(job):  # a proxy may never let the stream through
                log.close()
                return job
            time.sleep(RETRY_SECONDS)
            job = client.retry_while_down(partial(client.get, f"/jobs/{job_id}"))
    except KeyboardInterrupt:
        raise CommandError(
            ExitCode.INTERRUPTED,
            f"job {job_id} carries on. Follow it with `optbench results {job_id} --wait`, "
            f"or stop it with `optbench cancel {job_id}`.",
        ) from None


def _news(job: Json) -> str | None:
    """Say what is happening to a job, when its epochs do not show that."""
    if job["status"] == "queued":
        retry = f" to be tried again, after: {job['error']}" if job["error"] else "."
        return f"Waiting: {job['waiting']}" if job["waiting"] else f"Queued{retry}"
    if job["status"] != "running":
        return None
    if job["stage"] not in (None, "starting", "training"):
        return f"{job['stage'][:1].upper()}{job['stage'][1:]}..."
    if job["attempt"] > 1:
        return f"Attempt {job['attempt']}: epochs since the last checkpoint are run again."
    return None
