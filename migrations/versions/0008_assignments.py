"""The jobs and studies that a client's own workers run."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "assignments",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("job_id", sa.Integer),
        sa.Column("study_id", sa.Integer),
        sa.PrimaryKeyConstraint("id", name="pk_assignments"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="fk_assignments_job_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["study_id"], ["studies.id"], name="fk_assignments_study_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_assignments_job", "assignments", ["job_id"])
    op.create_index("ix_assignments_study", "assignments", ["study_id"])
