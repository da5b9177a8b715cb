"""Calls a plug-in's constructor, which may take names, the model or an inner optimizer."""

import inspect
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from optim.registry.habits import asks_for_group, set_process_group
from optim.registry.recipe import as_keywords
from optim.registry.signatures import constructors

Role = Literal[
    "params", "named", "muon groups", "names", "model", "inner", "inner class", "hidden", "rest"
]
ROLES: dict[Role, str] = {
    "params": r"params|parameters",
    "named": r"named_\w+",
    "names": r"(param_|parameter_)?names",
    "model": r"model|module|net|network",
    "hidden": r"(muon|matrix|hidden)_\w*param(eter)?s",
    "rest": r"(adamw?|aux|other|scalar|non_muon)_\w*param(eter)?s",
    "inner": r"(base|inner)|(base_|inner_)?opt(im|imizer)?(_cls|_class)?",
}
AUXILIARY = "adamw_"  # before the names of the settings of a Muon's other group


@dataclass(frozen=True)
class Constructor:
    optimizer_class: type
    roles: Mapping[str, Role]  # of the arguments that are not hyperparameters, in their order
    inner: type | None = None
    takes_any: bool = False  # it has **kwargs, which a wrapper passes on to its inner optimizer
    inner_keywords: Collection[str] = ()
    # The defaults of the hyperparameters that are no keywords, and are set in the groups.
    in_groups: Mapping[str, Any] = field(default_factory=dict)

    def takes(self, *roles: Role) -> bool:
        return any(role in roles for role in self.roles.values())

    def __call__(
        self, params: list[Any], values: Mapping[str, Any], model: Any, hidden: Collection[Any] = ()
    ) -> Any:
        """Make the optimizer from `params`, which are the model's parameters or groups of them.

        `hidden` are the parameters that Muon is for.
        """
        keywords = as_keywords(values)
        settings = {name: keywords.pop(name) for name in self.in_groups if name in keywords}
        names = {param: name for name, param in model.named_parameters()}

        def argument(role: Role) -> Any:
            match role:
                case "named":
                    return _with_names(params, names)
                case "muon groups":
                    return _muon_groups(params, set(hidden))
                case "hidden" | "rest":
                    chosen = set(hidden)
                    return [param for param in params if (param in chosen) == (role == "hidden")]
                case "names":
                    return [names[param] for group in _groups(params) for param in group["params"]]
                case "model":
                    return model
                case "inner class":
                    return self.inner
                case "inner":
                    assert self.inner
                    own = {key: keywords.pop(key) for key in self.inner_keywords if key in keywords}
                    return self.inner(params, **own)
            return params

        arguments = {name: argument(role) for name, role in self.roles.items()}
        name, role = next(iter(self.roles.items()))
        first = [] if role in ("hidden", "rest") else [arguments.pop(name)]
        optimizer = self.optimizer_class(*first, **arguments, **keywords)
        for group in optimizer.param_groups if settings else ():
            self._set(group, settings)
        return optimizer

    def _set(self, group: dict[str, Any], settings: Mapping[str, Any]) -> None:
        """Set a group's values. Its rate follows `lr` in proportion, unless it is given."""
        rate, usual = settings["lr"], self.in_groups["lr"]
        group["lr"] = rate if group["lr"] == usual else group["lr"] * (rate / usual)
        prefix = AUXILIARY if group.get("use_muon") is False else ""
        for key in group:
            if prefix + key != "lr" and settings.get(prefix + key) is not None:
                group[key] = settings[prefix + key]

    def attempt(self, values: Mapping[str, Any], group: type[dict[str, Any]] | None = None) -> Any:
        """Try the constructor on a tiny model, and return the optimizer or its exception."""
        model = tiny_model(has_vector=self.takes("muon groups", "rest"))
        params = [group(params=[*model.parameters()])] if group else [*model.parameters()]
        return tried(lambda: self(params, values, model, [model.weight]))

    def fails(self, values: Mapping[str, Any]) -> bool:
        return isinstance(self.attempt(values), BaseException)

    def working_form(self, values: Mapping[str, Any]) -> "Constructor":
        """Find by trial in what form the class wants its parameters and its inner optimizer.

        Its signature does not say.
        """
        forms = list(self._forms(self._reads_names(values)))
        return next((form for form in forms if not form.fails(values)), forms[0])

    def _reads_names(self, values: Mapping[str, Any]) -> bool:
        """Tell whether the constructor looks for `param_names` in its groups."""
        asked = set()

        class Watched(dict[str, Any]):
            def __contains__(self, key: object) -> bool:
                asked.add(key)
                return super().__contains__(key)

            def __missing__(self, key: str) -> Any:
                asked.add(key)
                raise KeyError(key)

            def get(self, key: str, default: Any = None) -> Any:
                return self[key] if key in self else default  # noqa: SIM401

        self.attempt(values, Watched)
        return "param_names" in asked

    def _forms(self, reads_names: bool) -> Iterator["Constructor"]:
        def swapped(old: Role, new: Role) -> Constructor:
            return replace(self, roles={n: new if r == old else r for n, r in self.roles.items()})

        named = swapped("params", "named")
        yield from (named, self) if reads_names else (self, named)
        yield swapped("params", "muon groups")
        yield swapped("inner class", "inner")


