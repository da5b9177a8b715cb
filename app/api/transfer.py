"""Serves the routes that export a study as one file, and import such a file."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from app.service import CurrentService, StudyId
from app.transfer import exporting, importing
from optbench.schema.transfer import MEDIA_TYPE, SUFFIX, Imported

CHUNK_BYTES = 1 << 20
FILE: dict[str, Any] = {"content": {MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}
router = APIRouter(prefix="/studies", tags=["studies"])


@router.post("/import", openapi_extra={"requestBody": FILE | {"required": True}})
async def import_study(request: Request, service: CurrentService) -> Imported:
    """Import an exported study or a shard. Shards join, and a repeat adds nothing."""
    with tempfile.TemporaryFile() as file:
        async for chunk in request.stream():
            file.write(chunk)
        file.seek(0)
        return await run_in_threadpool(importing.import_study, service, file)


@router.get("/{study_id}/export", response_class=Response, responses={200: FILE})
def export_study(study_id: StudyId, service: CurrentService) -> Response:
    """The study and its ended jobs, with their epochs, logs and weights, as one file."""
    # The file is written first, so that a slow reader keeps no transaction open.
    with ExitStack() as files:
        file = files.enter_context(tempfile.TemporaryFile())
        exporting.export_study(service, study_id, file)
        files.pop_all()

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    headers = {
        "Content-Disposition": f'attachment; filename="study-{study_id}{SUFFIX}"',
        "Content-Length": str(file.tell()),
    }
    return StreamingResponse(chunks(), headers=headers, media_type=MEDIA_TYPE)
