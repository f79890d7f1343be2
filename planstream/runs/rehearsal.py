"""Rehearsals, which are turns that are only tried out.

A search tries many lines of turns side by side. Each turn has a scope of its own, which begins with the
variables of the turn before it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.messages import words_of
from planstream.compiler.runtime.refusals import Refused
from planstream.compiler.runtime.rules import Ruling
from planstream.compiler.runtime.sameness import identity_of
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.runtime.writes import Writes
from planstream.compiler.text import as_json, cut
from planstream.models.protocol import Message, text_of
from planstream.runs.scope import Rule, Scope, host_of
from planstream.scheduler.errors import ContractError, ModelError, PlanError, RunFailed

PUT_OFF = "It will be made if this path is chosen. Go on as if it had succeeded."


@dataclass(frozen=True, slots=True)
class Rehearsal:
    """A line of turns that a search is trying out. Its reads run, and its writes wait until it is chosen.

    It holds the workspace of the last turn, and the calls and messages of all.
    """

    workspace: Workspace
    calls: tuple[ToolCall, ...] = ()
    messages: tuple[Message, ...] = ()

    def __str__(self) -> str:
        return "\n".join(map(text_of, words_of(self.messages)))

    @classmethod
    def begin(cls, scope: Scope) -> Rehearsal:
        return cls(host_of(scope).workspace)

    @property
    def holds_text(self) -> bool:
        return self.workspace.trust.holds_text

    @property
    def writes(self) -> list[ToolCall]:
        return [call for call in self.calls if call.advice == PUT_OFF]

    async def turn(
        self, scope: Scope, conversation: Conversation, rules: Sequence[Rule], sample: int
    ) -> tuple[Rehearsal, Turn, str]:
        """Take a turn in a fresh scope. Returns the longer line, the turn, and any rule that it broke."""
        host, start = host_of(scope), len(conversation.messages)
        conversation.messages += self.messages
        workspace, host.messages = host.workspace, conversation.messages
        workspace.continue_from(self.workspace)
        workspace.add_stage(Ruling(lambda call: self._check(call, rules)))
        turn = await scope.turn(conversation, sample=sample)
        calls = [call for call in workspace.calls if isinstance(call, ToolCall)]
        errors = [turn._malformed, *(call.error for call in calls)]
        errors += [self._repeat(call) for call in calls if call.reused]  # those reach no rule
        faults = [str(e) for e in errors if isinstance(e, PlanError | ModelError | Refused | ContractError)]
        if any(
            isinstance(c.error, ContractError | Refused) and c.name in workspace.trust.marked for c in calls
        ):
            faults = ["A call was refused, or broke its contract."]  # its own words may quote a result
        line = Rehearsal(workspace, (*self.calls, *calls), tuple(conversation.messages[start:]))
        return line, turn, faults[0] if faults else turn.reason

    def choose(self, scope: Scope, tried: Iterable[Rehearsal], *, untrusted: bool) -> None:
        """Go on from this line in `scope`. The choice rests on all that any line `tried` was shown."""
        trust = host_of(scope).workspace.trust
        for label, value in list(self.workspace.trust.withheld.items()):
            trust.withhold(label, value)
        if any(line.workspace.trust.exposed for line in tried):
            trust.see_numbers()
        if untrusted or any(write.derived for write in self.writes):
            trust.see_text()

    async def make_writes(self, scope: Scope) -> str:
        """Make those that were put off, up to the first that fails. Returns a line on each, for a model."""
        lines: list[str] = []
        for write in self.writes:
            try:
                result = await scope.call(write.tool, **write.args)
            except RunFailed as error:
                return "\n".join([*lines, f"{_heading(write)}: {error}. No later change was made."])
            made = host_of(scope).workspace.part(Writes).made[-1]
            lines.append(f"{_heading(made)} -> {as_json(result)}")
            if made.is_changed_by("person"):
                return "\n".join([*lines, "A person gave it those arguments. No later change was made."])
        return "\n".join(lines)

    def _check(self, call: ToolCall, rules: Sequence[Rule]) -> None:
        if repeat := self._repeat(call):
            raise repeat
        for rule in rules:
            if reason := rule(call.callee, call.checked or {}):
                raise Refused(f"{call.tool}() breaks a rule: {reason}")
        if call.callee.effect == "write":
            call.advice = PUT_OFF
            call.workspace.driver.unit.skip(call)

    def _repeat(self, call: ToolCall) -> Refused | None:
        earlier = (made for made in self.calls if made.started is not None or made.advice == PUT_OFF)
        if any(made.tool == call.tool and identity_of(made) == identity_of(call) for made in earlier):
            return Refused(f"{call.tool}() was called again with the same arguments.")
        return None


def _heading(write: ToolCall) -> str:
    return f"{write.tool}({cut(as_json(write.args), 300)})"
