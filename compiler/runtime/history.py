"""The calls of earlier plans, indexed so that a later plan's calls can find their twins."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from planstream.compiler.runtime.tool_call import ToolCall
from planstream.scheduler.node import DONE, call_names

if TYPE_CHECKING:
    from planstream.compiler.runtime.workspace import Workspace


@dataclass(slots=True)
class Joined:
    """The writes that a model had been shown at its last join. This lasts through the repairs that follow.

    Attributes:
        refused: Those that a plan has since asked for without `again`.
    """

    writes: set[ToolCall] = field(default_factory=set)
    by_telling: dict[str, ToolCall] = field(default_factory=dict)
    refused: set[ToolCall] = field(default_factory=set)

    @classmethod
    def after(cls, own: Sequence[ToolCall], nested: Sequence[ToolCall]) -> Joined:
        made = [w for w in own if not w.callee.repeatable and (w.state == DONE or is_in_doubt(w))]
        made.sort(key=is_in_doubt)  # of several with one telling, one in doubt matters most
        return cls(
            {*own, *(call for call in nested if call.callee.effect == "write")},
            {write.telling: write for write in made},
        )


class History:
    """The calls that one plan may be repeating.

    Args:
        log: The calls, in the order in which they were made.
        reuses: Whether an equal write takes its twin's result. If not, it is refused.
        retold: The calls that the plan has claimed. Its own history and that of its nested calls share it.
    """

    def __init__(
        self,
        log: Sequence[ToolCall],
        joined: Joined | None = None,
        *,
        reuses: bool = True,
        retold: set[ToolCall] | None = None,
    ) -> None:
        self._joined = joined or Joined()
        self._reuses = reuses
        self._retold = set() if retold is None else retold
        self._effects: defaultdict[Hashable, deque[ToolCall]] = defaultdict(deque)  # all but reads
        self._tellings: defaultdict[str, deque[ToolCall]] = defaultdict(deque)
        self._tried: set[Hashable] = set()  # writes that came to nothing
        self._fresh: dict[Hashable, ToolCall] = {}
        self._overtaken: defaultdict[Hashable, list[ToolCall]] = defaultdict(list)  # reads, by a write
        self._sites: defaultdict[Hashable, deque[tuple[int, ToolCall, ToolCall | None]]] = defaultdict(deque)
        self._writes: defaultdict[tuple[str, bool], deque[tuple[int, ToolCall]]] = defaultdict(deque)
        # Backwards, so that each read knows the next write that conflicts with it.
        next_write: dict[object, tuple[int, ToolCall]] = {}
        for index, call in reversed(list(enumerate(log))):
            effect = call.callee.effect
            if not self._counts(call):
                self._tried.update(keys_of(call) if effect == "write" else ())
            elif effect == "read":
                conflicts = (...,) if call.resource is None else (None, call.resource)
                later = [next_write[resource] for resource in conflicts if resource in next_write]
                self._add_read(index, call, min(later, key=lambda entry: entry[0])[1] if later else None)
            else:
                for key in keys_of(call):
                    self._effects[key].appendleft(call)
                if effect == "write":
                    next_write[...] = next_write[call.resource] = index, call
                    self._writes[call.tool, call.again].appendleft((index, call))
                if effect == "write" and not call.corrected:  # or else its text is not what was made
                    self._tellings[call.telling].appendleft(call)

    def _add_read(self, index: int, read: ToolCall, next_write: ToolCall | None) -> None:
        for key in keys_of(read):
            self._sites[key, _site(read)].appendleft((index, read, next_write))
            if next_write:
                self._overtaken[key].append(read)
            else:
                self._fresh.setdefault(key, read)

    def _counts(self, call: ToolCall) -> bool:
        if call.superseded:
            return False
        if call.state == DONE:
            return not (call.callee.repeatable and call in self._joined.writes)
        may_be_tried_again = call.callee.idempotent and call.started is not None
        return call.callee.effect == "write" and (may_be_tried_again or is_in_doubt(call))

    def claim_earlier_call(self, call: ToolCall, callers: Sequence[ToolCall] = ()) -> ToolCall | None:
        """The earlier call that this one stands for: the second equal one for the second, and so on.

        Args:
            callers: The nested calls that it is inside, if this history is from outside them.
        """
        for key in keys_of(call):
            if twin := self._first_open(self._effects.get(key), call, callers):
                if twin.state == DONE and not self._reuses and not _goes_on_from(twin, callers):
                    self._joined.refused.add(twin)
                if not self.refuses(twin):
                    self._retold.add(twin)
                return twin
        return None

    def told_alike(self, call: ToolCall, callers: Sequence[ToolCall] = ()) -> ToolCall | None:
        """An earlier write with the same text and other values, which no call of this plan stands for."""
        if not call.telling or not self._tried.isdisjoint(keys_of(call)):
            return None
        return self._first_open(self._tellings.get(call.telling), call, callers)

    def _first_open(
        self, twins: deque[ToolCall] | None, call: ToolCall, callers: Sequence[ToolCall]
    ) -> ToolCall | None:
        """Under `again`, its own or a caller's, a call stands only for another such call since the join."""
        again = any(each.again for each in (call, *callers))
        afresh = again or any(caller.callee.repeatable for caller in callers)
        while twins and twins[0] in self._retold and not is_in_doubt(twins[0]):
            twins.popleft()
        for twin in (twin for twin in twins or () if _same_tool(twin, call)):
            if is_in_doubt(twin):
                return twin  # however often it is asked for
            if twin in self._retold:
                continue
            if twin.state == DONE and (call.again or not _goes_on_from(twin, callers)):
                was_again = any(each.again for each in (twin, *callers_of(twin)))
                if (afresh and twin in self._joined.writes) or (again and not was_again):
                    continue
            return twin
        return None

    def claim_inner_writes(self, nested: ToolCall) -> bool:
        """Claim all that a nested call wrote, as it is retold whole. False if another call has some of it."""
        writes = [call for call in calls_within(nested.inner) if call.callee.effect == "write"]
        if not self._retold.isdisjoint(writes):
            return False
        self._retold.update(writes)
        return True

    def release(self, write: ToolCall) -> None:
        """Undo a claim whose call was refused, so that another try of that call is refused too."""
        self._retold.discard(write)

    def is_claimed(self, write: ToolCall) -> bool:
        return write in self._retold

    def refuses(self, twin: ToolCall) -> bool:
        return twin in self._joined.refused

    def fresh_read(self, call: ToolCall) -> ToolCall | None:
        """An equal read that no write has followed."""
        return next((self._fresh[key] for key in keys_of(call) if key in self._fresh), None)

    def is_overtaken(self, call: ToolCall) -> bool:
        """Whether a write has followed an equal read."""
        return any(key in self._overtaken for key in keys_of(call))

    def read_feeding(self, call: ToolCall, comes_next: Callable[[ToolCall], bool]) -> ToolCall | None:
        """An equal read whose result went into a write that the plan is about to retell."""
        for key in keys_of(call):
            reads = self._overtaken.get(key) or []
            while reads and not self.open_writes_fed_by(reads[-1]):
                reads.pop()
            for twin in reversed(reads):
                if _same_tool(twin, call) and any(map(comes_next, self.open_writes_fed_by(twin))):
                    return twin
        return None

    def open_writes_fed_by(self, read: ToolCall) -> list[ToolCall]:
        return [write for write in self._fed.get(read.name, ()) if write not in self._retold]

    @functools.cached_property
    def _fed(self) -> dict[str, list[ToolCall]]:
        """By the name of a call, the writes since the last join that were made from its result."""
        fed = defaultdict(list)
        for _, write in itertools.chain(*self._writes.values()):
            for name in call_names([write.parents]) if write not in self._joined.writes else ():
                if not name.startswith((f"{write.name}/", f"{write.name}#")):  # or it is only a part of it
                    fed[name].append(write)
        return fed

    def read_before_writes(self, call: ToolCall) -> tuple[ToolCall | None, list[tuple[str, bool]]]:
        """An equal read of the same name, and the tools of the writes after it not yet retold."""
        for key in keys_of(call):
            twins = self._sites.get((key, _site(call)))
            while twins and len(twins) > 1 and twins[0][2] in self._retold:
                twins.popleft()
            if twins and twins[0][2] is not None:
                index, twin, next_write = twins[0]
                alike = (read for _, read, write in twins if write is next_write)
                twin = next(filter(self.open_writes_fed_by, alike), twin)
                ahead = [tool for tool in self._writes if self._last_untold(tool) > index]
                return (twin if ahead else None), ahead
        return None, []

    def has_telling(self, telling: str) -> bool:
        return telling in self._tellings

    def _last_untold(self, tool: tuple[str, bool]) -> int:
        writes = self._writes[tool]
        while writes and writes[-1][1] in self._retold:
            writes.pop()
        return writes[-1][0] if writes else -1


