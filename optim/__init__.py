"""Stands in for `torch.optim`, with fused optimizers. torch is imported when one is first used."""

import importlib
from typing import TYPE_CHECKING

from optim.engine.tracing import real_tensors as real_tensors
from optim.logbook import log as log
from optim.registry import register as register
from optim.rules import all_rules
from optim.rules.base import Rule as Rule
from optim.rules.checks import HyperparameterError as HyperparameterError
from optim.rules.mistakes import RuleError as RuleError

if TYPE_CHECKING:
    from optim.fusing import fuse as fuse
    from optim.signatures import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "fuse" or name in all_rules():
            from optim.fusing import fuse

            return fuse if name == "fuse" else fuse(all_rules()[name])
        if name == "__all__":
            ours = ["HyperparameterError", "Rule", "RuleError", *all_rules()]
            ours += ["fuse", "log", "real_tensors", "register"]
            return sorted({*ours, *importlib.import_module("torch.optim").__all__})
        if not name.startswith("_") and name in __getattr__("__all__"):
            return getattr(importlib.import_module("torch.optim"), name)
        raise AttributeError(f"module 'optim' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
