"""One turn of a ReAct actor: a thought, then actions, as text or as native calls."""

import ast
import re
from dataclasses import dataclass, field

from planstream.compiler.dialects import Dialects
from planstream.compiler.reader import Reader
from planstream.compiler.source import Line, Where
from planstream.models.protocol import Finish
from planstream.planning import Step, Written
from planstream.scheduler.errors import PlanError

_LIKE_REACT = re.compile(
    r"\**(?:(?:Thought|Final Answer)(?: \d+)?\**:|Action(?: \d+)?\**:\** *`?[\w.-]+(?:[\[(]|\s+Action Input))"
)
_ENOUGH_TO_TELL = 100  # characters
_FINISH = re.compile(r"finish(?=\()", re.IGNORECASE)


@dataclass(slots=True)
class Turn(Written):
    """Its text is read for actions always, never, or if `reads_text` is None, when it begins like ReAct's."""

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
            start = re.sub(r"\A\s*<think>.*?(</think>|\Z)", "", text, flags=re.DOTALL).lstrip()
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
                Step(None, self.plan.refuse(Where(Line(1, "", "")).error(problem)), self._named)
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
                    self.steps.append(Step(None, self.plan.add_action(line, action), text))
                case _:
                    self._named = line.code
        except PlanError as error:
            self.steps.append(Step(None, self.plan.refuse(error), text))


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
