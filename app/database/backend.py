"""Opens the database and its queue, which the service and every worker need."""

import sqlalchemy as sa

from app.database.engine import Database
from app.database.migrating import migrate
from app.database.queue import Queue
from app.errors import SetupError
from app.settings import Settings


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database)
        self.queue = Queue(self.database)
        self.starts_gpu_worker = False

    def migrate(self) -> None:
        try:
            home = None if self.settings.database_url else self.settings.home
            migrate(self.database, self.queue.migrate, home)
        except (sa.exc.DBAPIError, OSError) as error:
            where = self.database.url.set(query={}).render_as_string(hide_password=True)
            raise SetupError(f"cannot open {where}: {self.database.explain(error)}") from None
