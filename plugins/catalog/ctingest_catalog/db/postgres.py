"""A catalog in PostgreSQL, in the first schema of the search path."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ctingest import Error, UsageError
from ctingest_catalog.db.engine import Row, locked, unusable
from ctingest_catalog.db.url import CatalogUrl

# So that a server that has vanished is noticed within a minute.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 10}
_DEFAULTS |= {"keepalives_count": 3, "tcp_user_timeout": 60_000}
# A client that stalls within a commit would block all others. The user's own settings win.
# They are set for each transaction, since behind a pooler a session is shared with other clients.
_LIMITS = """
    SELECT set_config(name, value, true)
    FROM (VALUES ('lock_timeout', %s), ('idle_in_transaction_session_timeout', '60s'))
        AS limits (name, value)
    WHERE current_setting(name) = '0'
"""


class Postgres:
    # A database is often shared, so other tables are no sign that it is not ours.
    list_tables = (
        "SELECT tablename FROM pg_tables"
        " WHERE schemaname = current_schema() AND starts_with(tablename, 'dl_')"
    )
    has_indexes = True

    def __init__(self, url: CatalogUrl) -> None:
        self._url = url
        self._db: psycopg.Connection[Any] | None = None

    def exists(self) -> bool:
        return True

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        try:
            db = self._begin("READ COMMITTED" if write else "REPEATABLE READ")
            db.execute(_LIMITS, [f"{self._url.lock_timeout:g}s"])
            yield
            db.execute("COMMIT")
        except BaseException as error:
            self.close()  # which rolls back
            if isinstance(error, psycopg.errors.LockNotAvailable):
                raise locked(self._url) from None
            if isinstance(error, psycopg.Error):
                raise unusable(self._url, error) from None
            raise

    def execute(self, query: str, parameters: Sequence[object]) -> list[Row]:
        assert self._db is not None
        cursor = self._db.execute(query.replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []

    def prepare(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(hashtext('dl_catalog'))", ())

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _begin(self, isolation: str) -> psycopg.Connection[Any]:
        begin = f"BEGIN ISOLATION LEVEL {isolation}"
        if self._db:
            with suppress(psycopg.OperationalError):  # the server may have been restarted
                self._db.execute(begin)
                return self._db
        self.close()
        self._db = self._connect()
        self._db.execute(begin)
        return self._db

    def _connect(self) -> psycopg.Connection[Any]:
        try:
            settings: Any = _DEFAULTS | conninfo_to_dict(self._url.target)
        except (psycopg.Error, UnicodeError):  # whose message would quote part of a password
            raise UsageError(
                f"the URL of the catalog {self._url} is malformed",
                remedy="check its parameters, and percent-encode special characters",
            ) from None
        try:
            # Unprepared, each query is planned for the table's present size, and suits a pooler.
            return psycopg.connect(
                **settings | {"client_encoding": "utf8"}, autocommit=True, prepare_threshold=None
            )
        except (psycopg.Error, UnicodeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise Error(
                f"cannot connect to the catalog {self._url}: {cause}",
                remedy="check the URL and the server",
            ) from None
