"""An epoch's measures as one mapping, and no dead run among the default baselines."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

MEASURES = ("seconds", "train_loss", "val_loss", "val_accuracy", "test_accuracy", "test_loss")
DEAD = {"divergence", "stalled", "loss_regression"}
jobs = sa.table("jobs", *map(sa.column, ("id", "baseline_key")), sa.column("environment", sa.JSON))
epochs = sa.table("epochs", *map(sa.column, ("job_id", "epoch", "measures", *MEASURES)))


def upgrade() -> None:
    connection = op.get_bind()
    _drop_dead_baselines(connection)
    op.add_column("epochs", sa.Column("measures", sa.JSON(none_as_null=True)))
    if connection.dialect.name == "sqlite":  # whose own json_object rounds to 15 digits
        driver: Any = connection.connection.driver_connection
        driver.create_function("json_build_object", -1, _json_object)
    pairs = (part for name in MEASURES for part in (sa.text(f"'{name}'"), epochs.c[name]))
    connection.execute(epochs.update().values(measures=sa.func.json_build_object(*pairs)))
    with op.batch_alter_table("epochs") as table:
        table.alter_column("measures", nullable=False)
        for name in MEASURES:
            table.drop_column(name)


def _json_object(*pairs: Any) -> str:
    return json.dumps(dict(zip(pairs[::2], pairs[1::2], strict=True)))


def _drop_dead_baselines(connection: sa.Connection) -> None:
    """Judge again the baselines that were passed without a measure of their untrained model."""
    from app.findings import diagnose
    from optbench.schema.job_results import Environment
    from optbench.schema.measures import Epoch

    unmeasured = jobs.c.environment["initial_loss"].as_float().is_(None)
    query = jobs.select().where(jobs.c.baseline_key.is_not(None), unmeasured)
    history = sa.select(*epochs.c["epoch", *MEASURES[1:]]).order_by(epochs.c.epoch)
    for job in connection.execute(query).all():
        rows = connection.execute(history.filter_by(job_id=job.id))
        run = [Epoch(**row._asdict()) for row in rows]
        diagnosis = diagnose(run, environment=Environment(**job.environment), ended=True)
        if DEAD & {finding.kind for finding in diagnosis.findings}:
            connection.execute(jobs.update().filter_by(id=job.id).values(baseline_key=None))
