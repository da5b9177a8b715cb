"""When two jobs or requests are the same. Entries, boards, baselines and checkpoints all ask here.

Keys are stored, so a field that is added later must not change them. It therefore counts only
away from its default.
"""

from collections.abc import Container, Mapping
from typing import Any

from pydantic import BaseModel

from app.digest import digest
from migrations.released import FIELDS_0001, KEYWORDS_0001, REQUESTS
from optbench.schema.job import BOOKKEEPING, JobSpec, own_augment
from optbench.schema.job_results import Environment
from optim import registry


def work(spec: JobSpec) -> dict[str, Any]:
    """Give all of a spec that decides its results."""
    fields = significant(spec.model_dump(mode="json", exclude=BOOKKEEPING))
    recipe = registry.recipes().get(spec.optimizer)
    if fields["hyperparameters"].get("state_bits") == 32:  # rules gained it after keys were stored
        del fields["hyperparameters"]["state_bits"]
    # A plug-in's defaults move with each edit, so all of its values count.
    if spec.implementation != "plugin" and recipe and not recipe.plugin:
        fields["hyperparameters"] = {
            name: value
            for name, value in fields["hyperparameters"].items()
            if name in KEYWORDS_0001 or value != recipe.defaults.get(name)
        }
    return fields


def significant(
    fields: Mapping[str, Any],
    model: type[BaseModel] = JobSpec,
    spelled_out: Container[str] = FIELDS_0001,
) -> dict[str, Any]:
    """Drop the fields that are at their defaults, unless released keys spell them out."""

    def is_default(name: str, value: object) -> bool:
        if name == "augment" and fields.get("model") and value == own_augment(fields["model"]):
            return True
        return name in model.model_fields and value == model.model_fields[name].default

    return {n: value for n, value in fields.items() if n in spelled_out or not is_default(n, value)}


def request_key(request: BaseModel) -> str:
    """Hash a request, to tell its repeat from another request with the same Idempotency-Key."""

    def spell(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(spell, part))
        if isinstance(part, dict):
            return {name: spell(value) for name, value in part.items()}
        if not isinstance(part, BaseModel):
            return part
        kind = type(part).__name__
        names = REQUESTS.get(f"{type(request).__name__}.{kind}") or REQUESTS.get(kind, FIELDS_0001)
        nested = {name: spell(value) for name, value in part if isinstance(value, list | dict)}
        return significant(part.model_dump() | nested, type(part), names)

    return digest(spell(request))


def entry_key(spec: JobSpec, environment: Environment) -> str:
    """Give a key that is equal for a board's jobs that differ only in their seeds."""
    fields = {name: value for name, value in work(spec).items() if name != "seed"}
    return digest(fields, environment.fingerprints.get("optimizer"))


def work_key(spec: JobSpec, stop_after: int | None) -> str:
    """Give a key that is equal for jobs with the same results on one code, data and hardware."""
    return digest(work(spec), stop_after)


def latest_version(kind: str, name: str, fingerprint: str, superseded: Container[str]) -> str:
    """Follow a plug-in's fingerprint past each version whose runs did not repeat."""
    while (following := digest(kind, name, fingerprint)) in superseded:
        fingerprint = following
    return fingerprint


def baseline_key(spec: JobSpec, stop_after: int | None, environment: Environment) -> str:
    """Give the key of a job's default baselines.

    Code and versions are left out: changes in them are what a baseline is there to catch.
    """
    where = [environment.hardware.model_dump(), environment.fingerprints["data"]]
    launch = [] if environment.launch == "eager" else [environment.launch]
    tracing = [spec.trace_every] if spec.trace_every else []  # which disturbs the times
    return digest(work(spec), stop_after, *where, *launch, *tracing)
