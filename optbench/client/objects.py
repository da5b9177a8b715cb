"""Finds the classes and problems in a request, and puts names in their place."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

from optbench.errors import UnsendableError
from optbench.views.wording import Json

# Takes "optimizer" or "problem", and a name or an object. Returns the name to request,
# with a title if it stands for an object.
Namer = Callable[[str, Any], tuple[str, str | None]]
SHARED = """\
{title} is an object in this process, and a request never carries code to the service at {url}. \
Register it in a module, such as mine.py:

    {lines}

Then start the service and its workers with OPTBENCH_PLUGINS=mine, and give {usage}. Or stop that \
service and give no address, so that Client() starts its own."""
REGISTERING = {
    "optimizer": ('import optim\n    optim.register("mine", {title})', 'the name "mine"'),
    "problem": (
        "from app.plugins import register_problem\n"
        '    register_problem("mine", make_problem)  # a function that returns the Problem',
        'dataset="mine"',
    ),
}


def with_names(request: Json, namer: Namer, taken: Collection[str]) -> Json:
    """Replace a request's objects. `taken` are the names of the entries that its study has."""
    request = _with_dataset(request, namer)
    if isinstance(problems := request.get("problems"), list | tuple):
        given = (
            {"problem": each} if _may_be_object(each) and not isinstance(each, str) else each
            for each in problems
        )
        request["problems"] = [
            _with_dataset(e, namer) if isinstance(e, Mapping) else e for e in given
        ]
    if _may_be_object(request.get("optimizer")):
        request["optimizer"] = namer("optimizer", request["optimizer"])[0]
    if "optimizers" in request:
        request["optimizers"] = _contenders(request["optimizers"], namer, taken)
    if isinstance(baseline := request.get("baseline"), type):
        name = namer("optimizer", baseline)[0]
        entries = (each for each in request.get("optimizers", ()) if isinstance(each, Mapping))
        request["baseline"] = (
            next((e.get("label") for e in entries if e["name"] == name), None) or name
        )
    return request


def shared_namer(url: str) -> Namer:
    """Make the namer for a service that is not the client's own, which takes only names."""

    def name_of(kind: str, given: Any) -> tuple[str, None]:
        if isinstance(given, str):
            return given, None
        lines, usage = REGISTERING[kind]
        title = checked_title(kind, given)
        lines = lines.format(title=title)
        title = "The problem" if kind == "problem" else title
        raise UnsendableError(SHARED.format(title=title, url=url, lines=lines, usage=usage))

    return name_of


def checked_title(kind: str, given: Any) -> str:
    """Return what to call an object, or refuse one that is not of this kind."""
    if kind == "optimizer" and isinstance(given, type):
        return given.__name__
    if kind == "optimizer":
        raise UnsendableError(
            f"an optimizer is a name, an optimizer's class or a rule's, not {type(given).__name__}"
            '(...). To set its values, give {"name": TheClass, "hyperparameters": {...}}.'
        )
    from optbench.problem import Problem

    if not (isinstance(given, Problem) or (callable(given) and not hasattr(given, "forward"))):
        raise UnsendableError(
            "problem must be an optbench.Problem, or a function that returns one, "
            f"not {type(given).__name__}"
        )
    return "problem"


def _with_dataset(fields: Mapping[str, Any], namer: Namer) -> Json:
    fields = dict(fields)
    if "problem" in fields:
        if fields.get("dataset") or fields.get("model"):
            raise UnsendableError("a problem has its own data and model: give no dataset or model")
        fields["dataset"] = fields.pop("problem")
    if _may_be_object(given := fields.get("dataset")):
        fields["dataset"] = namer("problem", given)[0]
    return fields


def _contenders(given: list[Any], namer: Namer, taken: Collection[str]) -> list[Any]:
    """Name each optimizer. An object's label is its title, unless another entry goes by that."""
    contenders, titles, shown = list(given), {}, Counter(map(str.lower, taken))
    for place, each in enumerate(given):
        fields = dict(each) if isinstance(each, Mapping) else {"name": each}
        name, title = fields.get("name"), None
        if _may_be_object(name):
            name, title = namer("optimizer", name)
        shown[str(fields.get("label") or title or name).lower()] += 1
        if title:
            contenders[place], titles[place] = fields | {"name": name}, title
    for place, title in titles.items():
        if not contenders[place].get("label") and shown[title.lower()] == 1:
            contenders[place]["label"] = title
    return contenders


def _may_be_object(value: object) -> bool:
    """Tell whether a value is an object or a name. Anything else is for the service to judge."""
    return not (value is None or isinstance(value, int | float | list | Mapping))
