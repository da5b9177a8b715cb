"""The way in: `with optbench.Client() as client`."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from optbench.client.job import Job
from optbench.client.rankings import Leaderboard
from optbench.client.records import Contender, GivenProblem, request_of, with_fields_of, wrap
from optbench.client.session import Options, Session
from optbench.client.showing import Rows
from optbench.client.study import Study
from optbench.client.work import path_of
from optbench.errors import FileError, RefusedError, UnsendableError
from optbench.views.wording import Json, listed

if TYPE_CHECKING:
    from optbench.client.study_file import StudyFile
    from optbench.schema.study_results import StudyHeader


class Client:
    """Uses the service at `url`, at OPTBENCH_URL or on the default port, or else starts its own.

    Its own has the database of `optbench serve`, and stops when the client is closed or Python
    exits. `workers` is how many it runs, and `keep_warm` keeps them from one study to the next.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        workers: int | None = None,
        keep_warm: bool = True,
        progress: bool = True,
    ) -> None:
        if workers is not None and workers < 1:
            raise UnsendableError("workers must be at least 1")
        self._session = Session(Options(url, token, workers, keep_warm), progress)
        self.url = self._session.connection.url
        self.has_own_service = self._session.own is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        whose = "its own service at " if self.has_own_service else ""
        return f"<optbench.Client of {whose}{self.url}>"

    def close(self) -> None:
        """Close the client. Its own service pauses unfinished work, and any other carries on."""
        self._session.close()

    @with_fields_of("JobRequest")
    def submit(
        self,
        optimizer: str | type,
        *,
        problem: GivenProblem = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Queue one training run. `.wait()` follows it to its end."""
        session = self._session
        request = session.sendable(
            request_of({**fields, "optimizer": optimizer, "problem": problem})
        )
        job = Job(session, session.connection.submit("/jobs", request, idempotency_key))
        session.run(path_of("jobs", job.id), job)
        return job

    @with_fields_of("StudyRequest")
    def compare(
        self,
        optimizers: Sequence[Contender] | None = None,
        *,
        problem: GivenProblem = None,
        config: "str | PathLike[str] | StudyFile | None" = None,
        wait: bool = True,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Study:
        """Tune each optimizer with the same budget, run the winners on fresh seeds, and rank them.

        An optimizer is a name, a class or a rule, and `problem` takes the place of `dataset`.
        `config` is a YAML or JSON file of the same fields, which those given here override.
        """
        session, file = self._session, None
        request = given = session.sendable(
            request_of({**fields, "optimizers": optimizers, "problem": problem})
        )
        if config is not None:
            from optbench.client.study_file import StudyFile

            file = config if isinstance(config, StudyFile) else StudyFile(config)
            request = session.sendable(file.under(given))
        if session.own and str(request.get("device", "any")).lower() == "any":
            request = request | {"device": session.own.device}
        try:
            found = session.connection.submit("/studies", request, idempotency_key)
        except RefusedError as error:
            raise (file.locate(error, given) if file else error) from None
        study = Study(session, found, {})
        session.run(path_of("studies", study.id), study)
        return study.wait() if wait else study

    def job(self, id: str | int) -> Job:
        return Job(self._session, self._session.get(path_of("jobs", id)))

    @with_fields_of("Scoring")
    def study(self, id: str | int, **scoring: Any) -> Study:
        return Study(self._session, self._session.get(path_of("studies", id), **scoring), scoring)

    @with_fields_of("JobFilter")
    def jobs(self, *, limit: int | None = 50, **wanted: Any) -> Rows[Job]:
        """List jobs, newest first. `limit=None` lists all of them."""
        from optbench.views.listings import jobs_table

        found = self._listed("jobs", limit, **wanted)
        return Rows((Job(self._session, each) for each in found), jobs_table)

    def studies(
        self,
        *,
        limit: int | None = 50,
        status: str | None = None,
        label_contains: str | None = None,
    ) -> "Rows[StudyHeader]":
        """List studies, newest first. `study(id)` has one's results."""
        from optbench.views.listings import studies_table

        found = self._listed("studies", limit, status=status, label_contains=label_contains)
        return Rows(wrap("StudyHeader", found), studies_table)

    @with_fields_of("BoardFilter")
    def leaderboard(self, **wanted: Any) -> Leaderboard:
        """Rank the finished jobs, on boards that compare fairly."""
        return Leaderboard(self._session.get("/leaderboard", **wanted), self.catalog())

    @with_fields_of("BoardFilter")
    def export_leaderboard(
        self, format: Literal["csv", "markdown", "latex"] = "csv", **wanted: Any
    ) -> str:
        with self._session.connected() as connection:
            return connection.export("/leaderboard", **wanted, format=format).decode()

    def export_study(
        self,
        id: str | int,
        output: str | PathLike[str],
        format: Literal["optbench", "tensorboard"] = "optbench",
    ) -> Path:
        """Write a study as one file for `import_study`, or its runs as event files in a folder."""
        from optbench.client import transfer

        if format not in transfer.WRITERS:
            raise UnsendableError(f"the format is optbench or tensorboard, and not {format!r}")
        path = Path(output).expanduser()
        with self._session.connected() as connection:
            transfer.WRITERS[format](connection, path_of("studies", id), path)
        return path

    def import_study(self, *files: str | PathLike[str]) -> Study:
        """Import an exported study, or shards of one. A file that is there already adds nothing."""
        from optbench.client.transfer import import_file

        with self._session.connected() as connection:
            found = [import_file(connection, Path(file).expanduser()) for file in files]
        if len(ids := list(dict.fromkeys(each["study_id"] for each in found))) != 1:
            notes = dict.fromkeys(each["note"] for each in found if each["note"])
            made = f"these files are not of one study: they went into studies {listed(ids)}."
            raise FileError(" ".join([made, *notes]) if ids else "name a file to import")
        return self.study(ids[0])

    def catalog(self) -> Json:
        """List the optimizers, data sets and models, with their defaults."""
        return self._session.get("/catalog")

    def _listed(self, name: str, limit: int | None, **wanted: Any) -> list[Json]:
        with self._session.connected() as connection:
            return connection.listed(name, limit, **wanted)
