"""Runs a study as shards on a cluster: submits those that are wanted, follows them, and joins them.

All that it knows lies in one folder, so the same command picks up where it left off.
"""

import hashlib
import json
import time
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import count as count_from
from pathlib import Path
from typing import NamedTuple

from optbench import hosting
from optbench.cli import exits, terminal
from optbench.cli.comparing import Start, open_client
from optbench.cli.exits import CommandError, ExitCode, UsageError
from optbench.cli.reports.rankings import show_study
from optbench.cli.shards import import_files
from optbench.cli.slurm import Array, Options
from optbench.client.client import Client
from optbench.client.progress import progress_for_here
from optbench.client.transfer import explained, read_header
from optbench.errors import StartError
from optbench.schema.transfer import SUFFIX, Shard
from optbench.views.inside import log_lines
from optbench.views.progress import MAX_BARS, Bar
from optbench.views.wording import Json, count, listed

WHOLE = f"study{SUFFIX}"
MAX_USUAL_SHARDS = 100
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 15  # seconds between looks, which grow to spare Slurm
GONE_SECONDS = 5  # a network disk may show a shard's last file late
LOG_LINES = 20


class Planned(NamedTuple):
    request: Json
    shards: int
    jobs_per_seed: float
    key: str  # differs for another request, or edited plug-ins


def run_on_slurm(
    start: Start, text: str, folder: Path | None, workers: int | None, scoring: Json, as_json: bool
) -> None:
    options = Options(text)
    if not find_spec("submitit"):
        raise UsageError("--slurm needs submitit: pip install 'optbench[slurm]'")
    planned = _plan(start, options.shards)
    folder = (folder or _usual_folder(planned.key)).expanduser().absolute()
    with explained("write", folder):
        _take_folder(folder, planned.key)
        array = Array(folder, planned.shards, options)
        active = array.states()
        wanted = [n for n in array.shards if n not in active and not _is_finished(array, n)]
        if wanted:
            array.submit(planned.request, wanted, workers)
    try:
        news = f"Submitted {len(wanted)} of {count(planned.shards, 'shard')}"
        failed = _follow(array, planned, f"{news}. Their files and logs are in {folder}.")
    except KeyboardInterrupt:
        raise CommandError(
            ExitCode.INTERRUPTED,
            "the shards carry on. To follow and gather them, run the same command again. "
            f"To stop them, run `{array.cancel_command()}`.",
        ) from None
    if failed:
        which = f"shard{'s' if failed[1:] else ''} {listed(map(str, failed))}"
        advice = f"The same command runs only what is missing from {folder}."
        raise CommandError(ExitCode.NOT_FINISHED, f"{which} did not finish. {advice}")
    _gather(array, scoring, as_json)


def _plan(start: Start, shards: int | None) -> Planned:
    """Check the request here, so that a mistake does not wait in Slurm's queue."""
    with hosting.scratch_service(0) as service, Client(service.url) as client:
        study = start(client)
        shards = shards or min(service.most_shards(int(study.id)), MAX_USUAL_SHARDS)
        code = service.plugin_code(int(study.id))
        service.become_shard(int(study.id), Shard(1, shards), None)
    request = study["request"]
    key = hashlib.sha256(json.dumps([request, shards, code], sort_keys=True).encode()).hexdigest()
    return Planned(request, shards, study["progress"]["total"] / request["seeds"], key[:10])


def _usual_folder(key: str) -> Path:
    """Find this study's unfinished folder, or else a new one: its data may have changed since."""
    folders = (Path("optbench-shards", f"{key}-{number}") for number in count_from(1))
    return next(folder for folder in folders if not (folder / WHOLE).exists())


