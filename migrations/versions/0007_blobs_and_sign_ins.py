"""Each distinct part of a checkpoint or of weights, stored once; and the dashboard's sign-ins."""

import hashlib

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"
PLACE = ("job_id", "key", "part")


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sign_ins"),
    )
    blobs = op.create_table(
        "blobs",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_blobs"),
    )
    rows = _move_bytes(blobs)
    op.drop_table("checkpoint_parts")  # PostgreSQL would keep the bytes of a dropped column
    parts = op.create_table(
        "checkpoint_parts",
        sa.Column("job_id", sa.Integer, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("part", sa.Integer, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint(*PLACE, name="pk_checkpoint_parts"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="fk_checkpoint_parts_job_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["digest"], ["blobs.digest"], name="fk_checkpoint_parts_digest"),
    )
    op.create_index("ix_checkpoint_parts_digest", "checkpoint_parts", ["digest"])
    op.bulk_insert(parts, rows)


def _move_bytes(blobs: sa.Table) -> list[dict[str, object]]:
    """Copy each distinct part to `blobs`, one at a time, and return the parts' new rows."""
    connection, old = op.get_bind(), sa.table("checkpoint_parts", *map(sa.column, (*PLACE, "data")))
    rows, seen = [], set()
    for place in connection.execute(sa.select(*old.c[PLACE])).mappings().all():
        data = connection.execute(sa.select(old.c.data).filter_by(**place)).scalar_one()
        if connection.dialect.name == "sqlite":  # so that the copy takes the same pages
            connection.execute(old.delete().filter_by(**place))
        if (digest := hashlib.sha256(data).hexdigest()) not in seen:
            seen.add(digest)
            connection.execute(blobs.insert(), {"digest": digest, "data": data})
        rows.append({**place, "digest": digest})
    return rows
