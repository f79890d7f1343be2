"""The store's format: its tables, its version, and the steps from each version to the next.

A new store is made by taking every step, so it cannot differ from one that was migrated. Reading takes no
step. The first write does, because older code must not go on to misread what newer code has written.
"""

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.database import Database

VERSION = 3

_STEPS = {
    1: (
        "CREATE TABLE planstream_format (version INTEGER NOT NULL)",
        "INSERT INTO planstream_format VALUES (1)",
        """CREATE TABLE planstream_runs (
        run_id TEXT PRIMARY KEY, state TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL, holder TEXT NOT NULL,
        last_group INTEGER NOT NULL, title TEXT NOT NULL)""",
        """CREATE TABLE planstream_entries (
        run_id TEXT NOT NULL, number INTEGER NOT NULL, checksum BIGINT NOT NULL, entries TEXT NOT NULL,
        PRIMARY KEY (run_id, number))""",
    ),
    2: ("ALTER TABLE planstream_runs ADD COLUMN process TEXT NOT NULL DEFAULT ''",),
    3: (
        """CREATE TABLE planstream_signals (
        run_id TEXT NOT NULL, holder TEXT NOT NULL, sender TEXT NOT NULL, entry TEXT NOT NULL,
        PRIMARY KEY (sender, holder))""",
    ),
}


def version_of(database: Database) -> int:
    """Return the store's version, and refuse one that is newer than this code."""
    versions = database.execute("SELECT version FROM planstream_format").fetchall()
    if len(versions) != 1 or not isinstance(version := versions[0][0], int) or version < 1:
        raise database.damaged("its format has no version")
    if version > VERSION:
        raise JournalError(
            f"the store {database.name} has format {version}, and this planstream reads up to {VERSION}. "
            "Upgrade planstream."
        )
    return version


def bring_up_to_date(database: Database) -> None:
    """Make or migrate the tables, in one transaction. Several processes may try at once."""
    if database.has_tables() and version_of(database) == VERSION:
        return
    with database.transaction(durable=False):
        database.lock_schema()
        found = version_of(database) if database.has_tables() else 0
        for version in range(found + 1, VERSION + 1):
            for statement in _STEPS[version]:
                database.execute(statement)
            database.execute("UPDATE planstream_format SET version = ?", version)
