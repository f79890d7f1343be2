"""What a store needs from a database: statements, transactions, and a way to tell who is alive.

A run is held by the process that its row names, for as long as that process is present. A process is present
while it keeps one lock that the system takes away when it dies. So any number of holds cost a single lock,
and the runs of a killed process are free at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from planstream.scheduler.errors import JournalError


class Database(ABC):
    """One connection to a store, and this process's presence in it. One thread uses it at a time.

    Attributes:
        name: What messages call the store. It holds no password.
    """

    name: str

    @property
    @abstractmethod
    def connected(self) -> bool:
        """Whether there is a connection, and it is not known to be broken."""

    @abstractmethod
    def connect(self, *, create: bool) -> None:
        """Open a connection. Unless `create` is set, the store's tables must exist."""

    @abstractmethod
    def disconnect(self) -> None:
        """Close the connection, if there is one. The process stays present."""

    @abstractmethod
    def execute(self, statement: str, *values: object) -> Any:
        """Run a statement whose values are marked by "?", and return its cursor."""

    @abstractmethod
    def transaction(self, *, durable: bool) -> AbstractContextManager[None]:
        """If it is not `durable`, the commit outlives this process, but perhaps not a power cut."""

    @abstractmethod
    def has_tables(self) -> bool:
        """Whether the store's tables have been made."""

    @abstractmethod
    def lock_schema(self) -> None:
        """Keep others from making or migrating the tables until this transaction ends."""

    @abstractmethod
    def announce(self, process: str) -> None:
        """Make this process present under the name, or make sure that it still is."""

    @abstractmethod
    def withdraw(self) -> None:
        """End this process's presence, which frees every run that it holds."""

    @abstractmethod
    def disown(self) -> None:
        """In the child of a fork, drop the copy of the parent's presence and leave the original alone."""

    @abstractmethod
    def present(self, processes: Set[str]) -> set[str]:
        """Return those of these processes that are present."""

    @abstractmethod
    def explain(self, error: Exception) -> str | None:
        """Return the cause and the fix, if this is the database's error."""

    @abstractmethod
    def stops_every_run(self, error: Exception) -> bool:
        """Whether the error comes from the state of the store, rather than from one run's data."""

    def plain(self, error: Exception) -> JournalError:
        if isinstance(error, JournalError):
            return error
        problem = self.explain(error) or f"{type(error).__name__}: {error}"
        return JournalError(f"cannot use the store {self.name}: {problem}")

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.explain(error) is None:
                raise
            raise self.plain(error) from None

    def damaged(self, problem: str) -> JournalError:
        return JournalError(f"the store {self.name} is damaged: {problem}. Restore it from a backup.")
