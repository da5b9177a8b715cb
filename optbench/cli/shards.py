"""Runs one shard of a study in scratch space, keeps its file up to date, and joins such files."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from optbench import hosting
from optbench.cli import terminal
from optbench.cli.comparing import Start
from optbench.cli.exits import CommandError, ExitCode, UsageError
from optbench.client.client import Client
from optbench.client.connection import Connection
from optbench.client.progress import progress_for_here
from optbench.client.session import MAX_POLL_SECONDS, POLL_SECONDS, POLL_SHARE
from optbench.client.study import Study
from optbench.client.transfer import check_output, explained, import_file, read_header
from optbench.schema.transfer import Shard
from optbench.views.progress import failure_of
from optbench.views.wording import Json, count, listed

STUCK_SECONDS = 60  # nobody watches a shard, so it gives up on a worker that cannot run its jobs


def run_and_report(start: Start, text: str, path: Path, workers: int | None, as_json: bool) -> None:
    try:
        shard = Shard.read(text)
    except ValueError as error:
        raise UsageError(f"--shard: {error}") from None
    found = run_shard(start, shard, path.expanduser(), workers)
    if as_json:
        terminal.show_json(found)
    else:
        jobs = count(found["jobs"], "job")
        terminal.say(f"Shard {shard} is finished: {path} has its {jobs}, for `optbench import`.")


def run_shard(start: Start, shard: Shard, path: Path, workers: int | None) -> Json:
    """Run what the shard's file lacks. SIGTERM and Ctrl-C stop it once the file is saved."""
    check_output(path)
    hosting.log_warnings()
    with hosting.scratch_service(workers) as service, Client(service.url) as client:
        study = start(client)
        with explained("read", path):
            service.become_shard(int(study.id), shard, path if read_header(path) else None)
        if ended := study.refresh()["progress"]["ended"]:
            terminal.tell(f"{path} has {count(ended, 'job')} of this shard already.")
        saved: object = None

        def save() -> None:
            """Read the study again, and write its file if more of its jobs have ended."""
            nonlocal saved
            if (state := (study.refresh().status, study["progress"]["ended"])) != saved:
                client.export_study(study.id, path)
                saved = state

        with _noting_signals() as stops:
            save()
            if study.status == "running":
                with ExitStack() as ending:
                    ending.callback(service.start_workers(study["device"], None, True).stop)
                    ending.callback(save)
                    _follow(study, save, stops)
    if study.status == "running":
        advice = f"shard {shard} was stopped. The same command carries on from {path}."
        raise CommandError(ExitCode.INTERRUPTED, advice)
    if failure := failure_of(study):
        raise CommandError(ExitCode.NOT_FINISHED, f"shard {shard} has no result. {failure}")
    return {"shard": str(shard), "output": str(path), "jobs": study["progress"]["ended"]}


def _follow(study: Study, save: Callable[[], None], stops: list[int]) -> None:
    last_free = time.monotonic()
    with progress_for_here() as progress:
        while study.status == "running" and not stops:
            began = time.monotonic()
            save()
            waiting = study["waiting"]
            if not waiting or "`optbench worker" in waiting:  # then its workers are starting
                waiting, last_free = None, began
            if began - last_free > STUCK_SECONDS:
                raise CommandError(ExitCode.NOT_FINISHED, f"the shard cannot go on: {waiting}")
            progress.update(study, waiting)
            cost = time.monotonic() - began
            due = began + min(cost / POLL_SHARE, max(MAX_POLL_SECONDS, 10 * cost))
            while study.status == "running" and not stops and time.monotonic() < due:
                time.sleep(POLL_SECONDS)


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Collect the signals that ask to stop, so that none interrupts a save."""
    stops: list[int] = []
    kinds = signal.SIGINT, signal.SIGTERM
    before = [signal.signal(kind, lambda number, _: stops.append(number)) for kind in kinds]
    try:
        yield stops
    finally:
        for kind, handler in zip(kinds, before, strict=True):
            signal.signal(kind, handler)


def import_files(client: Client, files: Sequence[Path]) -> list[Json]:
    """Import each file, and return one `Imported` for each study that they went into."""
    studies: dict[str, Json] = {}
    with Connection(client.url) as connection:
        for path in files:
            found = import_file(connection, path.expanduser())
            added, study_id = found["added_jobs"], found["study_id"]
            news = f"added {count(added, 'job')} to" if added else "has nothing new for"
            terminal.tell(f"{path} {news} study {study_id}. {found['note'] or ''}".strip())
            earlier = studies.get(study_id, {"added_jobs": 0, "note": None})
            found["added_jobs"] += earlier["added_jobs"]
            studies[study_id] = found | {"note": earlier["note"] or found["note"]}
    return list(studies.values())


def describe_imported(study: Json) -> str:
    name, missing = f"Study {study['study_id']}", study["missing_shards"]
    if not missing:
        return f"{name} is imported. `optbench compare --resume {study['study_id']}` prints it."
    which = f"shard{'s' if missing[1:] else ''} {listed(map(str, missing))}"
    return f"{name} is missing {which}: not imported, or not yet finished."
