"""Says where a job diverged and what its gradient norm did before, and fits the advice to it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from app.findings.dead import STABILISE
from app.findings.wording import figure
from optbench.schema.findings import Diagnosis, Finding
from optbench.schema.job import JobSpec
from optbench.schema.measures import Breakdown, Epoch
from optbench.views.wording import count, listed

# The keywords for the share of an average that each step keeps.
MOMENTUM = re.compile(r"(\w+_)?(momentum|betas|beta_?\d)")
OF_LEARNING = ("loss_regression", "stalled", "overflow")
GROWN = 10  # the factor by which a norm must rise to count
HUGE = 1e4  # for a rate or a gradient norm


def explain(diagnosis: Diagnosis, epochs: Sequence[Epoch], spec: JobSpec) -> Diagnosis:
    """Add what only a job knows to the findings that advise stabilising it."""
    findings = [_explained(finding, epochs, spec) for finding in diagnosis.findings]
    return diagnosis.model_copy(update={"findings": findings})


def _explained(finding: Finding, epochs: Sequence[Epoch], spec: JobSpec) -> Finding:
    if STABILISE not in finding.message:
        cure = next(_unstable_settings(spec), None) if finding.kind in OF_LEARNING else None
        return finding.model_copy(update={"message": f"{finding.message} {cure}"} if cure else {})
    is_divergence = finding.kind == "divergence"
    breakdown = epochs[-1].breakdown if epochs and is_divergence else None
    norms = _gradient_norms(epochs, breakdown) if is_divergence else {}
    advice = _advice(spec, breakdown, list(norms.values()))
    parts = [_where(breakdown) if breakdown else None, _course(norms, bool(breakdown)), advice]
    message = finding.message.replace(STABILISE, " ".join(filter(None, parts)))
    evidence: dict[str, Any] = {}
    if breakdown:
        tensor = breakdown.tensors[0] if breakdown.tensors else None
        evidence = {"first_step": breakdown.step, "part": breakdown.part, "tensor": tensor}
    if norms:
        first, *_, last = 2 * list(norms.values())
        evidence |= {"first_gradient_norm": figure(first), "last_gradient_norm": figure(last)}
    return finding.model_copy(update={"message": message, "evidence": finding.evidence | evidence})


def _gradient_norms(epochs: Sequence[Epoch], breakdown: Breakdown | None) -> dict[str, float]:
    """Give the finite norms in order, each under the words for when it was read."""
    whole = epochs[:-1] if breakdown else epochs
    norms = {
        f"after epoch {e.epoch}": e.gradient_norm for e in whole if e.gradient_norm is not None
    }
    steps = breakdown.gradient_norms if breakdown else {}
    return norms | {f"at step {step}": steps[step] for step in sorted(steps)}


def _where(breakdown: Breakdown) -> str:
    if not breakdown.tensors:
        return f"The first loss that was not finite came at step {breakdown.step}."
    first, *others = breakdown.tensors
    named = f"{first} and {count(len(others), 'other tensor')}" if others else first
    what = {
        "loss": f"the loss was not finite, nor was the gradient of {named}; the weights still were",
        "gradient": f"the gradient of {named} was not finite, though the loss was",
        "weights": f"the update left {named} not finite, from a finite loss and finite gradients",
    }
    return f"It began at step {breakdown.step}: {what[breakdown.part]}."


def _course(norms: dict[str, float], has_ended: bool) -> str | None:
    if not norms:
        return None
    told = [f"{norm:.3g} {when}" for when, norm in norms.items()]
    subject = "Before that, the gradient norm" if has_ended else "The gradient norm"
    if len(told) == 1:
        return f"{subject} was {told[0]}."
    values = list(norms.values())
    if not _has_grown(values):
        return f"{subject} did not grow much: it was {told[0]}, and {told[-1]}."
    calm = max(place for place, norm in enumerate(values) if not _has_grown([values[0], norm]))
    return f"{subject} grew from {told[calm]} to {told[-1]}."


def _has_grown(norms: Sequence[float]) -> bool:
    return norms[-1] > GROWN * norms[0]


def _unstable_settings(spec: JobSpec) -> Iterator[str]:
    """Yield the cure for each setting that makes the steps grow on any problem."""
    given = spec.hyperparameters
    for name in filter(MOMENTUM.fullmatch, given):
        if (most := _largest(given[name])) >= 1:
            yield (
                f"Set {name} below 1, such as 0.9. At {most:g}, past gradients never fade, "
                "whatever the rate."
            )
    rate, decay = _largest(given.get("lr")), _largest(given.get("weight_decay"))
    if decay > 1 and rate * decay > 2:
        yield (
            f"Lower weight_decay: times the rate it is {rate * decay:g}, and above 2 a decay "
            "makes the weights grow."
        )


def _advice(spec: JobSpec, breakdown: Breakdown | None, norms: Sequence[float]) -> str:
    given = spec.hyperparameters
    if cure := next(_unstable_settings(spec), None):
        return cure
    is_examined = breakdown and breakdown.tensors and (breakdown.weight_growth or GROWN) < GROWN
    is_calm = not norms or not (_has_grown(norms) or norms[-1] > HUGE)
    if breakdown and is_examined and is_calm and _largest(given.get("lr")) < HUGE:
        return _for_a_sudden_fault(spec, breakdown)
    remedies = ["lower the learning rate" if "lr" in given else "make the steps smaller"]
    remedies += ["add warm-up"] if "lr" in given and not spec.warmup_epochs else []
    remedies += [] if given.get("max_grad_norm") else ["clip gradients with max_grad_norm"]
    remedies += ["use bf16"] if spec.precision.startswith("fp16") else []
    advice = listed(remedies, "or")
    return STABILISE if len(remedies) == 3 and "bf16" not in advice else f"{advice.capitalize()}."


def _for_a_sudden_fault(spec: JobSpec, breakdown: Breakdown) -> str:
    """Advise on a run in which nothing had grown, so that the steps' size is an unlikely cause."""
    if breakdown.part == "weights" and spec.hyperparameters.get("eps") == 0:
        return "Set eps above 0. Without it, a gradient of zero gives 0/0."
    if breakdown.part != "weights" and spec.precision.startswith("fp16"):
        return "fp16 overflows above 65,504: try bf16."
    where = "the optimizer" if breakdown.part == "weights" else "the model, the loss or that batch"
    return (
        f"Nothing had blown up, so look in {where} for a division by zero, or a root or logarithm "
        "of a number that is not positive. `optbench run` lets you stop there."
    )


def _largest(value: Any) -> float:
    items = value if isinstance(value, list | tuple) else [value]
    return float(max((item for item in items if type(item) in (int, float)), default=0))
