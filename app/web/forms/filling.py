"""A form's texts for a new request, or for one like an earlier job's or study's."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from app.catalog import Catalog
from app.errors import FieldError
from app.jobs.resolving import resolve
from app.web.forms.draft import FIELDS, Kind, Texts, rows
from optbench.schema.job import SEARCHABLE, JobRequest, JobSpec
from optbench.schema.ranges import Range
from optbench.schema.study import OF_A_CONTENDER, SEARCHED_UNLESS_GIVEN, StudyRequest
from optbench.schema.typed import exact, line_of_names, literal, span, written_mapping
from optbench.views.names import Defaults
from optbench.views.wording import Json

ROW_FIELDS = ("dataset", "model", "epochs", "batch_size")
FILLED_IN = ("implementation", "augment", "steps_per_epoch", "train_size", "validation_size")
FIRST_OPTIMIZERS = {"job": ["nadam"], "study": ["sgd", "nadam", "lamb"], "extension": []}


def blank(kind: Kind) -> dict[str, str]:
    named = {f"optimizers/{n}/name": name for n, name in enumerate(FIRST_OPTIMIZERS[kind])}
    return named if kind == "extension" else named | {"problems/0/dataset": "mnist-mini"}


def like_job(spec: JobSpec, defaults: Defaults, catalog: Catalog) -> dict[str, str]:
    """Fill a form like a job. Defaults are blank again, so that they follow a change."""
    fields, usual = spec.model_dump(mode="json"), defaults.get(spec.optimizer, {})
    for name in FILLED_IN:
        fewer = {field: value for field, value in fields.items() if field != name}
        with suppress(FieldError, ValidationError):  # its data or its plug-in may be gone
            again = resolve(JobRequest(**fewer), catalog, gpu_is_live=True)
            fields = fewer if getattr(again, name) == fields[name] else fields
    keywords = {
        name: value
        for name, value in fields["hyperparameters"].items()
        if name == "lr" or name not in usual or literal(value) != literal(usual[name])
    }
    return _texts(
        _unusual(fields, JobRequest), [{}], [{"name": spec.optimizer, "hyperparameters": keywords}]
    )


def like_study(request: Json) -> dict[str, str]:
    stored = StudyRequest(**request).stored()
    fields = _unusual(stored, StudyRequest)
    if stored["tune"] == "thorough":  # whose defaults are others
        fields |= {
            name: stored[name] for name in stored.keys() & {"trials", *SEARCHED_UNLESS_GIVEN}
        }
    if precision := fields.get("precision"):
        del fields["precision"]
        fields.setdefault("precisions", [precision])
    texts = _texts(fields, stored.get("problems", [{}]), stored["optimizers"])
    return texts | _more("more", _keywords(stored))


def inherited(texts: Texts) -> dict[str, str]:
    """Gather what a study's form sets for all its optimizers, which their blank boxes then show.

    Where its problems differ, each value is given.
    """

    def line(field: str) -> dict[str, str]:
        with suppress(ValueError):  # which is reported beside that box
            return {n.lower(): t for n, t in line_of_names(texts.get(field, "")).items()}
        return {}

    shared = {name: texts[name] for name in OF_A_CONTENDER if name in texts} | line("more")
    problems = [shared | line(f"{row}/more") for row in rows(texts, "problems")]
    names = dict.fromkeys(name for own in problems for name in own)
    return {n: " or ".join(dict.fromkeys(own.get(n, "its own") for own in problems)) for n in names}


def _unusual(fields: Json, request: type[JobRequest | StudyRequest]) -> Json:
    known = request.model_fields
    return {name: value for name, value in fields.items() if value != known[name].default}


def _texts(fields: Json, overlays: list[Json], contenders: list[Json]) -> dict[str, str]:
    texts = {n: _text(fields[n]) for n in fields.keys() & FIELDS["study"].keys() - {*ROW_FIELDS}}
    for number, overlay in enumerate(overlays):
        row = f"problems/{number}"
        own = {name: fields[name] for name in ROW_FIELDS if name in fields} | overlay
        shown = own.keys() & {*ROW_FIELDS, "label"}
        rare = {name: _text(own[name]) for name in own if name in FIELDS["problems"].keys() - shown}
        texts |= {f"{row}/{name}": _text(own[name]) for name in shown}
        texts |= _more(f"{row}/more", rare | _keywords(own))
    for number, own in enumerate(contenders):
        row = f"optimizers/{number}"
        texts |= {
            f"{row}/{name}": _text(own[name]) for name in own.keys() & FIELDS["optimizers"].keys()
        }
        for name, text in _keywords(own).items():
            is_field = name in SEARCHABLE and name in own.get("ranges", ())
            texts[f"{row}/{name}" if is_field else f"{row}/keywords/{name}"] = text
    for name in texts:
        if name.endswith(("/name", "/model")):
            texts[name] = texts[name].lower()
    return texts


def _keywords(fields: Json) -> dict[str, str]:
    ranges = {name: Range(**given).model_dump() for name, given in fields.get("ranges", {}).items()}
    fixed = {name: exact(value) for name, value in fields.get("hyperparameters", {}).items()}
    return fixed | {name: span(each) for name, each in ranges.items()}


def _more(field: str, texts: Mapping[str, str]) -> dict[str, str]:
    return {field: " ".join(f"{name}={text}" for name, text in texts.items())} if texts else {}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return written_mapping(value)
    return ",".join(value) if isinstance(value, list) else literal(value)
