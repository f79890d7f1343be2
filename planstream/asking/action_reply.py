"""The reply of a ReAct actor: a thought and then actions, as text or as native calls, or else its answer."""

import ast
import re
from dataclasses import dataclass, field

from planstream.asking.reply import PlanReply, TurnStep
from planstream.asking.words import LIKE_A_FENCE, WordStream
from planstream.compiler.read.dialects import Dialects
from planstream.compiler.read.reader import Reader
from planstream.compiler.read.reasoning import Reasoning
from planstream.compiler.source import Line, Where
from planstream.models.protocol import Finish
from planstream.scheduler.errors import PlanError

_LIKE_REACT = re.compile(
    r"\**(?:(?:Thought|Final Answer)(?: \d+)?\**:|Action(?: \d+)?\**:\** *`?[\w.-]+(?:[\[(]|\s+Action Input))"
)
_OPENING_FENCE = re.compile(r"```\w*\s*\n\s*")
_CLOSING_FENCE = re.compile(r"\s*```\s*\Z")
_ANSWER = re.compile(
    r"\s*\**(?:Final Answer\**:\** *(?=[^* ])|Action(?: \d+)?\**:\** *`?(?P<finish>(?i:finish) ?\[))"
)
_KEYWORDS = ("Thought", "Final Answer", "Action", "```")
_ENOUGH_TO_TELL = 100  # characters
_FINISH = re.compile(r"finish(?=\()", re.IGNORECASE)


@dataclass(slots=True, kw_only=True)
class ActionReply(PlanReply):
    """One turn of a ReAct actor: a thought, then actions, as text or as native calls.

    Its text is read for actions always, never, or if `reads_text` is None, when it begins like ReAct's.
    """

    stream: WordStream
    reads_text: bool | None = True
    thought: str = ""  # what came before the first action
    finished: bool = False  # its one action gives the answer
    _reader: Reader = field(init=False)
    _dialects: Dialects = field(init=False)
    _named: str = ""  # an action whose input is still to come
    _streamed: int = 0  # characters of a reply that may yet turn out to be ReAct's
    _line: str | None = ""  # until the answer begins
    _in_brackets: bool = False

    def __post_init__(self) -> None:
        symbols = self.plan.parser.symbols
        self._reader = Reader(symbols.catalog.callables, "react", one_turn=True)
        self._dialects = Dialects(symbols.catalog, symbols.shapes)

    def read(self, text: str) -> bool:
        if self.reads_text is None:
            text = self.text
            start = Reasoning().feed(text).lstrip()
            if fence := _OPENING_FENCE.match(start):
                start = start[fence.end() :]
            if not _LIKE_REACT.match(start):
                self.reads_text = None if len(start) <= _ENOUGH_TO_TELL else False
                start = start.lstrip("*")
                if self.reads_text is False or not any(k.startswith(start[: len(k)]) for k in _KEYWORDS):
                    self.stream.feed(text[self._streamed :])
                    self._streamed = len(text)
                return False
            self.reads_text = True
        if not self.reads_text:
            self.stream.feed(text)
            return False
        for part in text.splitlines(keepends=True):
            self._stream_answer(part)
            for line in self._reader.feed(part):
                if isinstance(line, Line):
                    self._act(line)
        return self.finished or self._reader.turn_is_over

    def _stream_answer(self, text: str) -> None:
        """Pass on what follows `Final Answer:` or `Finish[`, up to where it might end."""
        if self._line is not None:
            line = self._line + text
            self._line = "" if line.endswith("\n") else line[:_ENOUGH_TO_TELL]
            if self._reader.begun or self._reader.mid_step or not (label := _ANSWER.match(line)):
                return
            text, self._line, self._in_brackets = line[label.end() :], None, bool(label["finish"])
            self.stream.hold = LIKE_A_FENCE
        words, bracket, _ = text.partition("]") if self._in_brackets else (text, "", "")
        self.stream.feed(words)
        if bracket:
            self.stream.mute()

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
        is_fenced = _OPENING_FENCE.match(Reasoning().feed(self.text).lstrip())
        if is_fenced and line.style in ("final", "input"):  # those run on to the end of the reply
            line = line._replace(code=_CLOSING_FENCE.sub("", line.code))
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
