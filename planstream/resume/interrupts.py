"""Resumes a stored run that LangGraph's `interrupt` had ended.

LangGraph runs its node again, and hands out the answers by position: the first `interrupt` gets the first.
But a call that has finished is replayed and asks nothing, so a later call would get its answer. The journal
therefore lists who asked. On a resume, the answers of the others are used up, and the call that asked last
goes on alone until it has had its own.
"""

import importlib
import itertools
from contextlib import suppress

from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.resume.past import Past
from planstream.runs.host import ScopeHost
from planstream.scheduler.node import Node
from planstream.scheduler.stores.tables import Entry
from planstream.workers.frameworks.signals import Interrupted


def interrupt_entry(host: ScopeHost, past: Past, error: Interrupted) -> Entry:
    node, digest = past.key_of(host.driver.find(error.node))
    return {"type": "interrupt", "node": node, "digest": digest, "asker": error.asker}


class Interrupts(Stage[ToolCall]):
    """The stage that holds every other call while the one that was interrupted is made again."""

    rank = Rank.INTERRUPTS

    def __init__(self, host: ScopeHost, past: Past, entries: list[Entry]) -> None:
        self._driver = host.driver
        self._past = past
        self._asked = [entry for entry in entries if entry["type"] == "interrupt"]
        self._is_waiting = bool(self._asked)
        self._answered = Node()
        if self._asked:
            host.workspace.add_stage(self)

    def enter(self, call: ToolCall) -> Node | None:
        last = self._asked[-1]
        if call.name != last["node"]:
            encloses_it = last["node"].startswith((f"{call.name}/", f"{call.name}#"))
            return None if encloses_it or self._answered.settled else self._answered
        if self._is_waiting:
            self._driver.complete(self._answered, lambda: self._driver.wait(call))
            is_same = self._past.key_of(call)[1] == last["digest"]
            own = itertools.takewhile(lambda entry: is_same and entry == last, reversed(self._asked))
            self._use_up_answers(but=len(list(own)))
        return None

    def give_up(self) -> bool:
        """Nothing else can go on, so that call will not be made. False if nothing waits for it."""
        if not self._is_waiting:
            return False
        self._use_up_answers(but=0)
        self._driver.unit.finish(self._answered)
        return True

    def _use_up_answers(self, *, but: int) -> None:
        self._is_waiting = False
        for _ in range(len(self._asked) - but):
            with suppress(Exception):  # LangGraph has fewer, if this run is resumed from another node
                importlib.import_module("langgraph.types").interrupt(None)
