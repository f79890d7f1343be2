"""A model's reply as it streams, read for steps: text and native calls alike go to a plan."""

import ast
import json
import re
import uuid
from dataclasses import dataclass, field
from typing import Any

from planstream.compiler.catalog import wire_name
from planstream.compiler.plan import Action, Plan
from planstream.compiler.read.dialects import Dialects
from planstream.compiler.read.reader import Reader
from planstream.compiler.read.reasoning import Reasoning
from planstream.compiler.runtime.nodes import value_of
from planstream.compiler.source import Line, Where
from planstream.models.protocol import BrokenStream, Finish, ToolUse
from planstream.scheduler.errors import PlanError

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
    """What a planner has written so far."""

    plan: Plan
    ids: set[str] = field(default_factory=set)  # of the conversation's calls
    filtered: bool = False  # native calls may have a `WANT`
    steps: list[TurnStep] = field(default_factory=list)
    finish: Finish = field(default_factory=Finish)
    error: PlanError | BrokenStream | None = None
    author: str | None = None  # the planner's node
    _waiting: list[ToolUse] = field(default_factory=list)
    _pieces: list[str] = field(default_factory=list)
    _trailing: int = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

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
        try:
            return self.plan.add_native(use.name, arguments, self._wanted(use.name, arguments), refers=True)
        except PlanError as error:
            use.name = wire_name(use.name)
            return error

    def _wanted(self, name: str, arguments: Any) -> list[str]:
        tool = self.plan.parser.symbols.catalog.find_native(name)
        if (
            not (self.filtered and tool and isinstance(arguments, dict))
            or WANT in tool.parameters["properties"]
        ):
            return []
        wanted = arguments.pop(WANT, None) or []
        return [str(path) for path in (wanted if isinstance(wanted, list) else [wanted])]


_LIKE_REACT = re.compile(
    r"\**(?:(?:Thought|Final Answer)(?: \d+)?\**:|Action(?: \d+)?\**:\** *`?[\w.-]+(?:[\[(]|\s+Action Input))"
)
_ENOUGH_TO_TELL = 100  # characters
_FINISH = re.compile(r"finish(?=\()", re.IGNORECASE)


@dataclass(slots=True)
class ActionReply(PlanReply):
    """One turn of a ReAct actor: a thought, then actions, as text or as native calls.

    Its text is read for actions always, never, or if `reads_text` is None, when it begins like ReAct's.
    """

    reads_text: bool | None = True
    thought: str = ""  # what came before the first action
    finished: bool = False  # its one action gives the answer
    _reader: Reader = field(init=False)
    _dialects: Dialects = field(init=False)
    _named: str = ""  # an action whose input is still to come

    def __post_init__(self) -> None:
        symbols = self.plan.parser.symbols
        self._reader = Reader(symbols.catalog.callables, "react", one_turn=True)
        self._dialects = Dialects(symbols.catalog, symbols.shapes)

    def read(self, text: str) -> bool:
        if self.reads_text is None:
            text = self.text
            start = Reasoning().feed(text).lstrip()
            if not _LIKE_REACT.match(start) and len(start) <= _ENOUGH_TO_TELL:
                return False
            self.reads_text = bool(_LIKE_REACT.match(start))
        if not self.reads_text:
            return False
        for line in self._reader.feed(text):
            if isinstance(line, Line):
                self._act(line)
        return self.finished or self._reader.turn_is_over

    def end(self, finish: Finish) -> None:
        if self.reads_text and not (finish.cut_off or self.finished or self._reader.turn_is_over):
            for line in self._reader.close():
                if isinstance(line, Line):
                    self._act(line)
        if self._named:
            problem = f"{self._named} has no input. Write {self._named}[...] or {self._named}(...)."
            self.steps.append(
                TurnStep(None, self.plan.refuse(Where(Line(1, "", "")).error(problem)), self._named)
            )
        self.close(finish)

    def _act(self, line: Line) -> None:
        if self.finished:
            return
        if not (self.steps or self._named):
            self.thought = "\n".join(self.text.splitlines()[: line.number - 1]).strip()
        line = line._replace(
            code=_FINISH.sub("answer", _alone(line), 1) if line.style == "action" else line.code
        )
        text = f"{self._named}\nAction Input: {line.code}" if line.style == "input" else line.code
        self._named = ""
        try:
            match self._dialects.translate(line):
                case [ast.Expr(ast.Call(ast.Name("answer"))) as ending]:
                    if not self.steps:  # or else it answers without having seen the observations
                        self.plan.add_calls([(line, ending, ())])
                        self.finished = True
                case [ast.Expr(action)]:
                    self.steps.append(TurnStep(None, self.plan.add_action(line, action), text))
                case _:
                    self._named = line.code
        except PlanError as error:
            self.steps.append(TurnStep(None, self.plan.refuse(error), text))


def _alone(line: Line) -> str:
    """The action, without what the model went on to write on its line."""
    code = line.code
    if re.match(r"finish ?\[", code, re.IGNORECASE):  # an answer's own brackets need not balance
        return code[: code.rfind("]") + 1] or code
    if re.match(r"[\w.-]+ ?\[", code):
        depth = 0
        for bracket in re.finditer(r"[\[\]]", code):
            depth += 1 if bracket[0] == "[" else -1
            if not depth:
                return code[: bracket.end()]
    return re.sub(r"(?<=\))[\s.`]*(?:Observation|Thought)(?: \d+)?:[^\"']*\Z", "", code)