def is_in_doubt(write: ToolCall) -> bool:
    """Whether it may have taken effect without finishing, and would do harm if it did so twice."""
    is_safe = write.callee.idempotent or write.callee.repeatable or write.changed_nothing
    is_safe = is_safe or write.stopped_short  # each write inside it is then judged by itself
    return write.started is not None and write.state != DONE and not is_safe


def callers_of(call: ToolCall) -> list[ToolCall]:
    """The nested agents and recipes that it is inside, as their calls."""
    callers = []
    workspace: Workspace | None = call.workspace
    while workspace:
        callers += [workspace.caller] if workspace.caller else []
        workspace = workspace.outer
    return callers


def calls_within(outermost: Iterable[Workspace]) -> list[ToolCall]:
    """The writes that these workspaces and all below them made or reused, with the reads that fed them."""
    calls: list[ToolCall] = []
    for dedupe in (workspace.dedupe for each in outermost for workspace in each.family()):
        calls += dedupe.borrowed
        calls += (
            [call for call in dedupe.log if call.callee.effect and not call.twin] if dedupe.writes else []
        )
    return list(dict.fromkeys(calls))


def _goes_on_from(twin: ToolCall, callers: Sequence[ToolCall]) -> bool:
    """Whether the write is part of an unfinished nested call, which one of the `callers` is making anew."""
    unfinished = [earlier for earlier in callers_of(twin) if earlier.state != DONE] if callers else []
    return any(is_same_call(earlier, caller) for earlier in unfinished for caller in callers)


def identity_of(call: ToolCall) -> Hashable:
    """A key that two calls share only if their tool could not tell them apart."""
    if call.identity is None:
        checked = call.checked_arguments() if call.checked is None else call.checked
        identities = call.workspace.arguments.identities
        call.identity = call.tool, identities.of_call(call.callee.contract, checked, "exact")
    return call.identity


def keys_of(call: ToolCall) -> tuple[Hashable, Hashable]:
    """Equal calls share one of these. The second is as the plan gave it, since a default may be random."""
    if call.as_given is None:
        identities = call.workspace.arguments.identities
        call.as_given = (
            call.tool,
            identities.of_call(call.callee.contract, call.as_written, "equal"),
            "as given",
        )
    return identity_of(call), call.as_given


def is_same_call(first: ToolCall, second: ToolCall) -> bool:
    return not set(keys_of(first)).isdisjoint(keys_of(second))


def _same_tool(first: ToolCall, second: ToolCall) -> bool:
    """Two agents may each have a tool of the same name."""
    return first.callee.policy is second.callee.policy or first.callee.function == second.callee.function


def _site(call: ToolCall) -> str:
    return re.sub(r"#\d+", "", call.name)
