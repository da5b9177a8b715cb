"""Refuses a job whose step cannot fit in memory, and says which batch size would."""

import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from app.catalog import plugin_of
from app.hosting.machine import usable_memory
from workers.training import cpu, process
from workers.training.errors import Obstacle, is_out_of_memory
from workers.training.learning.evaluation import evaluate_one_batch
from workers.training.learning.learner import Learner
from workers.training.machine.heap import in_use

USABLE_SHARE = 0.9  # the system and the service need the rest
# Allows for gaps in a CPU's heap. The built-in models took 1.3 to 1.6 times their tensors' bytes.
HEAP_FACTOR = 1.3
ADVISED_SHARE = 0.6  # of the room: the gaps may be larger, and other workers need some
RELIABLE_BYTES = 400e6  # in a smaller step, the kernels' workspaces still grow

_refusals: dict[Hashable, str | None] = {}  # by kind of step; None where it fits


class Need(NamedTuple):
    fixed: float
    each: float  # for each example

    def at(self, size: int) -> float:
        return self.fixed + self.each * size


def check(learner: Learner, tick: Callable[[], None]) -> None:
    """Raise `Obstacle` if a step would not fit even on an idle machine.

    It runs passes through `learner`, so do not train that one afterwards.
    """
    spec, device = learner.task.spec, learner.arithmetic.device
    step = device, learner.task.shapes, spec.precision, spec.augment
    refusal = _refusals[step] if step in _refusals else _why_too_large(learner, tick)
    if not plugin_of("model", spec.model):  # a plug-in may be edited, so measure it each time
        _refusals[step] = refusal
    if refusal:
        raise Obstacle(refusal)


def _why_too_large(learner: Learner, tick: Callable[[], None]) -> str | None:
    spec, device, size = learner.task.spec, learner.arithmetic.device, learner.task.batches.size
    room = room_on(device)
    evaluation = _evaluation_bytes(learner)
    step = _estimate(learner, room - evaluation, tick)
    if step is None or (need := Need(step.fixed + evaluation, step.each)).at(size) <= room:
        return None
    state = 2 * sum(param.nbytes for param in learner.model.parameters())  # as Adam's
    fitting = int((ADVISED_SHARE * room - need.fixed - state) / need.each)
    advice = "Choose a smaller model, or a machine with more memory."
    if fitting >= 1 or need.at(1) <= room:
        advice = f"A batch_size of {1 << max(fitting, 1).bit_length() - 1} would fit."
    where = "this GPU" if device.type == "cuda" else "this machine"
    return (
        f"A step of {spec.model} on {size:,} examples needs about "
        f"{need.at(size) / 1e9:,.1f} GB of memory, and {where} has {room / 1e9:,.1f} GB for it. "
        + advice
    )


def _evaluation_bytes(learner: Learner) -> float:
    """Measure what a GPU needs beside a step's graph, to evaluate in its large batches.

    A CPU evaluates in the memory that the step has freed.
    """
    if cpu.has_kernels(learner.arithmetic.device):
        return 0
    # If it runs out of memory, then it needs at least what it had.
    with suppress(Exception), torch.compiler.set_stance("force_eager"), PeakBytes() as meter:
        evaluate_one_batch(learner)
    return float(meter.peak)


@contextmanager
def checked_on_out_of_memory(
    new_learner: Callable[[], Learner], tick: Callable[[], None]
) -> Iterator[None]:
    """Run `check` if the block runs out of memory. A GPU raises then, so it needs none before."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            traceback.clear_frames(error.__traceback__)  # the frames hold the step's tensors
            check(new_learner(), tick)
        raise


def room_on(device: torch.device) -> float:
    """Return the bytes that a job may use. Other processes may end, so theirs count as free."""
    if device.type == "cuda":
        total, held = torch.cuda.mem_get_info(device)[1], torch.cuda.memory_allocated(device)
    else:
        total, held = usable_memory(), in_use()
    return max(0, USABLE_SHARE * total - held)


def _estimate(learner: Learner, room: float, tick: Callable[[], None]) -> Need | None:
    """Estimate a step's memory from steps on 2, 4, 8... examples.

    Returns None as soon as the job is seen to fit, which for most jobs is at two.
    """
    batches = learner.task.batches
    picks = batches.shuffle(process.data_generator(0, 0))
    learner.set_training(True)
    factor = HEAP_FACTOR if learner.arithmetic.device.type == "cpu" else 1
    size, last = 2, 0.0
    growths: list[float] = []
    while size < batches.size:
        tick()
        try:
            # torch.compile may give up for good on code that it first meets under the meter.
            with torch.compiler.set_stance("force_eager"), PeakBytes() as meter:
                batch = batches.batch(next(picks.select([0], size).each_step()))
                learner.differentiate(*batch, lambda: None)
        except Exception:  # the job's own first step will say what is wrong
            return None
        peak = factor * meter.peak
        if peak / size * batches.size <= room:
            return None
        if 0 < last < peak:
            growths.append((peak - last) / (size // 2))
            # One growth alone may be the jump to a kernel that keeps more, such as Winograd's.
            least, most = min(growths[-2:]), max(growths[-2:])
            is_steady = len(growths) > 1 and most < 1.25 * least
            is_reliable = is_steady and peak >= max(RELIABLE_BYTES, 1.5 * last)
            if is_reliable or 2 * peak > room or 2 * size >= batches.size:
                return Need(peak - least * size, least)
        size, last = 2 * size, peak
    return None


class PeakBytes(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Measures the most memory that the tensors made inside it hold at once."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = self._held = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given = _storages((args, kwargs))
        for key, storage in _storages(result).items():
            if key not in given:
                self._held += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak = max(self.peak, self._held)
        return result

    def _release(self, size: int) -> None:
        self._held -= size


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor))
    storages = (tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided)
    return {id(storage): storage for storage in storages}
