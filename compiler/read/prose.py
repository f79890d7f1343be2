"""Tells a step from the prose around it, by its first line alone.

When in doubt a line is a step: a step that does not parse is an error that the model can repair,
while a step taken for prose would be lost.
"""

import ast
import re
import warnings
from collections.abc import Collection
from typing import Literal, TypeAlias

from planstream.compiler.source import Line, Where

Dialect: TypeAlias = Literal["auto", "python", "llmcompiler", "rewoo", "react"]

_MARKER = re.compile(
    r"(?:\**(?:[Ss]tep )?(\d{1,9})(?:[.):]\**[ \t]|\.(?=[a-zA-Z]))|"
    r"\$(\d{1,9}) ?= |(?:[-*•>]|>>>)[ \t])([ \t]*)"
)
_WRAPPED = re.compile(r"(?:```\w+ |`+)([^`]+)`*|\*\*(.+)\*\*|<(?:plan|code)>(.+?)(?:</(?:plan|code)>)?")
_TARGET = r"[\w.*]++(?:\[[^=\]]*+\]++)*+"
_ASSIGNMENT = re.compile(
    rf"[(\[]?{_TARGET}(?:\)? *+, *+\(?{_TARGET})*+,?[)\]]*+\s*+(?:[-+*/%|&]|//|\*\*)?=(?!=)"
)
# A call of an item's method, or an assignment to an item, whose key may hold brackets: `d[u["id"]].add(`.
_ON_ITEM = re.compile(
    r"[a-z][\w.]*+\[.*(?:\](?:\.\w++)++\(|\](?:\.\w++)*+ *+(?:[-+*/%|&]|//)?=(?!=)|\([^()\]]*+(?<=[,(])$)"
)
_ANNOTATED = re.compile(r"[a-z_]\w*+ ?: *+[\w.\"']++(?:\[[^=]*\])?(?: *+\| *+\w++)*+ *+=(?!=)")
_CALL = re.compile(r"(?:await ++)?[^\W\d][\w.-]*+(?:\[[^\]]*+\][\w.]*+)*+\(")
_HEADER = re.compile(r"(?:if|elif|else|for|while|def|class|try|except|finally|with|async|match)\b")
_SIMPLE = re.compile(
    r"(?:import [\w., ]+\w(?: *+#.*)?|from [\w.]+ import .+|(?:return|raise|del|assert|global)\b.*(?<!\.)"
    r"|pass|break|continue|(?:\"\"\"|''').*)$"
)
_CODE_MARKS = re.compile(r":\s*+(?:#|$)|^else\b|[=<>\[_]|\w\(")
_CALLED = re.compile(r"(?<![\w.-])([\w.-]++)\((\)?)")
_FIRST_WORD = re.compile(r"[\w.-]+")
_NATIVE_CALL = re.compile(r'<tool_call>|"(?:name|action|tool)": ?"([\w.-]+)"')

THOUGHT = re.compile(r"\**(?:Thought|Observation)(?: \d+)?\**:")
REACT_WORD = re.compile(r"\s*+\**(?:Thought|Observation|Action|Final Answer)(?: \d+)?\**:")
_REWOO = re.compile(r"(?:^|(?<=[\s*]))#(E\d+)\** *+(?:= *+(?=\S)|: *+(?=[\w.-]++\[))")
_ACTION = re.compile(r"\**Action(?: \d+)?\**:\** *+`?(?=([\w.-]++)(?:([\[(])|`? *+$))")
_ACTION_INPUT = re.compile(r"\**Action(?: \d+)? Input(?: \d+)?\**:\** *")
_FINAL = re.compile(r"\**Final Answer\**:\** *")
_PYTHON_FENCES = ("python", "py", "python3", "tool_code")
_MAY_HOLD_PYTHON = (None, *_PYTHON_FENCES)
_OTHER_LANGUAGES = re.compile(
    r"js|javascript|ts|typescript|sh|bash|shell|sql|json|html|css|go|java|c|cpp|rust|ruby|php"
)


