"""A journal in PostgreSQL, for services on several machines."""

import contextlib
import hashlib
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import SCHEMA, Tables

# So that the server notices within about half a minute that a holder's machine has gone.
_SETTINGS = "SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "15", "tcp_user_timeout": "30000"}


class PostgresTables(Tables):
    """A hold is an advisory lock, which the server drops with the connection."""

    def __init__(self, url: str, *, create: bool) -> None:
        super().__init__()
        try:
            import psycopg
        except ImportError:
            raise JournalError(
                "this needs planstream's `postgres` extra, for the package psycopg. "
                'In a clone of planstream, run: pip install ".[postgres]"'
            ) from None
        self._errors = psycopg.Error
        self._held: int | None = None
        self.name = "postgresql://" + url.partition("://")[2].rpartition("@")[2].partition("?")[0]
        try:
            options: dict[str, Any] = {**_DEFAULTS, **psycopg.conninfo.conninfo_to_dict(url)}
        except psycopg.Error:  # its message may quote the password
            raise JournalError("the store's address is not a valid postgresql:// URL.") from None
        password = str(options.get("password") or "")
        self._secrets = {password, urllib.parse.quote(password, safe="")} - {""}
        with self.plain_errors():
            self._connection = psycopg.connect(autocommit=True, **options)
            try:
                self._prepare(create)
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self, create: bool) -> None:
        self._connection.execute(f"{_SETTINGS}; SET lock_timeout = '5s'")
        if not self._has_tables():
            if not create:
                raise JournalError(f"the store {self.name} has no runs. Give the one that was used.")
            with self.transaction():
                self.execute("SELECT pg_advisory_xact_lock(?)", _lock_of(""))
                for statement in () if self._has_tables() else SCHEMA:
                    self.execute(statement)
        self.check_version()

    def _has_tables(self) -> bool:
        query = (
            "SELECT 1 FROM pg_tables WHERE tablename = 'planstream_format' AND schemaname = current_schema()"
        )
        return self.execute(query).fetchone() is not None

    def execute(self, statement: str, *values: object) -> Any:
        return self._connection.execute(statement.replace("?", "%s"), values)

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        with self._connection.transaction():
            yield

    def hold(self, run_id: str, seconds: float) -> bool:
        deadline, lock = time.monotonic() + seconds, _lock_of(run_id)
        while not self.execute("SELECT pg_try_advisory_lock(?)", lock).fetchone()[0]:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        self._held = lock
        return True

    def release(self) -> None:
        lock, self._held = self._held, None
        if lock is not None:
            self.execute("SELECT pg_advisory_unlock(?)", lock)

    def close(self) -> None:
        with contextlib.suppress(self._errors):
            self.release()
        self._connection.close()

    def explain(self, error: Exception) -> str | None:
        if not isinstance(error, self._errors):
            return None
        problem = str(error).partition("\n")[0]
        for secret in self._secrets:
            problem = problem.replace(secret, "...")
        return f"{problem}. See to that, and run again with the same run_id."


def _lock_of(run_id: str) -> int:
    return int.from_bytes(hashlib.sha256(f"planstream:{run_id}".encode()).digest()[:8], signed=True)
