"""Ways to look into a store, and to disturb it, from outside planstream."""

import contextlib
import sqlite3
import subprocess
import sys
import threading

import psycopg
import pytest

from planstream.scheduler.stores.tables import Tables

every_store = pytest.mark.parametrize("store", ["sqlite", "postgres", "pooler"], indirect=True)
on_postgres = pytest.mark.parametrize("store", ["postgres", "pooler"], indirect=True)


def is_postgres(store):
    return store.startswith("postgresql://")


def connect(store):
    if is_postgres(store):
        return psycopg.connect(store, autocommit=True, prepare_threshold=None)
    return sqlite3.connect(store, isolation_level=None)


def sql(store, statement):
    with contextlib.closing(connect(store)) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextlib.contextmanager
def another_process(program, *arguments):
    """Runs a program that talks in lines, and kills it at the end."""
    command = [sys.executable, "-u", "-c", program, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


class Commits:
    """Counts the runs in each of the writer's commits, and can stop it just before one of them."""

    def __init__(self, monkeypatch, stop_before=None):
        self.sizes, self.stopped, self.go_on = [], threading.Event(), threading.Event()
        append = Tables.append

        def watched(tables, groups, ended):
            if len(self.sizes) == stop_before:
                self.stopped.set()
                self.go_on.wait()
            self.sizes.append(len(groups))
            append(tables, groups, ended)

        monkeypatch.setattr(Tables, "append", watched)
