"""The catalog and signing in."""

from fastapi import APIRouter, Request, Response

from app.catalog.reading import read_catalog
from app.errors import NotFoundError
from app.service import CurrentService
from app.web.rendering import PageRoute, render
from optbench.views.columns import columns_tables
from optbench.views.listings import datasets_table, models_table, tasks_table

router = APIRouter(route_class=PageRoute)


@router.get("/ui/catalog")
def catalog_page(request: Request, service: CurrentService) -> Response:
    catalog = read_catalog(service.settings, service.plugins)
    plain = catalog.model_dump(mode="json")
    return render(
        request,
        "catalog.html",
        catalog=catalog,
        datasets=datasets_table(plain),
        columns=columns_tables(plain),
        models=models_table(plain),
        tasks=tasks_table(plain, in_words=True),
    )


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login.html")


@router.get("/ui/{path:path}")
def missing_page(path: str) -> Response:
    raise NotFoundError("there is no page at this address")
