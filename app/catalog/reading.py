"""What can be asked for, with its defaults and limits."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from app import catalog
from app.plugins.inspected import InspectedPlugins
from app.settings import Settings
from optbench.schema.catalog import Catalog, DatasetInfo, OptimizerInfo
from optbench.schema.fields import MAX_PAGE_SIZE
from optbench.schema.job import (
    MAX_BATCH_SIZE,
    MAX_EPOCHS,
    JobRequest,
)
from optbench.schema.study import MAX_STUDY_ENTRIES, MAX_STUDY_JOBS, StudyRequest
from optim import registry


def read_catalog(settings: Settings, plugins: InspectedPlugins) -> Catalog:
    with plugins.current() as view:
        view.wait_for_listing()
        datasets, dataset_errors = _datasets(settings.data)
        return Catalog(
            optimizers=[
                OptimizerInfo(
                    name=name,
                    description=recipe.description,
                    hyperparameters=recipe.defaults,
                    ranges=recipe.ranges,
                    implementations=list(recipe.implementations),
                    fingerprint=view.fingerprints.get(("optimizer", name)),
                )
                for name, recipe in registry.recipes().items()
            ],
            datasets=datasets,
            models=list(catalog.models().values()),
            tasks=list(catalog.tasks().values()),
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
            plugin_errors=view.errors,
            dataset_errors=dataset_errors,
        )


def _datasets(data_dir: Path) -> tuple[list[DatasetInfo], dict[str, str]]:
    usable, errors = [], {}
    for name in catalog.dataset_names(data_dir):
        try:
            usable.append(catalog.describe_dataset(name, data_dir))
        except catalog.ProblemError as error:
            errors[name] = str(error)
    return usable, errors


def _defaults(request: type[BaseModel]) -> dict[str, Any]:
    return {name: f.default for name, f in request.model_fields.items() if not f.is_required()}
