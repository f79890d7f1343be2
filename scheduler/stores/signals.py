"""Signals: what a process that wants a chat has to say to whichever process holds it.

The sender's writer leaves a row for as long as its hold waits. Each writer that holds a chat reads the table
a few times a second, with one statement for all its chats. A row names the hold that it is for, so one that a
dead sender left behind reaches no later holder.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence

from planstream.scheduler.stores.database import Database
from planstream.scheduler.stores.tables import Entry, Hold

LISTEN_SECONDS = 0.1


class Signals:
    """The signals that one writer sends and hears."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._sent: dict[Hold, float] = {}  # when each last looked for a new holder
        self.next_look = 0.0

    def send(self, waiting: Sequence[Hold]) -> None:
        """Address the signal of each to its chat's present holder, and take back those of all others."""
        execute, now = self._database.execute, time.monotonic()
        for hold in self._sent.keys() - set(waiting):
            execute("DELETE FROM planstream_signals WHERE sender = ?", hold.holder)
            del self._sent[hold]
        for hold in waiting:
            if now >= self._sent.get(hold, 0) + LISTEN_SECONDS:
                self._sent[hold] = now
                execute(
                    "INSERT INTO planstream_signals SELECT run_id, holder, ?, ? FROM planstream_runs "
                    "WHERE run_id = ? ON CONFLICT DO NOTHING",
                    *(hold.holder, json.dumps(hold.signal), hold.run_id),
                )

    @property
    def are_out(self) -> bool:
        return bool(self._sent)

    def hear(self, holds: Mapping[str, Hold]) -> Iterator[tuple[Hold, Entry]]:
        """Each signal that has come for one of these, oldest first. Reading one removes nothing."""
        self.next_look = time.monotonic() + LISTEN_SECONDS
        query = (
            "SELECT s.run_id, s.holder, s.sender, s.entry FROM planstream_signals s "
            "JOIN planstream_runs r ON r.run_id = s.run_id AND r.holder = s.holder"
        )
        rows = [(*row[:3], json.loads(row[3])) for row in self._database.execute(query).fetchall()]
        for run_id, holder, sender, entry in sorted(rows, key=lambda row: row[3]["sent"]):
            if (hold := holds.get(run_id)) and hold.holder == holder and sender not in hold.heard:
                hold.heard.add(sender)
                yield hold, entry
