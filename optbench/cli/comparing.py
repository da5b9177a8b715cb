"""Runs a study to its end, on a service of its own if there is no other."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from optbench import hosting
from optbench.cli import exits, terminal
from optbench.cli.exits import CommandError, ExitCode, UsageError, describe_option
from optbench.cli.reports.rankings import show_study
from optbench.client.client import Client
from optbench.client.study import Study
from optbench.client.study_file import StudyFile
from optbench.schema.leaderboard import Scoring
from optbench.schema.measures import Cost, Objective, OwnMetrics
from optbench.views.wording import Json

Start = Callable[[Client], Study]


@contextmanager
def open_client(workers: int | None = None) -> Iterator[Client]:
    hosting.log_warnings()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Client(workers=workers, keep_warm=False) as client:
            yield client
    finally:
        signal.signal(signal.SIGTERM, previous)


def submitting(given: Json, config: Path | None, key: str | None, scoring: Json) -> Start:
    file = StudyFile(config) if config else None
    request = file.under(given) if file else given
    # A ranking is fair only if tuning aimed at what ranks.
    rank_by = scoring.get("rank_by", "").lower()
    if rank_by and rank_by not in get_args(Cost) and "objective" not in request:
        given = given | {"objective": scoring["rank_by"]}

    def start(client: Client) -> Study:
        if scoring:
            _check_scoring(request, client.catalog(), scoring)
        study = client.compare(config=file, wait=False, idempotency_key=key, **given)
        return study.ranked(**scoring) if scoring else study

    return start


def resuming(study_id: int, scoring: Json) -> Start:
    return lambda client: client.study(study_id, **scoring)


def run_comparison(start: Start, workers: int | None, as_json: bool) -> None:
    with open_client(workers) as client:
        is_local = client.has_own_service
        if is_local:
            terminal.tell("No service is running, so starting one for this study.", "dim")
        elif workers:
            terminal.tell("--workers is ignored: the service has its own workers.", "yellow")
        study = start(client)
        try:
            study.wait()
        except KeyboardInterrupt:
            raise CommandError(ExitCode.INTERRUPTED, _advice(study.id, is_local)) from None
        if as_json:
            terminal.show_json(study)
        else:
            terminal.tell("")
            show_study(study, client.catalog())
            terminal.tell("")
            page = "run `optbench serve`" if is_local else f"open {client.url}"
            report = f"`optbench report {study.id} --output DIR`"
            terminal.tell(
                f"Saved as study {study.id}. For its curves, {page}, or use {report}.", "dim"
            )
    exits.check_study(study)


def _advice(study_id: str, is_paused: bool) -> str:
    resume = f"`optbench compare --resume {study_id}`"
    if is_paused:
        return f"study {study_id} is paused. Carry on with {resume}, or `optbench serve`."
    return (
        f"study {study_id} carries on. Follow it with {resume}, "
        f"or stop it with `optbench cancel --study {study_id}`."
    )


def _check_scoring(request: Json, catalog: Json, given: Json) -> None:
    """Refuse a wrong ranking now. The service sees it only after the study's jobs are queued."""
    try:
        scoring = Scoring(**given)
    except ValidationError as error:
        raise UsageError(
            describe_option(error.errors()[0]["msg"], *error.errors()[0]["loc"])
        ) from None
    # A suite's problems differ in their objectives, and the service refuses an unknown one.
    is_suite = request.get("problems") or request.get("sweep")
    objective, own = (None, None) if is_suite else _objective(request, catalog)
    if objective and (objection := scoring.objection([objective], [own])):
        raise UsageError(describe_option(*objection))


def _objective(request: Json, catalog: Json) -> tuple[Objective | None, OwnMetrics | None]:
    def find(kind: str, name: object) -> Json:
        return next((e for e in catalog[kind] if e["name"].lower() == str(name).lower()), {})

    dataset = find("datasets", request.get("dataset"))
    if dataset.get("own_metrics"):
        own = OwnMetrics(**dataset["own_metrics"])
        return own.objective, own
    model = find("models", request.get("model") or dataset.get("default_model", ""))
    task = find("tasks", model.get("task", ""))
    return task["objective"] if task and task["data"] == dataset.get("kind") else None, None
