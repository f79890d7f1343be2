"""A journal in one SQLite file, for the processes of one machine."""

import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import SCHEMA, Tables

BUSY_SECONDS = 5.0
_FIXES = {
    "BUSY": "another program keeps it locked. Close that program.",
    "CANTOPEN": "it cannot be opened. See that its folder exists, and that you may write there.",
    "CORRUPT": "it is damaged. Restore it from a backup.",
    "FULL": "the disk is full. Make room, and run again with the same run_id.",
    "IOERR": "the disk failed, or is full. See to that, and run again with the same run_id.",
    "NOTADB": "it is not a SQLite file, or is damaged. Name another, or restore it from a backup.",
    "READONLY": "it is read-only. See that you may write to it and to its folder.",
}


class SQLiteTables(Tables):
    """A hold is a lock on an empty file beside it, which the system drops when its process dies."""

    def __init__(self, path: str, *, create: bool) -> None:
        super().__init__()
        self.name = path
        self._path = Path(path).expanduser().resolve()
        self._held: tuple[sqlite3.Connection, Path] | None = None
        self._durable: bool | None = None
        if not create and not self._path.is_file():
            raise JournalError(f"there is no store {path}. Give the one that the run was started with.")
        with self.plain_errors():
            if not self._path.exists():
                self._path.touch(0o600)  # it will hold the results of tools
            self._connection = _connect(self._path, BUSY_SECONDS)
            try:
                self._prepare(create)
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self, create: bool) -> None:
        if not self._tables() and create:
            self._use_write_ahead_log()
            with self.transaction(durable=False):
                for statement in () if self._tables() else SCHEMA:
                    self.execute(statement)
        if "planstream_format" not in self._tables():
            raise JournalError(f"{self.name} is not a store of planstream's. Name a file of its own.")
        self.check_version()

    def _use_write_ahead_log(self) -> None:
        """SQLite does not wait for the lock that this needs, and several may be making the file at once."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _kind(error) != "BUSY" or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _tables(self) -> list[str]:
        return [name for (name,) in self.execute("SELECT name FROM sqlite_master")]

    def execute(self, statement: str, *values: object) -> Any:
        return self._connection.execute(statement, values)

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        if durable is not self._durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def hold(self, run_id: str, seconds: float) -> bool:
        path = Path(f"{self._path}-{hashlib.sha256(run_id.encode()).hexdigest()[:24]}.hold")
        lock = _connect(path, seconds)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            lock.close()
            if _kind(error) != "BUSY":
                raise
            return False
        self._held = lock, path
        return True

    def release(self) -> None:
        if self._held:
            (lock, path), self._held = self._held, None
            lock.close()
            with contextlib.suppress(OSError):
                path.unlink()

    def close(self) -> None:
        self.release()
        self._connection.close()

    def explain(self, error: Exception) -> str | None:
        if isinstance(error, OSError):
            return f"{error.strerror}. See that its folder exists, has room, and that you may write there."
        if isinstance(error, sqlite3.Error):
            return _FIXES.get(_kind(error), f"{error}. If it is damaged, restore it from a backup.")
        return None


def _connect(path: Path, seconds: float) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=seconds, isolation_level=None, check_same_thread=False)


def _kind(error: sqlite3.Error) -> str:
    return str(getattr(error, "sqlite_errorname", "_")).split("_")[1]
