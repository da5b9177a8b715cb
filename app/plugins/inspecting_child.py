"""The program in which the API has plug-ins imported and called.

It imports torch and never a plug-in, and forks each inspector. So an edit costs no start of
Python, and no module can harm another.
"""

import gc
import importlib
from pathlib import Path

from app.catalog import ProblemError
from app.catalog.kinds.plugin import PluginData
from app.catalog.plugins import is_problem
from app.catalog.problems.trial import rehearse
from app.children import Message, Parent, connect
from app.plugins.inspectors import (
    Describe,
    Load,
    Loaded,
    Raised,
    Refused,
    Resolve,
    TryGroupRates,
    Values,
)
from app.plugins.loader import Importing, Plugins, describe_error
from app.plugins.offers import list_offers
from optim import registry


def inspect(parent: Parent) -> None:
    """Answer the API's requests for as long as it wants this inspector."""
    while True:
        request = parent.receive()
        try:
            parent.send(_answer(request, parent))
        except registry.HyperparameterError as error:
            parent.send(Refused(error.name, str(error)))
        except ProblemError as error:
            text = describe_error(error.__cause__ or error)
            parent.send(Raised(text.removeprefix("ProblemError: ")))
        except (Exception, SystemExit) as error:
            parent.send(Raised(describe_error(error)))


def _answer(request: Message, parent: Parent) -> Message:
    match request:
        case Load(modules):
            plugins = Plugins(modules, lazily=True)
            plugins.reload(announce=lambda module, stamps: parent.send(Importing(module, stamps)))
            error = plugins.errors.get(modules[-1])
            return Raised(error) if error else Loaded(list_offers(plugins))
        case Resolve(optimizer, values, implementation):
            return Values(registry.recipes()[optimizer].resolve(values, implementation))
        case TryGroupRates(optimizer, values):
            return Values({"follows": registry.recipes()[optimizer].follows_group_rates(values)})
        case Describe(dataset) if is_problem(dataset):
            return Values(rehearse(dataset, PluginData(dataset, Path()).problem).model_dump())
        case Describe(dataset):
            return Values(PluginData(dataset, Path()).describe().model_dump())
    raise TypeError(f"an inspector cannot answer {request}")


if __name__ == "__main__":
    api, _ = connect()
    importlib.import_module("torch._dynamo")  # as every optimizer's constructor does
    registry.recipes()
    gc.freeze()  # or a collection would copy the pages that the forks share
    api.serve_forks(inspect)
