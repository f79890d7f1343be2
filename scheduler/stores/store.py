"""A store, by its address."""

import os
import re
import time
from contextlib import closing

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import Entry, StoredRun, Tables

_POSTGRES = ("postgresql://", "postgres://")


class Store:
    """Lists and deletes the runs of a store. Its methods block.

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
        with closing(self.connect()) as tables:
            return tables.runs()

    def delete(self, run_id: str) -> None:
        """Its id could then be used again, and that would make its writes again."""
        with closing(self.connect()) as tables:
            if run_id not in [run.run_id for run in tables.runs()]:
                raise _no_run(tables, run_id)
            if not tables.delete(run_id):
                raise JournalError(f"run {run_id!r} is going on. Stop it first.")

    def prune(self, days: float) -> list[str]:
        """Delete the runs that were done, or failed, more than so many days ago. Returns their ids."""
        if not days >= 0:
            raise ValueError(f"days must be 0 or more, not {days!r}")
        with closing(self.connect()) as tables:
            before = time.time() - days * 86_400
            old = [run for run in tables.runs() if run.state in ("done", "failed") and run.updated < before]
            return [run.run_id for run in old if tables.delete(run.run_id)]

    # What follows is for planstream's own use.

    def entries(self, run_id: str) -> list[Entry]:
        with closing(self.connect()) as tables:
            if not (entries := tables.entries(run_id)):
                raise _no_run(tables, run_id)
            return entries

    def connect(self, *, create: bool = False) -> Tables:
        if self._address.startswith(_POSTGRES):
            from planstream.scheduler.stores.postgres import PostgresTables

            return PostgresTables(self._address, create=create)
        from planstream.scheduler.stores.sqlite import SQLiteTables

        return SQLiteTables(self._address, create=create)


Address = str | os.PathLike[str] | Store


def _no_run(tables: Tables, run_id: str) -> JournalError:
    return JournalError(f"the store {tables.name} has no run {run_id!r}. `planstream runs` lists them.")
