"""Keeps the browsers that are signed in. They are rows, so a sign-out holds for every API."""

import hashlib
import hmac
import secrets

import sqlalchemy as sa

from app.database.engine import Database, Now
from app.database.tables import sign_ins as table

LIFE_SECONDS = 30 * 86400


class SignIns:
    def __init__(self, database: Database, token: str) -> None:
        self._database, self._token = database, token

    def begin(self) -> str:
        """Sign a browser in, and return its cookie."""
        cookie = secrets.token_urlsafe(32)
        row = {"digest": self._digest(cookie), "expires_at": Now() + LIFE_SECONDS}
        with self._database.write() as connection:
            connection.execute(table.delete().where(table.c.expires_at < Now()))
            connection.execute(table.insert().values(row))
        return cookie

    def end(self, cookie: str) -> None:
        if self.has(cookie):  # a stranger gets no turn at writing
            with self._database.write() as connection:
                connection.execute(table.delete().filter_by(digest=self._digest(cookie)))

    def has(self, cookie: str) -> bool:
        query = sa.select(table.c.expires_at > Now()).where(table.c.digest == self._digest(cookie))
        with self._database.read() as connection:
            return bool(connection.scalar(query))

    def _digest(self, cookie: str) -> str:
        """Mix in the token, so that changing it signs everyone out."""
        return hmac.new(self._token.encode(), cookie.encode(), hashlib.sha256).hexdigest()
