"""A store in PostgreSQL, for services on several machines.

Nothing here outlasts a transaction: there is no session lock, session setting or prepared statement. That is
what lets it work behind a pooler in transaction mode. A process is present while a second connection keeps a
transaction open with an advisory lock. It has no snapshot and no id, so it holds back no vacuum.
"""

import contextlib
import hashlib
import os
import urllib.parse
from collections.abc import Iterator, Set
from typing import Any

from planstream.scheduler.errors import JournalError, NotStored
from planstream.scheduler.stores.database import Database

try:
    import psycopg
except ImportError:
    raise JournalError(
        "this needs planstream's `postgres` extra, for the package psycopg. "
        'In a clone of planstream, run: pip install ".[postgres]"'
    ) from None

SILENT_SECONDS = 30  # after which the server takes a process, or its machine, to be gone

_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "15", "tcp_user_timeout": "30000"}
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s'; "
    "SET LOCAL idle_in_transaction_session_timeout = {milliseconds}"
)
# Every other value of the setting waits for the disk already, and may wait for replicas too.
_WAIT_FOR_THE_DISK = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)
# The setting came with PostgreSQL 17.
_NO_TIME_LIMIT = (
    "SELECT set_config('transaction_timeout', '0', true) "
    "WHERE current_setting('transaction_timeout', true) IS NOT NULL"
)
_ADVISORY_LOCKS = (
    "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks "
    "WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
# Classes of SQLSTATE: bad data, a broken constraint, a deadlock, and a value that is too large.
_OF_ONE_RUN = ("22", "23", "40", "54")


class Postgres(Database):
    """A connection to the server at `url`, and another for as long as this process is present."""

    def __init__(self, url: str) -> None:
        self.name = "postgresql://" + url.partition("://")[2].rpartition("@")[2].partition("?")[0]
        try:
            self._options: dict[str, Any] = {**_DEFAULTS, **psycopg.conninfo.conninfo_to_dict(url)}
        except psycopg.Error:  # its message may quote the password
            raise JournalError("the store's address is not a valid postgresql:// URL.") from None
        self._options["client_encoding"] = "UTF8"  # or a database in SQL_ASCII would give bytes for text
        password = str(self._options.get("password") or "")
        self._secrets = {password, urllib.parse.quote(password, safe="")} - {""}
        self._connection: psycopg.Connection[Any] | None = None
        self._presence: psycopg.Connection[Any] | None = None

    @property
    def connected(self) -> bool:
        return self._connection is not None and not self._connection.closed

    def connect(self, *, create: bool) -> None:
        self._connection = self._open()
        if not create and not self.has_tables():
            raise NotStored(f"the store {self.name} has no runs. Give the one that was used.")

    def _open(self) -> psycopg.Connection[Any]:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def has_tables(self) -> bool:
        query = (
            "SELECT 1 FROM pg_tables WHERE tablename = 'planstream_format' AND schemaname = current_schema()"
        )
        return self.execute(query).fetchone() is not None

    def lock_schema(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", _lock_of(""))

    def execute(self, statement: str, *values: object) -> Any:
        assert self._connection
        return self._connection.execute(statement.replace("?", "%s"), values or None)

    @contextlib.contextmanager
    def transaction(self, *, durable: bool) -> Iterator[None]:
        try:
            self.execute(f"{_begin()}; {_WAIT_FOR_THE_DISK}" if durable else _begin())
            yield
        except BaseException:
            with contextlib.suppress(psycopg.Error):
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    def announce(self, process: str) -> None:
        if self._presence:
            with contextlib.suppress(psycopg.Error):
                self._presence.execute("SELECT 1")
                return
            self.withdraw()
        # The lock is shared, since the server may not yet have noticed the end of a connection that had it.
        lock = f"SELECT pg_advisory_xact_lock_shared({_lock_of_process(process)})"
        self._presence = self._open()
        try:
            self._presence.execute(f"{_begin()}; {_NO_TIME_LIMIT}; {lock}")
        except BaseException:
            self.withdraw()
            raise

    def withdraw(self) -> None:
        presence, self._presence = self._presence, None
        if presence:
            with contextlib.suppress(psycopg.Error):
                presence.execute("ROLLBACK")  # so that a pooler can use its own connection again
            presence.close()

    def disown(self) -> None:
        presence, self._presence = self._presence, None
        if presence and not presence.closed:
            # Closing says goodbye to the server, which would end the parent's session too.
            with open(os.devnull, "r+b") as nobody:
                os.dup2(nobody.fileno(), presence.fileno())
            presence.close()

    def present(self, processes: Set[str]) -> set[str]:
        locks = {lock for (lock,) in self.execute(_ADVISORY_LOCKS).fetchall()}
        return {process for process in processes if _lock_of_process(process) in locks}

    def explain(self, error: Exception) -> str | None:
        if not isinstance(error, psycopg.Error):
            return None
        problem = str(error).partition("\n")[0]
        for secret in self._secrets:
            problem = problem.replace(secret, "...")
        return f"{problem}. See to that, and run again with the same run_id."

    def stops_every_run(self, error: Exception) -> bool:
        if not isinstance(error, psycopg.Error) or isinstance(error, psycopg.DataError):
            return False
        return not (error.sqlstate or "").startswith(_OF_ONE_RUN)


def _begin() -> str:
    return _BEGIN.format(milliseconds=round(SILENT_SECONDS * 1000))


def _lock_of(name: str) -> int:
    """The number of an advisory lock. The schema's has the empty name."""
    return int.from_bytes(hashlib.sha256(f"planstream:{name}".encode()).digest()[:8], signed=True)


def _lock_of_process(process: str) -> int:
    return _lock_of(f"process:{process}")
