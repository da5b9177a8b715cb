"""Run every detector over a run."""

from collections.abc import Sequence

from app.findings.baseline import Baseline, compare
from app.findings.curves import Curves, LogFacts
from app.findings.learning import learning, overflow
from app.findings.memory import memory_growth
from app.findings.slowdown import slowdown
from app.findings.trend import ENOUGH_EPOCHS
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Diagnosis, Environment, Finding
from optbench.schema.measures import Epoch

SHARED_NOTE = "Speed was not judged: the trial shared its GPU with others."


def diagnose(
    epochs: Sequence[Epoch],
    *,
    environment: Environment | None = None,
    diverged: bool = False,
    ended: bool = False,
    spec: JobSpec | None = None,
    baselines: Sequence[Baseline] = (),
    log: LogFacts | None = None,
) -> Diagnosis:
    """Judge a running job, a finished one, or a log from elsewhere. Epochs must be in order.

    A job has `ended` if it ran all its epochs, so that its last evaluation is its result.
    """
    curves = Curves(epochs, environment, log, ended)
    resolution = log.time_resolution if log else 0.0
    leak = memory_growth(epochs)
    shared = environment is not None and environment.launch == "shared"
    report = [
        *learning(curves, _first_without_loss(epochs) if diverged else None),
        overflow(epochs, environment),
        *([SHARED_NOTE] if shared else slowdown(epochs, leak is not None, resolution)),
        leak,
        *compare(epochs, environment, spec, baselines),
        *(environment.notes if environment else []),
    ]
    findings = [item for item in report if isinstance(item, Finding)]
    timed = sum(bool(epoch.seconds) and not epoch.evidence.resumed for epoch in epochs)
    with_loss = len(curves.loss.epochs)
    return Diagnosis(
        findings=findings,
        regression=any(f.blame == "run" and f.kind != "overfitting" for f in findings),
        judged=any(f.cause != "pause" for f in findings) or max(timed, with_loss) >= ENOUGH_EPOCHS,
        notes=[item for item in report if isinstance(item, str)],
    )


def _first_without_loss(epochs: Sequence[Epoch]) -> int:
    """The epoch in which a diverged run lost its loss, recorded or not."""
    if not epochs:
        return 1
    finite = [index for index, epoch in enumerate(epochs) if epoch.train_loss is not None]
    finite = finite or [index for index, epoch in enumerate(epochs) if epoch.val_loss is not None]
    after = finite[-1] + 1 if finite else 0
    if after < len(epochs):
        return epochs[after].epoch
    # The last step of an epoch can ruin weights whose training loss was still finite.
    ruined = epochs[-1].val_loss is None and any(e.val_loss is not None for e in epochs)
    return epochs[-1].epoch + (not ruined)
