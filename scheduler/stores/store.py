"""A store, by its address, and what a process shares among all who use that address.

Any number of `Store` objects may name one database. They have one writer and a few connections for reading
between them, so that a service can make a `Store` or an `Agent` for each request.
"""

import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from planstream.scheduler.errors import JournalError, NotStored
from planstream.scheduler.stores import forks
from planstream.scheduler.stores.chats import delete_chat, waiting_chat
from planstream.scheduler.stores.database import Database
from planstream.scheduler.stores.schema import bring_up_to_date, version_of
from planstream.scheduler.stores.tables import CHAT_PREFIX, Entry, StoredRun, Tables
from planstream.scheduler.stores.writer import Writer

T = TypeVar("T")

READERS = 2  # connections that may list, read or delete at once, beside the writer's

_POSTGRES = ("postgresql://", "postgres://")


class Store:
    """Lists and deletes the runs and the chats of a store. Its methods block.

    Args:
        address: The path of a SQLite file, or a "postgresql://" URL.
    """

    def __init__(self, address: "str | os.PathLike[str] | Store") -> None:
        self._address: str = address._address if isinstance(address, Store) else os.fspath(address)
        is_url = re.match(r"[\w+]{2,}://", self._address)
        if self._address in ("", ":memory:") or (is_url and not self._address.startswith(_POSTGRES)):
            given = is_url[0] if is_url else self._address
            raise ValueError(f'a store is the path of a file or a "postgresql://" URL, and not {given!r}')

    def runs(self) -> list[StoredRun]:
        """Oldest first."""
        with self._tables() as tables:
            return tables.runs()

    def chats(self, prefix: str = "") -> list[str]:
        """The names of the chats that begin with `prefix`, the one that has been quiet for longest first."""
        with self._tables() as tables:
            return [chat.run_id.removeprefix(CHAT_PREFIX) for chat in tables.runs(CHAT_PREFIX + prefix)]

    def delete(self, run_id: str) -> None:
        """Delete a run or, given "chat:NAME", a chat with all its runs.

        Its id could then be used again, and that would make its writes again.
        """
        with self._tables() as tables:
            if not tables.has(run_id):
                raise _no_run(tables, run_id)
            bring_up_to_date(tables.database)
            _delete(tables, run_id)

    def forget(self, prefix: str) -> list[str]:
        """Delete each chat and each run whose name begins with `prefix`. Returns their ids.

        End the prefix with your separator: "user-7" would also match "user-70".

        Raises:
            JournalError: Some are going on. All the others have been deleted.
        """
        if not (isinstance(prefix, str) and prefix):
            raise ValueError(
                f'forget() takes the start of the names to erase, such as "user-7/", not {prefix!r}'
            )
        deleted, problems = list[str](), list[str]()
        with self._tables() as tables:
            bring_up_to_date(tables.database)
            for start in (CHAT_PREFIX + prefix, prefix):
                for run in tables.runs(start):
                    try:
                        deleted += _delete(tables, run.run_id)
                    except JournalError as error:
                        problems.append(str(error))
        if problems:
            raise JournalError(
                f"not all of {prefix!r} was forgotten, since {problems[0]} Then forget it again."
            )
        return deleted

    def prune(self, days: float) -> list[str]:
        """Delete the runs that were done, or failed, more than so many days ago. Returns their ids.

        A chat's unfinished message is kept, since only its run knows which writes it started.
        """
        if not days >= 0:
            raise ValueError(f"days must be 0 or more, not {days!r}")
        with self._tables() as tables:
            before = time.time() - days * 86_400
            old = [run for run in tables.runs() if run.state in ("done", "failed") and run.updated < before]
            old = [run for run in old if not waiting_chat(tables, run.run_id)]
            if old:
                bring_up_to_date(tables.database)
            return [run.run_id for run in old if tables.delete(run.run_id, updated=run.updated)]

    # What follows is for planstream's own use.

    def entries(self, run_id: str, *, whole: bool = True) -> list[Entry]:
        with self._tables() as tables:
            if not (entries := tables.entries(run_id, whole=whole)):
                raise _no_run(tables, run_id)
            return entries

    def writer(self) -> Writer:
        """Return this process's writer for the store. Nothing is opened until it gets a request."""
        key, new_database = self._locate()
        return _shared.get(_shared.writers, key, lambda: Writer(new_database()))

    @contextmanager
    def _tables(self) -> Iterator[Tables]:
        key, new_database = self._locate()
        database = new_database()
        turn = _shared.get(_shared.turns, key, lambda: threading.Semaphore(READERS))
        with turn, forks.using(database), database.plain_errors():
            try:
                database.connect(create=False)
                version_of(database)
                yield Tables(database)
            finally:
                database.disconnect()

    def _locate(self) -> tuple[str, Callable[[], Database]]:
        """Return what identifies the database in this process, and a function that makes a `Database`."""
        if self._address.startswith(_POSTGRES):
            from planstream.scheduler.stores.postgres import Postgres

            return self._address, partial(Postgres, self._address)
        from planstream.scheduler.stores.sqlite import SQLite

        path = Path(self._address).expanduser().resolve()
        return str(path), partial(SQLite, path, self._address)


Address = str | os.PathLike[str] | Store


class _Shared:
    """Each store's writer, and the turns of its readers, for as long as anyone uses them."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self.writers: weakref.WeakValueDictionary[str, Writer] = weakref.WeakValueDictionary()
        self.turns: weakref.WeakValueDictionary[str, threading.Semaphore] = weakref.WeakValueDictionary()

    def get(self, known: weakref.WeakValueDictionary[str, T], key: str, make: Callable[[], T]) -> T:
        with self._lock:
            if (found := known.get(key)) is None:
                found = known[key] = make()
            return found


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.forget)  # a child has none of its parent's threads


def _no_run(tables: Tables, run_id: str) -> JournalError:
    name = tables.database.name
    return NotStored(f"the store {name} has no run {run_id!r}. `planstream runs` lists them.")


def _delete(tables: Tables, run_id: str) -> list[str]:
    if run_id.startswith(CHAT_PREFIX):
        return delete_chat(tables, run_id.removeprefix(CHAT_PREFIX))
    if chat := waiting_chat(tables, run_id):
        raise JournalError(
            f"run {run_id!r} is the unfinished message of chat {chat!r}, which needs its record of writes. "
            f'Send that chat a message with if_busy="replace", or delete {CHAT_PREFIX + chat!r}.'
        )
    if not tables.delete(run_id):
        raise JournalError(f"run {run_id!r} is going on. Stop it first.")
    return [run_id]
