from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor


class Operand(NamedTuple):
    """Holds what matrix work is given for one parameter."""

    buffer: Tensor  # in the parameter's shape
    state: dict[str, Any]  # with its counters as they were before this step
    group: Mapping[str, Any]
