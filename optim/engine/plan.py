"""Keeps one optimizer's bundles between steps, for as long as its tensors stay the same."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, compress, product, repeat
from operator import attrgetter, is_not, itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from optim import logbook, matrices
from optim.backends.bundle import Bundle, Member
from optim.engine import layout, options, tracing
from optim.engine.evaluation import Evaluator
from optim.engine.program import SIGNALS, Program
from optim.engine.watch import Watch, layout_guard
from optim.matrices.operand import Operand
from optim.rules.base import Rule
from optim.rules.mistakes import RuleError

GRAD_SCALE, FOUND_INF, GRAD_SQUARES = map(SIGNALS.index, SIGNALS)
IMMUTABLE = {float, int, bool, str, tuple, type(None)}
_grad = attrgetter("grad")


class Plan:
    def __init__(self, rule: type[Rule], optimizer: Optimizer, previous: "Plan | None") -> None:
        self.rule = rule
        groups = optimizer.param_groups
        self.params: list[Tensor] = [param for group in groups for param in group["params"]]
        self.defaults = options.defaults_of(rule)
        self.read_options = itemgetter(*self.defaults)
        self.add_up: Callable[[Tensor], Tensor] | None = vars(optimizer).get("_add_up")
        self.variants = [options.split(rule, group)[0] for group in groups]

        # A parameter that has had a gradient stays, so that sitting out a step is cheap.
        earlier = {previous.params[index] for index in previous.grad_dtypes} if previous else set()
        self.grad_dtypes: dict[int, torch.dtype] = {}
        for index, param in enumerate(self.params):
            if param.grad is not None:
                self._check_gradient(param.grad, param)
                self.grad_dtypes[index] = param.grad.dtype
            elif (param in earlier or rule.model_counters) and optimizer.state.get(param):
                self.grad_dtypes[index] = param.dtype
        state = optimizer.state
        self.bundles = layout.arrange(rule, groups, self.variants, state, self.grad_dtypes)
        self.indices = [[member.index for member in bundle.members] for bundle in self.bundles]
        self.is_whole = self.indices == [list(range(len(self.params)))]
        self.reads_device = any(bundle.program.reads_device for bundle in self.bundles)
        self.total_count = self._count_model_totals()
        self.watch = Watch(optimizer, self.bundles)
        self.settings: list[Any] | None = None
        self.present: list[bool] | None = None
        self.all_present = False
        self.scaled = True
        self.signals: list[Tensor | float] = [0.0] * len(SIGNALS)

    def _count_model_totals(self) -> int:
        programs = [bundle.program for bundle in self.bundles]
        if self.add_up:  # a process with no part of the model must still join in each sum
            cases = product(self.variants, ["float32"], ["float32"], (True, False))
            programs += [tracing.trace(self.rule, *case) for case in cases]
        counts = {len(program.parts) for program in programs} - {0}
        if len(counts) > 1:
            raise RuleError(
                f"{self.rule.__name__}.update calls model_total() {min(counts)} times for some "
                f"tensors and {max(counts)} times for others: make the same calls for all"
            )
        return max(counts, default=0)

    def _check_gradient(self, grad: Tensor, param: Tensor) -> None:
        if grad.layout != torch.strided:
            raise RuntimeError(
                f"{self.rule.__name__} does not support sparse gradients: "
                "use sparse=False, or torch.optim.SparseAdam for those parameters"
            )
        if grad.shape != param.shape:
            raise RuntimeError(
                f"a gradient has shape {tuple(grad.shape)} "
                f"but its parameter has {tuple(param.shape)}"
            )

    def refresh(self, optimizer: Optimizer) -> bool:
        """Take this step's hyperparameters and gradients; False if a new plan is needed."""
        if not self.watch.unchanged(optimizer):
            return False
        groups = optimizer.param_groups
        settings = [self.read_options(self.defaults | group) for group in groups]
        if settings != self.settings and not self._take_options(groups, settings):
            return False
        return self._take_gradients()

    def _take_options(self, groups: list[dict[str, Any]], settings: list[Any]) -> bool:
        if self.settings and self._take_rates(self.settings, settings):
            return True
        variants, numbers = zip(*(options.split(self.rule, group) for group in groups), strict=True)
        if list(variants) != self.variants:
            return False
        for bundle in self.bundles:
            bundle.set_options(numbers)
        self.numbers: tuple[list[Any], ...] = numbers
        self.clips_norm = any(group.get("max_grad_norm") is not None for group in groups)
        # Tensors and lists can change in place, so comparing them with themselves proves nothing.
        kinds = set(map(type, chain(*numbers, *settings)))
        self.settings = settings if kinds <= IMMUTABLE else None
        return True

    def _take_rates(self, before: list[Any], settings: list[Any]) -> bool:
        """Update only `lr`, the first option, if nothing else has changed, as under a scheduler."""
        for old, new, numbers in zip(before, settings, self.numbers, strict=True):
            if type(new[0]) is not float or old[0] is None or new[1:] != old[1:]:
                return False
            numbers[0] = new[0]
        for bundle in self.bundles:
            bundle.set_options(self.numbers)
        self.settings = settings
        return True

    def _take_gradients(self) -> bool:
        grads = list(map(_grad, self.params))
        if not (self.all_present and self.same_grads(*grads)):
            present = list(map(is_not, grads, repeat(None)))
            familiar = present == self.present and self.same_grads(*compress(grads, present))
            if not familiar and not self._adopt(grads, present):
                return False
        for index, dense in self.staged_grads:
            grads[index] = dense.copy_(grads[index].detach())
        if self.is_whole:
            self.bundles[0].set_gradients(grads)
        else:
            for bundle, indices in zip(self.bundles, self.indices, strict=True):
                bundle.set_gradients([grads[index] for index in indices])
        return True

    def _adopt(self, grads: list[Any], present: list[bool]) -> bool:
        """Check and plan for gradients that differ from the last step's in more than address."""
        self.present, self.all_present = None, False
        for index, grad in compress(enumerate(grads), present):
            self._check_gradient(grad, self.params[index])
            if grad.dtype != self.grad_dtypes.get(index):
                return False
        self.staged_grads: list[tuple[int, Tensor]] = []
        self.work: list[tuple[Bundle, list[Member], list[Member]]] = []
        for bundle in self.bundles:
            active = [member for member in bundle.members if present[member.index]]
            for member in active if bundle.uses_addresses else ():
                grad, weight = grads[member.index], member.tensor("weight")
                if not layout.fits(grad, weight):
                    if "grad" not in member.spare:
                        member.spare["grad"] = torch.empty_like(weight, dtype=grad.dtype)
                    self.staged_grads.append((member.index, member.spare["grad"]))
            staged = [member for member in active if "weight" in member.spare]
            self.work.append((bundle, staged, active))
        self.updated = list(compress(self.params, present))
        self.same_grads = layout_guard(list(compress(grads, present)))
        self.present, self.all_present = present, all(present)
        return True

    def run(
        self, groups: list[dict[str, Any]], grad_scale: Tensor | None, found_inf: Tensor | None
    ) -> None:
        # Skip here, since kernels check `found_inf` but this matrix work would spoil its state.
        if self.reads_device and found_inf:
            return
        scaled = grad_scale is not None or found_inf is not None
        if scaled or self.scaled:
            self._signal(GRAD_SCALE, 1.0 if grad_scale is None else grad_scale)
            self._signal(FOUND_INF, 0.0 if found_inf is None else found_inf)
            self.scaled = scaled
        if self.clips_norm:
            squares = [bundle.gradient_squares() for bundle in self.bundles]
            self._signal(GRAD_SQUARES, self._over_model(squares))
        if tracing.shows_values.get() and not found_inf:
            self._show(groups)
        steps = [self._step(*each, groups) for each in self.work]
        for number in range(self.total_count):
            sharing = [bundle for bundle in self.bundles if bundle.program.parts]
            for bundle, step in zip(self.bundles, steps, strict=True):
                if bundle.program.parts:
                    next(step)
            total = self._over_model([bundle.take_parts(number) for bundle in sharing])
            for bundle in sharing:
                bundle.set_signal(len(SIGNALS) + number, total)
        for step in steps:
            next(step, None)
        if self.rule.model_counters and not self.all_present:
            self._update_idle_counters()
        torch.autograd.graph.increment_version(self.updated)

    def _step(
        self,
        bundle: Bundle,
        staged: list[Member],
        active: list[Member],
        groups: list[dict[str, Any]],
    ) -> Iterator[None]:
        """Make a bundle's passes, and pause for each total over the model."""
        book = logbook.current()
        if book and bundle.program.logged:
            book.follow(bundle.program.logged, bundle.logs)
        for member in staged:
            member.spare["weight"].copy_(member.param.detach())
        for number, stage in enumerate(bundle.program.stages):
            if stage.only_logs and not book:
                continue
            bundle.run(number)
            for buffer, work in stage.matrix_work if active else ():
                operands = [Operand(m.spare[buffer], m.state, groups[m.group]) for m in active]
                with torch.autocast(bundle.device.type, enabled=False):
                    matrices.FUNCTIONS[work.name](operands)
            if stage.parts:
                yield from repeat(None, stage.parts)
        for member in staged:
            member.param.detach().copy_(member.spare["weight"])

    def _update_idle_counters(self) -> None:
        """Copy the model's counters to the tensors that sat this step out."""
        stepped = [member for _, _, active in self.work for member in active]
        idle = set(self.watch.members).difference(stepped)
        for name in self.rule.model_counters:
            source = next((member.state[name] for member in stepped if name in member.state), None)
            for member in idle:
                if source is not None and name in member.state:
                    member.state[name].copy_(source)

    def _show(self, groups: list[dict[str, Any]]) -> None:
        stepped = [(bundle.program, member) for bundle, _, active in self.work for member in active]

        def evaluator(program: Program, member: Member) -> Evaluator:
            numbers = {"option": self.numbers[member.group], "signal": self.signals}
            return Evaluator(program, member, groups[member.group], numbers, model_total)

        @cache
        def model_total(number: int) -> float:
            return sum(float(evaluator(p, m)(p.parts[number])) for p, m in stepped if p.parts)

        for program, member in stepped:
            variant, is_matrix = self.variants[member.group], member.param.ndim >= 2
            tracing.show(self.rule, variant, program, is_matrix, evaluator(program, member))

    def _over_model(self, parts: Sequence[Tensor | float]) -> Tensor | float:
        """Add up the bundles' numbers, and those of the other processes that share the model."""
        device = next((part.device for part in parts if isinstance(part, Tensor)), "cpu")
        moved = [part.to(device) if isinstance(part, Tensor) else part for part in parts]
        total = sum(moved[1:], moved[0]) if moved else 0.0
        if self.add_up:
            return self.add_up(torch.as_tensor(total, dtype=torch.float64, device=device))
        return total

    def _signal(self, slot: int, value: Tensor | float) -> None:
        self.signals[slot] = value
        for bundle in self.bundles:
            bundle.set_signal(slot, value)
