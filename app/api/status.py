from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from app.catalog.reading import read_catalog
from app.jobs.reading import list_workers
from app.service import CurrentService
from optbench.schema.catalog import Catalog, WorkerList

router = APIRouter(tags=["service"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    service: Literal["optbench"] = "optbench"


@router.get("/catalog")
def catalog(service: CurrentService) -> Catalog:
    """What can be asked for, with defaults and limits."""
    return read_catalog(service.settings, service.plugins)


@router.get("/workers")
def workers(service: CurrentService) -> WorkerList:
    return list_workers(service)


@router.get("/health")
def health(service: CurrentService) -> Health:
    """200 while the database answers, else 503. It needs no token."""
    service.check_database()
    return Health()
