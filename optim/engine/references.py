"""Tells whether anyone else holds an optimizer's state, and so could change it unseen.

Counts are compared with those of a new object in the same position, since what Python and torch
add to them varies with their versions. Any doubt means "held", which costs only time.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount

import torch


def only_held_by(objects: Sequence[object], holdings: Iterable[object]) -> bool:
    """Tell whether `objects` and `holdings` account for every reference to each object."""
    known = Counter(map(id, holdings))
    alone = next(map(getrefcount, [object()]))
    return list(map(getrefcount, objects)) == [alone + known[key] for key in map(id, objects)]


def only_in_their_dicts(holders: Iterable[dict[str, Any]], names: Iterable[str]) -> bool:
    """Tell whether nothing but these dicts refers to the named tensors, or to their memory."""
    alone = _counts({"": torch.empty(1, device="cpu")}, "")
    return all(counts == alone for counts in map(_counts, holders, names))


def _counts(holder: dict[str, Any], name: str) -> tuple[int, ...]:
    tensor = holder[name]
    storage = tensor.untyped_storage()
    in_python = (
        count(each) for each in (tensor, storage) for count in (getrefcount, getweakrefcount)
    )
    return *in_python, tensor._use_count(), torch._C._storage_Use_Count(storage._cdata)
