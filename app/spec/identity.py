"""When two jobs are the same work. Entries, boards, baselines and checkpoints all ask here.

Keys are stored, so they must outlast new fields and keywords. The first format's always count,
and any other counts only when it is not at its neutral value.
"""

import re
from collections.abc import Container, Mapping
from typing import Any

from app.digest import digest
from app.problems import own_augment
from app.spec.epoch import Environment
from app.spec.job import JobSpec
from optim import registry

NOT_WORK = {"device", "priority", "label", "keep_weights"}
LATER_FIELDS = ("augment", "label_smoothing", "steps_per_epoch", "decay_biases", "keep_weights")
FIRST_KEYWORDS = frozenset(
    re.findall(
        r"\w+",
        """
    adjust_lr_fn alpha always_adapt amsgrad beta betas bias_correction centered
    clip_gradient dampening decoupled_weight_decay eps eps_inside_sqrt
    initial_accumulator_value l1 lower_bound lr lr_decay lr_in_momentum max_grad_norm
    maximize momentum momentum_decay nesterov ns_coefficients ns_steps rescale_grad rho
    upper_bound weight_decay
    """,
    )
)


def work(spec: JobSpec) -> dict[str, Any]:
    """All of a spec that decides its results."""
    fields = without_neutral(spec.model_dump(mode="json", exclude=NOT_WORK))
    recipe = registry.recipes().get(spec.optimizer)
    # A plug-in's defaults move with each edit, so none of its values is neutral.
    if spec.implementation != "plugin" and recipe and not recipe.plugin:
        fields["hyperparameters"] = {
            name: value
            for name, value in fields["hyperparameters"].items()
            if name in FIRST_KEYWORDS or value != recipe.defaults.get(name)
        }
    return fields


def without_neutral(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A spec's or a request's fields, less the later ones that change nothing."""

    def is_neutral(name: str, value: object) -> bool:
        if name == "augment":
            return value in (None, own_augment(fields["model"] or ""))
        return name in LATER_FIELDS and value == JobSpec.model_fields[name].default

    return {name: value for name, value in fields.items() if not is_neutral(name, value)}


def entry_key(spec: JobSpec, environment: Environment) -> str:
    """Equal for a board's jobs that differ only in their seeds."""
    fields = {name: value for name, value in work(spec).items() if name != "seed"}
    return digest(fields, environment.fingerprints.get("optimizer"))


def work_key(spec: JobSpec, stop_after: int | None) -> str:
    """Equal for jobs that give the same results, given the same code, data and hardware."""
    return digest(work(spec), stop_after)


def latest_version(kind: str, name: str, fingerprint: str, superseded: Container[str]) -> str:
    """Follow a plug-in's fingerprint past each version whose runs did not repeat."""
    while (following := digest(kind, name, fingerprint)) in superseded:
        fingerprint = following
    return fingerprint


def baseline_key(spec: JobSpec, stop_after: int | None, environment: Environment) -> str:
    """Code and versions are left out: changes in them are what a baseline is there to catch."""
    where = [environment.hardware.model_dump(), environment.fingerprints["data"]]
    launch = [] if environment.launch == "eager" else [environment.launch]
    return digest(work(spec), stop_after, *where, *launch)
