"""A model's reply as it streams, read for steps: text and native calls alike go to a plan."""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from planstream.asking.words import words_in
from planstream.compiler.catalog import wire_name
from planstream.compiler.plan import Action, Plan
from planstream.compiler.runtime.nodes import value_of
from planstream.models.protocol import BrokenStream, Finish, ToolUse
from planstream.scheduler.errors import PlanError
from planstream.workers.contracts.contract import Schema, resolve

# After a plan's last step, reading on gets us the usage. Reading a paragraph would delay the answer.
TRAILING_CHARACTERS = 40


WANT = "want"  # the argument in which a native call names the fields that it wants back


@dataclass(slots=True)
class TurnStep:
    """A native call or a written action, and what it became or the reason why it did not."""

    use: ToolUse | None
    outcome: Action | PlanError
    text: str = ""


@dataclass(slots=True)
class PlanReply:
    """A reply that is read as a plan, whatever it holds. It has `words` only if it has ended with no step."""

    plan: Plan
    ids: set[str] = field(default_factory=set)  # of the conversation's calls
    filtered: bool = False  # native calls may have a `WANT`
    steps: list[TurnStep] = field(default_factory=list)
    finish: Finish = field(default_factory=Finish)
    error: PlanError | BrokenStream | None = None
    author: str | None = None  # the planner's node
    words: str | None = None
    _waiting: list[ToolUse] = field(default_factory=list)
    _pieces: list[str] = field(default_factory=list)
    _trailing: int = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    @property
    def is_plan_text(self) -> bool:
        """Whether listeners hear its text as `PlanText`."""
        return True

    @property
    def plan_text(self) -> str:
        return self.text

    @property
    def stands(self) -> bool:
        """Whether all that it does is known, so that a stream which breaks now takes nothing back."""
        return self.plan.complete

    def as_message(self) -> str:
        """The reply as a later request tells it, with any native calls as text."""
        calls = (f"{step.use.name}(**{step.use.arguments})" for step in self.steps if step.use)
        return "\n".join([self.text, *calls]).strip() or "(nothing)"

    @property
    def actions(self) -> list[Action]:
        return [step.outcome for step in self.steps if isinstance(step.outcome, Action)]

    @property
    def values(self) -> list[Any]:
        return [value_of(action.operand) for action in self.actions]

    def take(self, chunk: str | ToolUse) -> bool:
        """True once there is no need to read on."""
        if isinstance(chunk, ToolUse):
            self._waiting.append(chunk)
            self._add_in_order()
            return False
        self._pieces.append(chunk)
        return self.read(chunk)

    def read(self, text: str) -> bool:
        self._trailing += len(text) if self.plan.complete else 0
        self.plan.feed(text)
        return self._trailing > TRAILING_CHARACTERS

    def end(self, finish: Finish) -> None:
        self.close(finish)
        for step in self.steps:
            if isinstance(step.outcome, PlanError):
                raise step.outcome
        self.words = (
            None if self.steps or self.plan.parser.begun or self.plan.streamed else words_in(self.text)
        )

    def close(self, finish: Finish) -> None:
        self.finish = finish
        if finish.cut_off and not self.plan.complete:
            line = self.text.count("\n") + 1
            raise PlanError(f"plan line {line}: the reply hit its length limit here. Write less.", line)
        self._add_in_order(all_came=True)
        self.plan.close()

    def _add_in_order(self, *, all_came: bool = False) -> None:
        """A call may overtake one that is still incomplete, unless either is a write."""
        added = {step.use for step in self.steps}
        for use in sorted(self._waiting, key=lambda use: len(use.earlier)):
            overtaken = [other for other in use.earlier if other not in added]
            if all_came or not (overtaken and any(self.plan.is_write(u.name) for u in (use, *overtaken))):
                self._waiting.remove(use)
                self.steps.append(TurnStep(use, self._add(use)))
                added.add(use)

    def _add(self, use: ToolUse) -> Action | PlanError:
        if not use.id or use.id in self.ids:
            use.id = f"call_{uuid.uuid4().hex[:24]}"
        self.ids.add(use.id)
        try:
            arguments: Any = json.loads(use.arguments)
        except (ValueError, RecursionError):
            arguments = use.arguments
        if not isinstance(arguments, dict):
            use.arguments = "{}"  # no provider accepts a history with anything else
        arguments = {} if arguments is None else self._unquoted(use.name, arguments)
        try:
            return self.plan.add_native(use.name, arguments, self._wanted(use.name, arguments), refers=True)
        except PlanError as error:
            use.name = wire_name(use.name)
            return error

    def _unquoted(self, name: str, arguments: Any) -> Any:
        """Models often send an object or a list as a string of JSON. Where no string fits, that is parsed."""
        tool = self.plan.parser.symbols.catalog.find_native(name)
        if not (tool and isinstance(arguments, dict)):
            return arguments
        for key, value in arguments.items():
            if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
                with suppress(ValueError, RecursionError):
                    if not _takes_text(tool.parameters["properties"].get(key), tool.parameters):
                        arguments[key] = json.loads(value)
        return arguments

    def _wanted(self, name: str, arguments: Any) -> list[str]:
        tool = self.plan.parser.symbols.catalog.find_native(name)
        if (
            not (self.filtered and tool and isinstance(arguments, dict))
            or WANT in tool.parameters["properties"]
        ):
            return []
        wanted = arguments.pop(WANT, None) or []
        return [str(path) for path in (wanted if isinstance(wanted, list) else [wanted])]


def _takes_text(schema: Any, root: Schema) -> bool:
    schema = resolve(schema, root)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(_takes_text(option, root) for option in options)
    return "string" in schema.get("type", "string") and all(
        _takes_text(s, root) for s in schema.get("allOf", ())
    )