def tiny_model(has_vector: bool, shape: tuple[int, ...] = (4, 4)) -> Any:
    import torch

    model = torch.nn.Module()  # not a layer, which would draw random numbers
    model.weight = torch.nn.Parameter(torch.eye(shape[0], math.prod(shape[1:])).view(shape) + 1)
    if has_vector:
        model.bias = torch.nn.Parameter(torch.ones(4))
    return model


def tried(work: Callable[[], Any], in_group: bool = False) -> Any:
    """Return the result of a plug-in's work, or its exception. It may ask for a process group."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return work()
    except (Exception, SystemExit) as error:
        if in_group or not asks_for_group(error):
            return error
    set_process_group(True)
    try:
        return tried(work, in_group=True)
    finally:
        set_process_group(False)


def read_constructor(optimizer_class: type, overrides: Mapping[str, Any]) -> Constructor:
    """Work out from a class's signature what each argument that is no hyperparameter needs.

    The inner optimizer is the one in `overrides`, or else the signature's default, or else AdamW.
    """
    from torch.optim import AdamW, Optimizer

    def is_optimizer(value: object) -> bool:
        return isinstance(value, type) and issubclass(value, Optimizer)

    first, *others = _arguments(optimizer_class)
    lists = {a.name: role for a in (first, *others) if (role := _role(a)) in ("hidden", "rest")}
    has_lists = len(lists) == len(set(lists.values())) == 2 and _role(first) in (
        None,
        *lists.values(),
    )
    roles: dict[str, Role] = {first.name: _role(first) or "params"}
    if has_lists:
        roles = {name: role for name, role in lists.items() if role}
    elif first.name in lists:
        roles[first.name] = "params"
    inner = None
    for argument in first, *others:
        given, role = overrides.get(argument.name, argument.default), _role(argument)
        if argument.name in lists:
            continue
        if is_optimizer(given):
            roles[argument.name], inner = "inner", given
        elif role and (given is argument.empty or (given is None and role in ("model", "names"))):
            roles[argument.name] = role
            inner = AdamW if role == "inner" else inner
        elif role == "inner" and argument.default is argument.empty:
            raise TypeError(f"{argument.name} must be an optimizer's class, not {given!r}")
    if any(role in ("params", "named") for role in roles.values()):  # so it makes the inner one
        roles = {name: "inner class" if role == "inner" else role for name, role in roles.items()}
    takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in others)
    return Constructor(optimizer_class, roles, inner, takes_any)


def _arguments(optimizer_class: type) -> list[inspect.Parameter]:
    """List the arguments of the nearest constructor that does not just pass on *args."""
    for _, arguments in constructors(optimizer_class):
        if arguments and arguments[0].kind is not arguments[0].VAR_POSITIONAL:
            return arguments
    raise TypeError(f"{optimizer_class.__name__} takes no parameters")


def _role(argument: inspect.Parameter) -> Role | None:
    if re.fullmatch(r"(<class ')?([\w.]+\.)?Module('>)?", str(argument.annotation)):
        return "model"
    return next((role for role, name in ROLES.items() if re.fullmatch(name, argument.name)), None)


def _groups(params: list[Any]) -> list[dict[str, Any]]:
    return params if isinstance(params[0], dict) else [{"params": params}]


def _with_names(params: list[Any], names: Mapping[Any, str]) -> list[Any]:
    if isinstance(params[0], dict):
        return [group | {"params": _with_names(group["params"], names)} for group in params]
    return [(names[param], param) for param in params]


def _muon_groups(params: list[Any], hidden: set[Any]) -> list[dict[str, Any]]:
    return [
        group | {"params": members, "use_muon": use_muon}
        for group in _groups(params)
        for use_muon in (True, False)
        if (members := [param for param in group["params"] if (param in hidden) == use_muon])
    ]