def _take_folder(folder: Path, key: str) -> None:
    mark = folder / "study.key"
    if mark.exists() and mark.read_text().strip() != key:
        raise UsageError(f"{folder} has the shards of another study, or of code since edited")
    if not mark.exists() and any((folder / name).exists() for name in ("jobs.json", WHOLE)):
        raise UsageError(f"{folder} has files that the shards would replace; choose another")
    folder.mkdir(parents=True, exist_ok=True)
    mark.write_text(key)


def _is_finished(array: Array, shard: Shard) -> bool:
    header = read_header(array.file(shard))
    return header is not None and header.status == "succeeded"


def _follow(array: Array, planned: Planned, title: str) -> list[Shard]:
    """Wait until each shard has finished or left the queue, and list those that only left."""
    began, failed = time.monotonic(), list[Shard]()
    last_seen = dict.fromkeys(array.shards, began)
    with progress_for_here() as progress:
        while True:
            states, now, bars, news = array.states(), time.monotonic(), [], None
            for shard in array.shards:
                header = read_header(array.file(shard))
                seeds = len(range(shard.number - 1, planned.request["seeds"], shard.total))
                total, state = round(seeds * planned.jobs_per_seed), states.get(shard, "ended")
                ended = min(header.jobs if header else 0, total)
                if header and header.status == "succeeded":
                    ended, state = total, "finished"
                    last_seen.pop(shard, None)
                elif shard in states:
                    last_seen[shard] = now
                elif now - last_seen.get(shard, now) > GONE_SECONDS:
                    del last_seen[shard]
                    failed.append(shard)
                bars.append(Bar(f"shard {shard}", ended, total, "jobs", state))
            if all(bar.remark.startswith("pending") for bar in bars):
                news = f"All shards are {bars[0].remark}."
            if failed:
                news = f"Shard {failed[-1]} failed. Its log is {array.log(failed[-1])}."
            sums = sum(bar.ended for bar in bars), sum(bar.total for bar in bars)
            whole = Bar("all jobs", *sums, "jobs", f"{count(len(last_seen), 'shard')} to go")
            progress.show(title, news, [*(bars if len(bars) <= MAX_BARS else []), whole])
            if not last_seen:
                break
            time.sleep(min(FIRST_PAUSE + (now - began) / 30, LONGEST_PAUSE))
    failed = [shard for shard in failed if not _is_finished(array, shard)]
    for shard in failed[:3]:
        _show_log(shard, array.log(shard))
    return failed


def _show_log(shard: Shard, log: Path) -> None:
    if not log.exists():
        terminal.tell(f"Shard {shard} left no log: it was cancelled, or cannot write {log}.", "red")
        return
    terminal.tell(f"The end of shard {shard}'s log, {log}:", "red")
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - (1 << 16)))
        for line in log_lines(file.read().decode(errors="replace"))[-LOG_LINES:]:
            terminal.tell(f"  {line}")


def _gather(array: Array, scoring: Json, as_json: bool) -> None:
    with ExitStack() as stack:
        try:
            client, is_kept = stack.enter_context(open_client()), True
        except StartError as error:  # such as a home on a network disk
            terminal.tell(f"The study is kept only as a file: {error}", "yellow")
            service = stack.enter_context(hosting.scratch_service(0))
            client, is_kept = stack.enter_context(Client(service.url)), False
        joined, *others = import_files(client, list(map(array.file, array.shards)))
        if others or joined["missing_shards"]:
            advice = f"Delete the outdated files in {array.folder}, and run the same command."
            raise CommandError(ExitCode.NOT_FINISHED, f"the shards are not of one study. {advice}")
        study = client.study(joined["study_id"], **scoring)
        (array.folder / WHOLE).unlink(missing_ok=True)  # an earlier join of these shards
        file = client.export_study(study.id, array.folder / WHOLE)
        if as_json:
            terminal.show_json(study)
        else:
            terminal.tell("")
            show_study(study, client.catalog())
        terminal.tell(f"Saved as {f'study {study.id}, and as ' if is_kept else ''}{file}.", "dim")
    exits.check_study(study)
