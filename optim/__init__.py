"""Fused drop-in replacements for torch's optimizers. torch is imported when one is first used."""

from typing import TYPE_CHECKING

from optim.registry import register as register
from optim.rules import all_rules
from optim.rules.checks import HyperparameterError as HyperparameterError

if TYPE_CHECKING:
    from optim.signatures import *  # noqa: F403
else:
    __all__ = ["HyperparameterError", "register", *all_rules()]

    def __getattr__(name: str) -> type:
        if name not in all_rules():
            raise AttributeError(f"module 'optim' has no attribute {name!r}")
        from optim.optimizer import optimizer_class

        return optimizer_class(all_rules()[name])

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
