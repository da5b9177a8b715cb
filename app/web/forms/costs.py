"""What a request would take, from the same planning that submitting it does."""

from app.jobs.resolving import names_in, resolve
from app.jobs.routing import Router
from app.service import Service
from app.studies.extending import plan_extension
from app.studies.planning import Planner, names_in_study
from app.studies.results.reading import count_untaken
from optbench.schema.job import JobRequest
from optbench.schema.study import Extension, StudyRequest
from optbench.views.wording import Json, count


def of_job(service: Service, body: Json) -> str:
    request, on_gpu = JobRequest.model_validate(body), _gpu_is_live(service)
    spec = resolve(request, service.plugins.catalog(names_in(request)), gpu_is_live=on_gpu)
    return f"One job of {count(spec.epochs, 'epoch')}: {spec.model} on {spec.dataset}."


def of_study(service: Service, body: Json) -> str:
    request, on_gpu = StudyRequest.model_validate(body), _gpu_is_live(service)
    catalog = service.plugins.catalog(names_in_study(request))
    plan = Planner(request, catalog, gpu_is_live=on_gpu).plan()
    entries = [e for e in plan.entries if not request.optimizers[e.contender].version]
    jobs, seeds = sum(map(plan.count_jobs, entries)), len(entries) * len(plan.seeds)
    parts = f"{count(jobs - seeds, 'tuning trial')} and {count(seeds, 'run')} on fresh seeds"
    reuse = " Any that ran before are reused." if request.reuse else ""
    return f"This study takes {count(jobs, 'job')}: {parts}.{reuse}"


def of_extension(service: Service, study_id: int, body: Json) -> str:
    extension = Extension.model_validate(body)
    extended = plan_extension(service, service.plugins, study_id, extension)
    voided = {job.id for part in extended.voided(extended.jobs) for job in part}
    jobs = count_untaken(extended.plan, [job for job in extended.jobs if job.id not in voided])
    return f"This takes up to {count(jobs, 'more job')}. What has finished is kept."


def _gpu_is_live(service: Service) -> bool:
    with service.database.read() as connection:
        return Router(service, connection).gpu_is_live
