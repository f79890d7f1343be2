"""Tells a step from the prose around it, by its first line alone.

When in doubt a line is a step: a step that does not parse is an error that the model can repair,
while a step taken for prose would be lost.
"""

import re
from collections.abc import Collection
from typing import Literal, TypeAlias

from planstream.compiler.source import Line, Where

Dialect: TypeAlias = Literal["auto", "python", "llmcompiler", "rewoo", "react"]

_MARKER = re.compile(
    r"(?:(?:[Ss]tep )?(\d{1,9})(?:[.):][ \t]|\.(?=[a-zA-Z]))|\$(\d{1,9}) ?= |[-*•][ \t])([ \t]*)"
)
_TARGET = r"[\w.*]++(?:\[[^=]*\])?+"
_ASSIGNMENT = re.compile(
    rf"[(\[]?{_TARGET}(?:\)? *, *\(?{_TARGET})*+,?[)\]]*\s*(?:[-+*/%|&]|//|\*\*)?=(?!=)"
    r"|[a-z_]\w*: *[\w.]+(?:\[[^=]*\])?(?: *\| *\w+)* *=(?!=)"
)
_CALL = re.compile(r"(?:await +)?[^\W\d][\w.-]*+(?:\[[^\]]*\][\w.]*+)*+\(")
_HEADER = re.compile(r"(?:if|elif|else|for|while|def|class|try|except|finally|with|async|match)\b")
_SIMPLE = re.compile(
    r"(?:import [\w., ]+\w|from [\w.]+ import .+"
    r"|(?:return|raise|del|assert|global)\b.*(?<!\.)|pass|break|continue)$"
)
_CODE_MARKS = re.compile(r":\s*(?:#|$)|^else\b|[=<>\[_]|\w\(")
_CALLED = re.compile(r"(?<![\w.-])([\w.-]++)\(")
_FIRST_WORD = re.compile(r"[\w.-]+")
_THOUGHT = re.compile(r"\**(?:Thought|Observation)(?: \d+)?\**:")
_REWOO = re.compile(r"(?:Plan:.*?)?#(E\d+) *= *(?=\S)")
_ACTION = re.compile(r"\**Action(?: \d+)?\**:\** *`?(?=[\w.-]+(?:[\[(]|`? *$))")
_ACTION_INPUT = re.compile(r"\**Action(?: \d+)? Input(?: \d+)?\**:\** *")
_FINAL = re.compile(r"\**Final Answer\**:\** *")
_PYTHON_FENCES = ("python", "py", "python3", "tool_code")


class StepFinder:
    def __init__(self, callables: Collection[str], dialect: Dialect) -> None:
        self._callables = callables
        self._dialect = dialect
        self._fence: str | None = None  # the language of the fence that we are in
        self._listed: set[bool] = set()  # whether steps came in a fence, or as a list outside one
        self._last: Line | None = None  # the step just before, if no prose came between
        self._thought = False
        self._acted = False
        self.begun = False
        self.ended = False

    def fence(self, language: str) -> None:
        self._fence = language.lower() if self._fence is None else None
        self._last = None

    def find(self, number: int, text: str) -> Line | None:
        """The step that begins with this line of text, if one does."""
        code = text.lstrip()
        indent = text[: len(text) - len(code)]
        code = code.rstrip() if "'" not in code and '"' not in code else code
        if not code:
            return None
        # Nearly every line of a plan passes this test, and needs none of those below.
        if self._fence in (None, *_PYTHON_FENCES) and code[0].islower() and _ASSIGNMENT.match(code):
            return self._found(Line(number, indent, code), decorated=False)

        label, marker = "", _MARKER.match(code)
        if marker:
            label, code = marker[1] or marker[2] or "", code[marker.end() :]
            indent += marker[3]
        bare = code.rstrip()
        quoted = len(bare) > 2 and bare[0] == bare[-1] == "`" and "`" not in bare.strip("`")
        if quoted:
            code = bare.strip("`")

        if line := self._in_text_dialect(number, code):
            return self._found(line, decorated=False)
        if code.startswith("#"):
            return None
        if _THOUGHT.match(code):
            self._thought = True
            # The runtime writes observations. One from the model is made up, and so is all after it.
            self.ended = self.ended or (self._acted and "Observation" in code[:13])
        elif code.startswith("<END_OF_PLAN>"):
            self.ended = True
        elif self._is_python(code, indent, decorated=bool(marker)):
            code = code.rstrip().removesuffix("<END_OF_PLAN>") if "<END_OF_PLAN>" in code else code
            numbered = label and self._dialect in ("auto", "llmcompiler") and _CALL.match(code)
            line = Line(number, indent, code, "numbered" if numbered else "python", label)
            return self._found(line, decorated=bool(marker or quoted))
        self._last = None
        return None

    def is_cut_short(self, text: str) -> bool:
        """Whether the stream's last words are the start of a tool's name."""
        word = text.strip()
        return self.begun and len(word) > 1 and any(name.startswith(word) for name in self._callables)

    def _found(self, line: Line, *, decorated: bool) -> Line:
        if decorated or self._fence is not None:
            self._listed.add(self._fence is None)
            if len(self._listed) == 2:
                raise Where(line).error(
                    "steps are given both as a list and in a code block, so some might run twice. "
                    "Write the plan once, in one code block."
                )
        self.begun = True
        self._last = None if decorated else line
        return line

    def _in_text_dialect(self, number: int, code: str) -> Line | None:
        if self._dialect in ("auto", "rewoo") and (match := _REWOO.match(code)):
            return Line(number, "", code[match.end() :], "rewoo", match[1])
        if self._dialect not in ("auto", "react"):
            return None
        if match := _ACTION.match(code):
            self._acted = True
            return Line(number, "", code[match.end() :].rstrip().removesuffix("`"), "action")
        if self._acted and (match := _ACTION_INPUT.match(code)):
            return Line(number, "", code[match.end() :], "input")
        reacting = self._dialect == "react" or self._acted or (self._thought and not self.begun)
        if reacting and (match := _FINAL.match(code)):
            return Line(number, "", code[match.end() :], "final")
        return None

    def _is_python(self, code: str, indent: str, *, decorated: bool) -> bool:
        if not code:
            return False
        if self._fence in _PYTHON_FENCES:
            return True
        calls_tool = any(name.removeprefix("functions.") in self._callables for name in _CALLED.findall(code))
        if self._fence and not calls_tool and not self.begun:
            return False  # code in another language, which a reply only shows
        if _ASSIGNMENT.match(code) or _CALL.match(code) or _SIMPLE.match(code):
            return True
        if _HEADER.match(code) and (self._last or _CODE_MARKS.search(code)):
            return True
        if self._last and not decorated and indent and len(indent) >= len(self._last.indent):
            return True  # in the body of a block, or meant to continue the step before
        word = _FIRST_WORD.match(code)
        if (
            word
            and word[0] in self._callables
            and (self._last or code[word.end() :].lstrip()[:1] in ("(", "["))
        ):
            return True
        ends_as_code = code.rstrip("` \t;").endswith((")", "]", "}", ",", "("))
        return (
            calls_tool
            and ends_as_code
            and bool(re.search(r"^[(\[{<]|^\S+ (?:and|or|if) |[:=]\W*[\w.-]+\(", code))
        )
