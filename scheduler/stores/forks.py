"""Keeps the stores of a process sound when it forks.

A child gets copies of its parent's connections, but none of its threads or file locks. SQLite would then
believe that it has locks which it has not, and could damage the file. A copied socket would keep a dead
parent present in PostgreSQL. So a fork waits until no database is in use, and closes their connections, which
the parent opens again when it next needs them.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from planstream.scheduler.stores.database import Database


class _Gate:
    """Lets through either any number of threads that use databases, or one that forks."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._entrance = threading.Lock()
        self._changed = threading.Condition()
        self._users = 0
        self._databases: weakref.WeakSet[Database] = weakref.WeakSet()

    @contextmanager
    def using(self, database: Database) -> Iterator[None]:
        with self._entrance, self._changed:
            self._databases.add(database)
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def before_fork(self) -> None:
        self._entrance.acquire()
        with self._changed:
            self._changed.wait_for(lambda: not self._users)
        for database in self._databases:
            database.disconnect()

    def in_parent(self) -> None:
        self._entrance.release()

    def in_child(self) -> None:
        databases = list(self._databases)
        self._reset()
        for database in databases:
            database.disown()


_gate = _Gate()
using = _gate.using

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_gate.before_fork, after_in_parent=_gate.in_parent, after_in_child=_gate.in_child
    )