class StepFinder:
    """A classifier that decides, line by line, whether a model's text begins a step or is only prose."""

    def __init__(self, callables: Collection[str], dialect: Dialect, *, one_turn: bool = False) -> None:
        self._one_turn = one_turn  # of ReAct: only actions are steps, and whatever follows them ends it
        self._callables = callables
        self._dialect = dialect
        self._fence: str | None = None  # the language of the fence that we are in
        self._last: Line | None = None  # the step just before, if no prose came between
        self._first: Line | None = None
        self._fenced = False
        self._listed = False
        self._thought = False
        self._acted = False
        self._mentions: list[tuple[str, Line, bool]] = []  # calls in prose, and whether in a list item
        self._native: Line | None = None
        self.ended = False

    @property
    def begun(self) -> bool:
        return self._first is not None

    def fence(self, language: str) -> None:
        self._fence = language.lower() if self._fence is None else None
        self._last = None

    def find(self, number: int, text: str) -> Line | None:
        """The step that begins with this line of text, if one does."""
        code = text.lstrip()
        indent = text[: len(text) - len(code)]
        if not code:
            return None
        if self._one_turn:
            return self._in_turn(number, code)
        # Nearly every line of a plan passes this test, and needs none of those below.
        if self._fence in _MAY_HOLD_PYTHON and code[0].islower() and _ASSIGNMENT.match(code):
            return self._found(Line(number, indent, code))

        label, marker = "", _MARKER.match(code)
        if marker:
            label, code = marker[1] or marker[2] or "", code[marker.end() :]
            indent += marker[3]
        if wrapped := _WRAPPED.fullmatch(code.rstrip()):
            code = wrapped[wrapped.lastindex or 0].strip()

        if line := self._in_text_dialect(number, code):
            return self._found(line, marked=True)
        if code.startswith("#"):
            return None
        if THOUGHT.match(code):
            self._thought = True
            # The runtime writes observations. One from the model is made up, and so is all after it.
            self.ended = self.ended or (self._acted and "Observation" in code[:13])
        elif code.startswith("<END_OF_PLAN>"):
            self.ended = True
        elif self._is_python(code, indent, listed=bool(marker)):
            code = code.rstrip().removesuffix("<END_OF_PLAN>") if "<END_OF_PLAN>" in code else code
            style = "numbered" if label and self._is_numbered(code) else "python"
            self._listed |= bool(marker)
            return self._found(Line(number, indent, code, style, label), marked=bool(marker or wrapped))  # type: ignore[arg-type]
        else:
            self._note_prose(Line(number, indent, code), listed=bool(marker))
        self._last = None
        return None

    def _in_turn(self, number: int, code: str) -> Line | None:
        line = self._in_text_dialect(number, code)
        self.ended = line is None and self.begun
        return line and self._found(line, marked=True)

    def is_cut_short(self, text: str) -> bool:
        """Whether the stream's last words are the start of a tool's name."""
        word = text.strip()
        return self.begun and len(word) > 1 and any(name.startswith(word) for name in self._callables)

    def check_prose(self, called: Collection[str]) -> None:
        """At the end: refuse the plan if its prose held a call that was probably meant to run."""
        if self._native and not self._fenced:
            raise Where(self._native).error("this is not a step. Write the call as Python: tool(name=value).")
        for name, line, listed in self._mentions if self.begun and not self._fenced else ():
            if name not in called or (listed and self._listed):
                raise Where(line).error(
                    f"this line calls {name}(), but is not a step. Write the call alone on its line, "
                    "or begin the line with # if it is only a remark."
                )

    def _found(self, line: Line, *, marked: bool = False) -> Line:
        self._first = self._first or line
        self._fenced = self._fenced or self._fence is not None
        self._last = None if marked else line
        return line

    def _note_prose(self, line: Line, *, listed: bool) -> None:
        if len(self._mentions) < 100:
            names = (
                name.removeprefix("functions.") for name, empty in _CALLED.findall(line.code) if not empty
            )
            self._mentions += [(name, line, listed) for name in names if name in self._callables]
        if any(not name or name in self._callables for name in _NATIVE_CALL.findall(line.code)):
            self._native = self._native or line

    def _is_numbered(self, code: str) -> bool:
        """`2. f(...)` always is. `2. x = f(...)` is too, in a plan that began with such steps."""
        if self._dialect not in ("auto", "llmcompiler"):
            return False
        return bool(_CALL.match(code)) or (
            self._first is not None and self._first.style == "numbered" and "$" in code
        )

    def _in_text_dialect(self, number: int, code: str) -> Line | None:
        in_python = self._first is not None and self._first.style == "python"  # where # begins a comment
        may_be_rewoo = self._dialect == "rewoo" or (self._dialect == "auto" and not in_python)
        if may_be_rewoo and "#E" in code and not _CALL.match(code) and (match := _REWOO.search(code)):
            return Line(number, "", code[match.end() :], "rewoo", match[1])
        if self._dialect not in ("auto", "react"):
            return None
        if match := _ACTION.match(code):
            known = match[1].casefold() in map(str.casefold, self._callables)
            if match[2] or known or self._thought or self._dialect == "react":  # not "Action: Alice"
                self._acted = True
                return Line(number, "", code[match.end() :].rstrip().removesuffix("`"), "action")
        if match := _ACTION_INPUT.match(code):
            return Line(number, "", code[match.end() :], "input")
        if (self._acted or not self.begun) and (match := _FINAL.match(code)):
            return Line(number, "", code[match.end() :], "final")
        return None

    def _is_python(self, code: str, indent: str, *, listed: bool) -> bool:
        if not code:
            return False
        if self._fence in _PYTHON_FENCES:
            return True
        if self._fence and _OTHER_LANGUAGES.fullmatch(self._fence):
            return False  # code that a reply only shows
        if _ASSIGNMENT.match(code) or _ANNOTATED.match(code) or _SIMPLE.match(code) or _ON_ITEM.match(code):
            return True
        if _HEADER.match(code) and (self._last or _CODE_MARKS.search(code)):
            return True
        if self._last and not listed and indent and len(indent) >= len(self._last.indent):
            return True  # in the body of a block, or meant to continue the step before
        word = _FIRST_WORD.match(code)
        named = word is not None and word[0].removeprefix("functions.") in self._callables
        if word and named and (self._last or code[word.end() :].lstrip()[:1] in ("(", "[")):
            return True
        if _CALL.match(code) and (code[0].islower() or code.rstrip().endswith((")", "(", ","))):
            return True  # but not "Item(s) shipped: 3"
        calls = any(name.removeprefix("functions.") in self._callables for name, _ in _CALLED.findall(code))
        if code[0] in "([{" and (calls or (self.begun and not code[1:].strip())):
            return True
        return (bool(_CALLED.search(code)) or "=" in code or ")." in code) and _acts_as_python(code, calls)


def _acts_as_python(code: str, calls_tool: bool) -> bool:
    """The last resort, for the forms that are too rare to have a pattern."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError, SystemError):
        return False
    return calls_tool or any(map(_has_effect, statements))


def _has_effect(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign() | ast.AugAssign() | ast.Expr(ast.Call(ast.Attribute())):
            return True
        case ast.Expr(value) if not isinstance(value, ast.Call):  # which "Total (USD)" is
            return any(isinstance(part, ast.Call) for part in ast.walk(value))
    return False
