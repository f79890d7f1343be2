"""A store in one SQLite file, for the processes of one machine.

A process is present while it locks an empty file of its own beside the store. No other process ever locks
that name, so removing the file cannot take a hold from anyone. SQLite does the locking, on every system.
"""

import contextlib
import glob
import os
import sqlite3
import time
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

from planstream.scheduler.errors import JournalError, NotStored
from planstream.scheduler.stores.database import Database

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


class SQLite(Database):
    """A connection to the file at `path`, which the user knows as `name`."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._durable: bool | None = None
        self._presence: tuple[sqlite3.Connection, Path] | None = None

    @property
    def connected(self) -> bool:
        # SQLite would go on writing to a file that has been deleted, where nobody could read it.
        return self._connection is not None and _identity(self._path) == self._file

    def connect(self, *, create: bool) -> None:
        if not create and not self._path.is_file():
            raise NotStored(f"there is no store {self.name}. Give the one that the run was started with.")
        with contextlib.suppress(FileExistsError):
            if not self._path.exists():
                self._path.touch(0o600, exist_ok=False)  # it will hold the results of tools
        self._connection, self._durable = _connect(self._path, BUSY_SECONDS), None
        self._file = _identity(self._path)
        # On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore this.
        self.execute("PRAGMA fullfsync = ON")
        tables = self._tables()
        if create and not tables:
            self._use_write_ahead_log()
        elif not tables:  # another may be making it just now
            raise NotStored(f"the store {self.name} holds nothing yet.")
        elif "planstream_format" not in tables:
            raise JournalError(f"{self.name} is not a store of planstream's. Name a file of its own.")

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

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
        return [name for (name,) in self.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]

    def has_tables(self) -> bool:
        return "planstream_format" in self._tables()

    def lock_schema(self) -> None:
        """Every transaction has the whole file to itself already."""

    def execute(self, statement: str, *values: object) -> Any:
        assert self._connection
        return self._connection.execute(statement, values)

    @contextlib.contextmanager
    def transaction(self, *, durable: bool) -> Iterator[None]:
        assert self._connection
        if durable is not self._durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def announce(self, process: str) -> None:
        if self._presence and self._presence[1].exists():
            return
        self.withdraw()
        # Within a transaction, so that nobody sweeps a file away between its making and its locking.
        with self.transaction(durable=False):
            self._sweep()
            path = self._file_of(process)
            lock = _connect(path, BUSY_SECONDS)
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
            except BaseException:
                lock.close()
                raise
            self._presence = lock, path

    def _sweep(self) -> None:
        """Remove the files that killed processes have left."""
        for path in self._path.parent.glob(f"{glob.escape(self._path.name)}-{'[0-9a-f]' * 32}.alive"):
            with contextlib.suppress(OSError, sqlite3.Error):
                if not _is_locked(path):
                    path.unlink()

    def withdraw(self) -> None:
        if presence := self._presence:
            self.disown()
            with contextlib.suppress(OSError):
                presence[1].unlink()

    def disown(self) -> None:
        presence, self._presence = self._presence, None
        if presence:
            presence[0].close()  # a lock on a file is not inherited, so a child cannot end its parent's

    def present(self, processes: Set[str]) -> set[str]:
        return {process for process in processes if _is_locked(self._file_of(process))}

    def _file_of(self, process: str) -> Path:
        return Path(f"{self._path}-{process}.alive")

    def explain(self, error: Exception) -> str | None:
        if isinstance(error, OSError):
            return f"{error.strerror}. See that its folder exists, has room, and that you may write there."
        if isinstance(error, sqlite3.Error):
            return _FIXES.get(_kind(error), f"{error}. If it is damaged, restore it from a backup.")
        return None

    def stops_every_run(self, error: Exception) -> bool:
        return isinstance(error, OSError | sqlite3.OperationalError)


def _connect(path: Path, seconds: float) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=seconds, isolation_level=None, check_same_thread=False)


def _is_locked(path: Path) -> bool:
    """It only reads, so that two who ask at once do not take each other for the owner."""
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=0, uri=True)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        if _kind(error) == "BUSY":
            return True
        if path.exists():
            raise
    return False


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _kind(error: sqlite3.Error) -> str:
    return str(getattr(error, "sqlite_errorname", "_")).split("_")[1]
