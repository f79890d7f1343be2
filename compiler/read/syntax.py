"""Parses one statement with Python's own parser. Nothing here is ever compiled or run."""

import ast
import contextlib
import keyword
import re
import warnings
from collections.abc import Callable
from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.compiler.source import Line, Where

_STRING = r"""'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^\\'\n])*+'|"(?:\\.|[^\\"\n])*+\""""
_TRY = "try: pass\n"
_HEADER = re.compile(r"(?:if|for|while|def|class|with|try|async)\b")


def without_strings(code: str) -> str:
    """Code with its complete string literals and its comments taken out. Of a `#`, only that stays."""
    return re.sub(rf"{_STRING}|(#)[^\n]*", lambda found: found[1] or " ", code, flags=re.DOTALL)


def ends_in_string(code: str) -> bool:
    unclosed = r"""(?P<long>(?P<quotes>'{3}|"{3})(?:\\.|(?!(?P=quotes))[^\\])*+\Z)"""
    tokens = rf"""{unclosed}|{_STRING}|#[^\n]*|(?P<short>['"][^\n]*\Z)"""
    return any(token["long"] or token["short"] for token in re.finditer(tokens, code, re.DOTALL))


def outside_strings(pattern: str) -> Callable[[Callable[[str], str], str], str]:
    """A function that replaces each match of `pattern` in code, except within string literals."""
    regex = re.compile(f"{_STRING}|(?P<hit>{pattern})", re.DOTALL)
    return lambda replace, code: regex.sub(lambda m: replace(m[0]) if m["hit"] else m[0], code)


class Syntax:
    """A wrapper around Python's parser that also accepts tool and argument names which Python does not, as in
    `get-weather(from="x")`.
    """

    def __init__(self, catalog: Catalog) -> None:
        tools = catalog.tools.values()
        odd_tools = {t.name for t in tools if not all(map(_is_name, t.name.split(".")))}
        odd_arguments = {name for t in tools for name in t.parameters["properties"] if not _is_name(name)}
        odd = sorted(odd_tools | odd_arguments, key=len, reverse=True)
        # A stand-in is as many bytes long as its name, so that columns stay right.
        self._stand_ins = {name: f"_{i}".ljust(len(name.encode()), "_") for i, name in enumerate(odd)}
        self._names = {stand_in: name for name, stand_in in self._stand_ins.items()}
        choices = [
            rf"{re.escape(name)}(?={'[(]' if name in odd_tools else ' *=[^=]'})" for name in odd if name
        ]
        self._disguise = outside_strings(rf"(?<![\w-])(?:{'|'.join(choices)})") if choices else None

    def parse(self, line: Line, code: str) -> list[ast.stmt]:
        """The statements of `code`. The header of a block comes back with an empty body."""
        check_backslashes(line, code)
        if self._disguise:
            code = self._disguise(self._stand_ins.__getitem__, code)
        try:
            statements = _parse(code)
        except SyntaxError as error:
            statements = _parse_header(code) or _refuse(line, code, error)
        except ValueError as error:
            raise Where(line).error(f"this is not valid text: {error}.") from None
        except (RecursionError, MemoryError):
            raise Where(line).error("this step is nested too deeply. Split it into several.") from None
        if self._disguise:
            for statement in statements:
                self._restore_names(statement)
        return statements

    def parse_arm(self, line: Line, keyword: str) -> ast.If | ast.ExceptHandler:
        """A line that begins with `elif`, `else`, `except` or `finally`. All but `except` read as an `if`."""
        if keyword != "except":  # the stand-in is as long as the keyword, so that columns stay right
            stand_in = ("if" if keyword == "elif" else "if 1").ljust(len(keyword))
            header = self.parse(line, stand_in + line.code[len(keyword) :])[0]
        else:
            with_try = line._replace(number=line.number - 1, code=_TRY + line.code)
            header = ast.increment_lineno(self.parse(with_try, with_try.code)[0], -1)
        match header:
            case ast.If():
                return header
            case ast.Try(handlers=[handler]):
                return handler
        raise Where(line).error(f"a plan cannot use this kind of {keyword}.")

    def _restore_names(self, statement: ast.stmt) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                node.id = self._names.get(node.id, node.id)
            elif isinstance(node, ast.Attribute):
                node.attr = self._names.get(node.attr, node.attr)
            elif isinstance(node, ast.keyword) and node.arg:
                node.arg = self._names.get(node.arg, node.arg)


def check_backslashes(line: Line, code: str) -> None:
    """Refuse a string such as a Windows path, in which some backslashes would be kept and others not.

    In Python that is also how a regular expression looks, so there only a path with a drive is refused.
    """
    for literal in re.finditer(rf"(\w*)({_STRING})", code, re.DOTALL) if "\\" in code else ():
        escaped = set(re.findall(r"\\(.)", literal[2]))
        is_mixed = escaped & set("abfnrtv01234567") and escaped - set("abfnrtv01234567xuUN\\/'\"")
        is_meant_as_text = line.style != "python" or re.match(r"""["']+[A-Za-z]:\\""", literal[2])
        if is_mixed and is_meant_as_text and "r" not in literal[1].lower():
            raise Where(line).error(
                "a backslash in this string would be read as an escape. Write each as \\\\."
            )


def _is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _parse(code: str) -> list[ast.stmt]:
    if "\\" not in code:
        return _statements(code)
    with warnings.catch_warnings(action="ignore"):  # "\d" means what the model thinks it does
        return _statements(code)


def _statements(code: str) -> list[ast.stmt]:
    try:
        return ast.parse(code).body
    except SystemError:  # CPython 3.11 loses count if another thread or a finaliser parses meanwhile
        return ast.parse(code).body


def _parse_header(code: str) -> list[ast.stmt] | None:
    if not _HEADER.match(code):
        return None
    is_try = code.startswith("try") and not code.startswith(_TRY)
    for body in ("\n pass", "") if is_try else ("\n pass",):  # `try: step` has a body, and is not whole
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            header: Any = _parse(code + body + "\nfinally: pass" * is_try)[0]
            if body:
                (header.handlers[0] if code.startswith(_TRY) else header).body.clear()
            return [header]
    return None


def _refuse(line: Line, code: str, error: SyntaxError) -> list[ast.stmt]:
    rows = code.split("\n")
    row = min(error.lineno or 1, len(rows))
    start = len(rows[row - 1][: (error.offset or 1) - 1].encode(errors="replace"))
    problem = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg).rstrip(".?")
    fix = "Write one Python statement on each line, and begin a remark with #."
    if "f-string" in problem:
        fix = "Inside an f-string's braces, use the other kind of quote and no backslash."
    raise Where(line, row, start, start + 1).error(f"{problem}. {fix}") from None


def dotted_name(node: ast.expr) -> str:
    """`a.b.c` as text, or "" for any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return ""
    return ".".join([node.id, *reversed(parts)]) if parts else node.id
