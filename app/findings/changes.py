"""What differs between a run and its baseline."""

import json
from typing import Any, NamedTuple

from optbench.schema.job import BOOKKEEPING, JobSpec
from optbench.schema.job_results import Environment


class Changes(NamedTuple):
    settings: list[str]
    software: list[str]  # versions, code and data

    @property
    def listed(self) -> list[str]:
        return self.settings + self.software

    @property
    def advice(self) -> str:
        if not self.listed:
            return "No setting, version or code changed: run the job again to confirm."
        undo = " Undo one change at a time to find the cause." if len(self.listed) > 1 else ""
        return f"What changed: {', '.join(self.listed)}.{undo}"


def changes_between(
    their_spec: JobSpec | None, theirs: Environment, spec: JobSpec | None, ours: Environment | None
) -> Changes:
    """Each reads from the baseline's value to the run's."""
    settings = _settings(their_spec, spec) if their_spec and spec else []
    if ours is None:
        return Changes(settings, [])
    versions = [
        f"{name} {theirs.versions.get(name, 'absent')} → {ours.versions.get(name, 'absent')}"
        for name in sorted(ours.versions | theirs.versions)
        if ours.versions.get(name) != theirs.versions.get(name)
    ]
    sources = [
        "the data" if name == "data" else f"the {name}'s code"
        for name in sorted(ours.fingerprints | theirs.fingerprints)
        if ours.fingerprints.get(name) != theirs.fingerprints.get(name)
    ]
    return Changes(settings, versions + sources)


def _settings(before: JobSpec, after: JobSpec) -> list[str]:
    old, new = _flat(before), _flat(after)
    # A keyword that only one has came with its optimizer, which is named itself.
    return [
        f"{name} {_literal(old.get(name))} → {_literal(new.get(name))}"
        for name in old | new
        if old.get(name) != new.get(name)
        and (before.optimizer == after.optimizer or (name in old and name in new))
    ]


def _flat(spec: JobSpec) -> dict[str, Any]:
    fields = spec.model_dump(mode="json", exclude=BOOKKEEPING)
    keywords: dict[str, Any] = fields.pop("hyperparameters")
    return {"optimizer": spec.optimizer} | keywords | fields


def _literal(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value)
