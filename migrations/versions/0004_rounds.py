"""Searches in rounds, whose values lie with their jobs; checks of stored runs; own failures."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

studies = sa.table(
    "studies", sa.column("id"), sa.column("request", sa.JSON), sa.column("plan", sa.JSON)
)
jobs = sa.table(
    "jobs",
    *map(sa.column, ("id", "study_id", "entry", "trial", "status", "error", "own_fault")),
    sa.column("searched", sa.JSON),
)
# How the errors begin, or what they hold, that a job's own code does not answer for.
NOT_OWN = (
    *("worker % stopped answering%", "The worker failed%", "%(SIGKILL)%", "Out of memory%"),
    *("AcceleratorError%", "%memory%smaller%"),
)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("searched", sa.JSON(none_as_null=True)))
    op.add_column("jobs", sa.Column("checks", sa.Integer()))
    op.add_column("jobs", sa.Column("own_fault", sa.Boolean()))
    op.create_table(
        "superseded",
        sa.Column("key", sa.Text()),
        sa.PrimaryKeyConstraint("key", name="pk_superseded"),
    )
    connection = op.get_bind()
    is_own = sa.and_(*(jobs.c.error.not_like(pattern) for pattern in NOT_OWN))
    connection.execute(jobs.update().filter_by(status="failed").values(own_fault=is_own))
    for study_id in connection.scalars(sa.select(studies.c.id)).all():
        _make_one_round(connection, study_id)


def _make_one_round(connection: sa.Connection, study_id: int) -> None:
    """A stored search spread all its trials at once, and numbered them through all the seeds."""
    study = connection.execute(studies.select().filter_by(id=study_id)).one()
    plan, budget = study.plan, study.request["trials"]
    values = [entry.pop("trials") for entry in plan["entries"]]
    tried = sa.select(jobs.c.id, jobs.c.entry, jobs.c.trial).filter_by(study_id=study_id)
    changes = [
        {"job": job.id, "trial": job.trial % budget, "searched": values[job.entry][job.trial]}
        for job in connection.execute(tried.where(jobs.c.trial.is_not(None)))
    ]
    if changes:
        connection.execute(jobs.update().filter_by(id=sa.bindparam("job")), changes)
    request = study.request | ({"spread": budget} if budget else {})
    stored = {"request": request, "plan": plan | {"spread": budget}}
    connection.execute(studies.update().filter_by(id=study_id).values(stored))
