"""Runs migrations on the caller's connection, or for the `alembic` command on the settings'."""

from alembic import context
from sqlalchemy import Connection

from app.database.engine import Database
from app.database.tables import metadata
from app.settings import load_settings


def run(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        render_as_batch=True,
        # On SQLite, DBOS's tables stand beside ours.
        include_name=lambda name, kind, _: kind != "table" or name in metadata.tables,
    )
    context.run_migrations()


if given := context.config.attributes.get("connection"):
    run(given)
else:
    with Database(load_settings().database).write() as opened:
        run(opened)
