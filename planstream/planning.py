"""Feeds a planner's reply, text and native calls alike, to a plan."""

import json
import uuid
from dataclasses import dataclass, field
from typing import Any

from planstream.compiler.catalog import wire_name
from planstream.compiler.plan import Plan
from planstream.models.protocol import BrokenStream, Finish, ToolUse
from planstream.scheduler.errors import PlanError
from planstream.scheduler.node import Call

# After a plan's last step, reading on gets us the usage. Reading a paragraph would delay the answer.
TRAILING_CHARACTERS = 40


@dataclass(slots=True)
class Step:
    """A native call, and the node that it became or the reason why it did not."""

    use: ToolUse
    outcome: Call | PlanError


@dataclass(slots=True)
class Written:
    """What a planner has written so far. If `native`, its text is no plan but only words."""

    plan: Plan
    native: bool = False
    steps: list[Step] = field(default_factory=list)
    finish: Finish = field(default_factory=Finish)
    error: PlanError | BrokenStream | None = None
    ids: set[str] = field(default_factory=set)  # of the conversation's calls
    _waiting: list[ToolUse] = field(default_factory=list)
    _pieces: list[str] = field(default_factory=list)
    _trailing: int = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def take(self, chunk: str | ToolUse) -> bool:
        """True once there is no need to read on."""
        if isinstance(chunk, ToolUse):
            self._waiting.append(chunk)
            self._add_in_order()
            return False
        self._pieces.append(chunk)
        if not self.native:
            self._trailing += len(chunk) if self.plan.complete else 0
            self.plan.feed(chunk)
        return self._trailing > TRAILING_CHARACTERS

    def end(self, finish: Finish) -> None:
        self.finish = finish
        if finish.cut_off and not self.plan.complete:
            line = self.text.count("\n") + 1
            raise PlanError(f"plan line {line}: the reply hit its length limit here. Write less.", line)
        self._add_in_order(all_came=True)
        self.plan.close()
        for step in self.steps if not self.native else ():
            if isinstance(step.outcome, PlanError):
                raise step.outcome

    def _add_in_order(self, *, all_came: bool = False) -> None:
        """A call may overtake one that is still incomplete, unless either is a write."""
        added = {step.use for step in self.steps}
        for use in sorted(self._waiting, key=lambda use: len(use.earlier)):
            overtaken = [other for other in use.earlier if other not in added]
            if all_came or not (overtaken and any(self.plan.is_write(u.name) for u in (use, *overtaken))):
                self._waiting.remove(use)
                self.steps.append(Step(use, self._add(use)))
                added.add(use)

    def _add(self, use: ToolUse) -> Call | PlanError:
        if not use.id or use.id in self.ids:
            use.id = f"call_{uuid.uuid4().hex[:24]}"
        self.ids.add(use.id)
        try:
            arguments: Any = json.loads(use.arguments)
        except (ValueError, RecursionError):
            arguments = use.arguments
        if not isinstance(arguments, dict):
            use.arguments = "{}"  # no provider accepts a history with anything else
        try:
            return self.plan.add_native(use.name, arguments, len(self.steps) + 1)
        except PlanError as error:
            use.name = wire_name(use.name)
            return error
