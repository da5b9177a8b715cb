"""Runs a service whose database lies in scratch space and is thrown away, as a shard's is."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

from app.errors import ConflictError, RequestError, SetupError
from app.hosting.server import TemporaryService, temporary_service
from app.jobs.repeats import Fingerprints
from app.settings import load_settings
from app.studies import study_rows
from app.studies.planning import names_in_study
from app.transfer import shards
from app.transfer.checking import is_divisible
from app.transfer.records import BadFileError
from optbench.errors import FileError, UnsendableError
from optbench.schema.study import StudyRequest
from optbench.schema.transfer import Shard


class ScratchService:
    def __init__(self, service: TemporaryService) -> None:
        self.url, self.start_workers = service.url, service.start_workers
        self._backend = service.backend

    def most_shards(self, study_id: int) -> int:
        with self._backend.database.read() as connection:
            plan = study_rows.plan_of(connection, study_id)
        return len(plan.seeds) if is_divisible(plan) else 1

    def plugin_code(self, study_id: int) -> list[str]:
        """List the fingerprints of the plug-ins that a study names."""
        return sorted(self._present(study_id).values())

    def become_shard(self, study_id: int, shard: Shard, saved: Path | None) -> None:
        present = self._present(study_id)
        try:
            with saved.open("rb") if saved else nullcontext() as file:
                shards.become_shard(self._backend, study_id, shard, present, file)
        except (BadFileError, ConflictError) as error:
            advice = "Delete it, or choose another --output"
            raise FileError(f"cannot carry on from {saved}: {error}. {advice}") from None
        except RequestError as error:
            raise UnsendableError(str(error)) from None

    def _present(self, study_id: int) -> Fingerprints:
        with self._backend.database.read() as connection:
            names = names_in_study(StudyRequest(**study_rows.get(connection, study_id).request))
        present = self._backend.plugins.catalog(names).current_fingerprints
        keys = ((kind, name.lower()) for kind, name in names)
        return {key: present[key] for key in keys if key in present}


@contextmanager
def scratch_service(workers: int | None) -> Iterator[ScratchService]:
    """Serve from a temporary home. Of the user's own home, it uses only the data."""
    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="optbench-", ignore_cleanup_errors=True)
        ours = {
            "OPTBENCH_HOME": stack.enter_context(folder),
            "OPTBENCH_DATA_DIR": str(load_settings().data),
            "OPTBENCH_DATABASE_URL": "",
        }
        stack.enter_context(patch.dict(os.environ, ours))  # which the workers inherit
        try:
            service = stack.enter_context(temporary_service(workers))
        except SetupError as error:
            cause = str(error).partition(" Set OPTBENCH_HOME")[0]
            raise SetupError(f"{cause} Set TMPDIR to a folder on a local disk.") from None
        yield ScratchService(service)
