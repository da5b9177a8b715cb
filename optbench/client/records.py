"""The service's answers. Each is the JSON's dict, whose keys are also attributes.

Their types are the schema's own, which is imported only when an attribute is first read.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from optbench.schema import model_named
from optbench.views.wording import Json

Method = TypeVar("Method", bound=Callable[..., Any])
# A name, a class or a rule, or that as `name` with `label`, `hyperparameters`, `ranges` and so on.
Contender = str | type | Mapping[str, Any]
GivenProblem: TypeAlias = "Problem | Callable[[], Problem] | str | None"

# The client's classes inherit these. A type checker sees the models; at run time they name them.
if TYPE_CHECKING:
    from optbench.problem import Problem
    from optbench.schema.inside import Trace as Trace
    from optbench.schema.job_results import Job as Job
    from optbench.schema.job_results import Results as Results
    from optbench.schema.leaderboard import Board as Board
    from optbench.schema.leaderboard import Entry as Entry
    from optbench.schema.leaderboard import Leaderboard as Leaderboard
    from optbench.schema.study_results import Study as Study
    from optbench.schema.study_results import StudyEntry as StudyEntry
    from optbench.schema.study_results import SuiteTable as SuiteTable
else:
    Job, Results, Board, Leaderboard, Study, SuiteTable, Trace = (
        type(name, (), {"_model": name})
        for name in ("Job", "Results", "Board", "Leaderboard", "Study", "SuiteTable", "Trace")
    )
    Entry, StudyEntry = (type(name, (), {"_model": name}) for name in ("Entry", "StudyEntry"))


class Record(dict[str, Any]):
    """`entry.val_accuracy.mean` is `entry["val_accuracy"]["mean"]`."""

    _model: str

    if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name

        def __getattr__(self, name):
            if name not in self:
                kind = vars(self).get("_model", type(self).__name__)
                raise AttributeError(f"{kind} has no {name!r}", name=name, obj=self)
            return _typed(self[name], _kinds(self._model).get(name))

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *self}


def wrap(model: str, parts: Iterable[Json]) -> list[Any]:
    """Wrap parts of an answer as the schema's model of that name."""
    wrapped = list(map(Record, parts))
    for each in wrapped:
        each._model = model
    return wrapped


@cache
def _kinds(model: str) -> dict[str, type]:
    from optbench.schema.fields import described

    return {name: field.kind for name, field in described(model_named(model)).items()}


def _typed(value: Any, kind: Any) -> Any:
    if kind is None and isinstance(value, dict) and "mean" in value:  # a problem's own score
        return wrap("Interval", [value])[0]
    is_model = hasattr(kind, "model_fields")
    if isinstance(value, list) and is_model:
        return wrap(kind.__name__, value)
    if value is not None and is_model:
        return wrap(kind.__name__, [value])[0]
    return datetime.fromisoformat(value) if value and kind is datetime else value


def is_active(work: Json) -> bool:
    return work["status"] in ("queued", "running")


def name_of(work: Json) -> str:
    return f"{'job' if 'spec' in work else 'study'} {work['id']}"


def request_of(fields: Mapping[str, Any]) -> Json:
    """Turn keywords into a request. None takes the default, and `lr` is a hyperparameter."""
    request = {name: value for name, value in fields.items() if value is not None}
    if "lr" in request:
        request["hyperparameters"] = {**request.get("hyperparameters", {}), "lr": request.pop("lr")}
    for name in request.keys() & {"optimizers", "retune"}:
        given = request[name]
        request[name] = (
            list(given)
            if isinstance(given, Iterable) and not isinstance(given, str | dict)
            else [given]
        )
    return request


def with_fields_of(model: str) -> Callable[[Method], Method]:
    """Show a model's fields as a method's keywords, to `help()` and to a notebook's completion."""
    return lambda method: cast(Any, _WithFields(method, model))


class _WithFields:
    def __init__(self, method: Any, model: str) -> None:
        self._method, self._model = method, model

    def __get__(self, instance: object, owner: type) -> Any:
        if not hasattr(self._method, "__signature__"):
            self._method.__signature__ = self._signature()
        return self._method.__get__(instance, owner)

    def _signature(self) -> inspect.Signature:
        from optbench.schema.fields import described

        signature = inspect.signature(self._method)
        *own, rest = signature.parameters.values()
        fields = [
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=field.default)
            for name, field in described(model_named(self._model)).items()
            if name not in signature.parameters
        ]
        return signature.replace(parameters=[*own, *fields, rest])
