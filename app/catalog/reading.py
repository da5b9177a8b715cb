"""Answers `GET /catalog`: what can be asked for, with its defaults and limits."""

from typing import Any

from pydantic import BaseModel

from app.catalog import Catalog, ProblemError
from app.plugins.inspected import InspectedPlugins
from app.settings import Settings
from optbench.schema import catalog as schema
from optbench.schema.fields import MAX_PAGE_SIZE
from optbench.schema.job import MAX_BATCH_SIZE, MAX_EPOCHS, JobRequest
from optbench.schema.study import MAX_STUDY_ENTRIES, MAX_STUDY_JOBS, StudyRequest


def read_catalog(settings: Settings, plugins: InspectedPlugins) -> schema.Catalog:
    catalog = plugins.listing()
    datasets, dataset_errors = _datasets(catalog)
    return schema.Catalog(
        optimizers=[
            schema.OptimizerInfo(
                name=name,
                description=recipe.description,
                hyperparameters=recipe.defaults,
                ranges=recipe.ranges,
                implementations=list(recipe.implementations),
                fingerprint=catalog.fingerprints.get(("optimizer", name)),
            )
            for name, recipe in catalog.optimizers.items()
        ],
        datasets=datasets,
        models=list(catalog.models.values()),
        tasks=list(catalog.tasks.values()),
        job_defaults=_defaults(JobRequest),
        study_defaults=_defaults(StudyRequest),
        limits={
            "epochs": MAX_EPOCHS,
            "batch_size": MAX_BATCH_SIZE,
            "study_jobs": MAX_STUDY_JOBS,
            "study_entries": MAX_STUDY_ENTRIES,
            "queued_jobs": settings.max_queued_jobs,
            "page_size": MAX_PAGE_SIZE,
        },
        plugin_errors=dict(catalog.errors),
        dataset_errors=dataset_errors,
    )


def _datasets(
    catalog: Catalog,
) -> tuple[list[schema.TableInfo | schema.DatasetInfo], dict[str, str]]:
    """Describe the data sets that can be used, and give the error of each of the others."""
    usable, errors = [], {}
    for name in catalog.dataset_names():
        try:
            usable.append(catalog.describe_dataset(name))
        except ProblemError as error:
            errors[name] = str(error)
    return usable, errors


def _defaults(request: type[BaseModel]) -> dict[str, Any]:
    return {name: f.default for name, f in request.model_fields.items() if not f.is_required()}
