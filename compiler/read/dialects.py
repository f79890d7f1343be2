"""Turns a step of any dialect into the Python statement that means the same.

A numbered step is an assignment to a variable named "1" or "E1", and a reference to it is that
variable. So every dialect gets the same checks and the same nodes.

The references to earlier steps are LLMCompiler's `$1` and ReWOO's `#E1`. They are resolved here, both in code
and inside strings.
"""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.compiler.read.syntax import Syntax, check_backslashes, dotted_name, outside_strings
from planstream.compiler.shapes import ANY, Shape
from planstream.compiler.source import Line, Where, suggest
from planstream.scheduler.errors import PlanError
from planstream.workers.contracts.contract import resolve
from planstream.workers.tool import AnyTool

_FENCED = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.DOTALL)
_QUOTED = re.compile(r"""\s*(?:"[^"]*"|'[^']*')\s*""")
_WITHOUT_VALUE = ("answer", "join", "print")
_BRACKETED = re.compile(r"([\w.-]+) ?\[(.*)\](.*)", re.DOTALL)


class Dialects:
    """The translator from a step, in whichever dialect it is written, to Python syntax trees."""

    def __init__(self, catalog: Catalog, known: Mapping[str, Shape]) -> None:
        self._catalog = catalog
        self._known = known
        self.syntax = Syntax(catalog)
        self._awaiting_input: Line | None = None

    def translate(self, line: Line) -> list[ast.stmt]:
        if line.style == "input" and self._awaiting_input:
            action, self._awaiting_input = self._awaiting_input, None
            fenced = _FENCED.fullmatch(line.code)
            return [
                ast.Expr(self._text_call(line, action.code, (fenced[1] if fenced else line.code).strip()))
            ]
        self.close()
        if line.style == "python":
            return self.syntax.parse(line, line.code)
        if line.style == "input":
            raise Where(line).error("this input belongs to no action. Put `Action: TOOL` above it.")
        if line.style == "final":
            return [ast.Expr(_call("answer", ast.Constant(line.code.strip())))]
        if line.style == "action" and re.fullmatch(r"[\w.-]+", line.code):
            self._awaiting_input = line
            return []

        return [self._step(line)]

    def _step(self, line: Line) -> ast.stmt:
        if line.style == "numbered" and (named := re.match(r"(\w+) *= *(?!=)", line.code)):  # 2. x = f($1)
            rest = line._replace(code=line.code[named.end() :])
            return ast.Assign([ast.Name(named[1]), ast.Name(line.label)], self._expression(rest, rest.code))
        bracketed = None if line.style == "numbered" else _BRACKETED.fullmatch(line.code)
        if bracketed and bracketed[3].strip(" .`"):
            raise Where(line).error("there is text after the closing bracket. Put it on its own line.")
        call = (
            self._text_call(line, bracketed[1], bracketed[2])
            if bracketed
            else self._expression(line, line.code)
        )
        callee = dotted_name(call.func) if isinstance(call, ast.Call) else ""
        is_statement = callee.removeprefix("functions.") in _WITHOUT_VALUE or callee.endswith(".append")
        has_value = self._catalog.find(callee) or not is_statement
        return ast.Assign([ast.Name(line.label)], call) if line.label and has_value else ast.Expr(call)

    def close(self) -> None:
        if self._awaiting_input:
            raise Where(self._awaiting_input).error(
                "this action has no input. Add `Action Input: ...` below it."
            )

    def _expression(self, line: Line, code: str) -> ast.expr:
        references = References(line, self._known)
        match self.syntax.parse(line, references.disguised(code)):
            case [ast.Expr(value)]:
                pass
            case _:
                raise Where(line).error('a step in this style must be one call, such as search("x").')
        if isinstance(value, ast.Call):
            find = self._catalog.find if line.style == "numbered" else self._catalog.find_any_case
            if tool := find(dotted_name(value.func)):
                value.func = ast.copy_location(ast.Name(tool.name), value.func)
                if line.style == "action":
                    _spread_json(value, tool)
                _keep_text_as_text(value, tool, references)
        return references.resolved(value)

    def _text_call(self, line: Line, name: str, text: str) -> ast.expr:
        """`Search[x]`, whose argument has no quotes. It may also be JSON, or Python arguments."""
        references, tool = References(line, self._known), self._catalog.find_any_case(name)
        if tool is None:
            if name.lower() == "finish":
                return _call("answer", references.template(text))
            if name == "LLM":
                return _call(name)  # the checks say what it needs
            hint = suggest(name.lower(), self._catalog.tools, "tools")
            raise Where(line, end=len(name)).error(f"there is no tool {name!r}. {hint}")
        names = list(tool.parameters["properties"])
        takes_text = bool(names) and _takes_text(tool, names[0])
        if text.lstrip().startswith(("{", '"', "'")):
            check_backslashes(line, text)
        given = _json_object(text)
        first_key = re.match(r"""\s*\{\s*["'](\w+)["']\s*:""", text)
        if given is None and first_key and first_key[1] in names and line.style != "rewoo":
            raise Where(line).error(
                "this input is not valid JSON. Check its quotes, and write each backslash as \\\\."
            )
        # For a tool that takes one object, such JSON is that object and not the arguments.
        if given is not None and (given.keys() <= set(names) or len(names) != 1 or takes_text):
            call = ast.Call(ast.Name(tool.name), [], [ast.keyword(k, _literal(v)) for k, v in given.items()])
            _keep_text_as_text(call, tool, references)
            return references.resolved(call)
        if not names and text.strip() in ("", "None", "null"):
            return _call(tool.name)
        if len(tool.parameters.get("required", ())) > 1:
            return self._expression(line, f"{tool.name}({text})")
        if not takes_text or _QUOTED.fullmatch(text) or text.startswith(f"{names[0]}="):
            with suppress(PlanError):
                if self._means_something(parsed := self._expression(line, f"{tool.name}({text})")):
                    return parsed
        return _call(tool.name, references.template(text.strip(), as_text=takes_text))

    def _means_something(self, call: ast.expr) -> bool:
        """`lookup[mug]` parses as Python too, but `mug` is a word and no variable."""
        nodes = (node for argument in getattr(call, "args", ()) for node in ast.walk(argument))
        words = {node.id for node in nodes if isinstance(node, ast.Name)}
        return all(word in self._known for word in words - {"true", "false", "null"})


def _spread_json(call: ast.Call, tool: AnyTool) -> None:
    """In `price({"item": "mug"})` the object is the arguments, unless the tool takes an object there."""
    properties = tool.parameters["properties"]
    match call:
        case ast.Call(args=[ast.Dict(keys, values)], keywords=[]):
            names = [key.value if isinstance(key, ast.Constant) else None for key in keys]
            first = resolve(next(iter(properties.values()), None), tool.parameters)
            takes_object = first.get("type") == "object" or any(
                resolve(option, tool.parameters).get("type") == "object" for option in first.get("anyOf", ())
            )
            if all(name in properties for name in names) and not takes_object and (names or not properties):
                pairs = zip(names, values, strict=True)
                call.args, call.keywords = [], [ast.keyword(str(name), value) for name, value in pairs]


def _keep_text_as_text(call: ast.Call, tool: AnyTool, references: References) -> None:
    """`search("$1")` passes the value itself, unless the tool takes only text there."""

    def filled(name: str | None, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and _takes_text(tool, name or ""):
            return ast.copy_location(references.template(node.value, as_text=True), node)
        return node

    names = iter(tool.parameters["properties"])
    call.args = [filled(next(names, None), argument) for argument in call.args]
    for keyword in call.keywords:
        keyword.value = filled(keyword.arg, keyword.value)


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(arguments), [])


def _literal(value: Any) -> ast.expr:
    if isinstance(value, list):
        return ast.List([_literal(item) for item in value])
    if isinstance(value, dict):
        return ast.Dict([ast.Constant(key) for key in value], [_literal(item) for item in value.values()])
    return ast.Constant(value)


def _json_object(text: str) -> dict[str, Any] | None:
    for load in (json.loads, ast.literal_eval) if text.lstrip().startswith("{") else ():
        try:
            with warnings.catch_warnings(action="ignore"):  # of an escape such as \d, which stays as it is
                value = load(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, dict) else None
    return None


def _takes_text(tool: AnyTool, name: str) -> bool:
    schema = resolve(tool.parameters["properties"].get(name), tool.parameters)
    return schema.get("type") == "string" and "format" not in schema


# In text, "$15" is a price unless there is such a step. "$1.50" and "$1,000" always are.
_IN_TEXT = {
    "numbered": re.compile(r"\$(?:\{(\d+)(?P<inside>(?:\.\w+)*)\}|(\d++)(?![.,]\d))"),
    "rewoo": re.compile(r"#(E\d+)"),
}
_IN_CODE = {"numbered": outside_strings(r"\$\{\d+\}|\$\d+"), "rewoo": outside_strings(r"#E\d+")}
_FIELD = re.compile(r"\.([a-zA-Z]\w*)")


class References(ast.NodeTransformer):
    """A rewriter that turns one line's references to earlier steps, such as `$1` or `#E1`, into variables.

    In a dialect that has no such references, nothing is changed.
    """

    def __init__(self, line: Line, known: Mapping[str, Shape]) -> None:
        self._line = line
        self._known = known
        self._pattern = _IN_TEXT.get(line.style)

    def disguised(self, code: str) -> str:
        """With each reference as a name that Python can parse, as long as it, so that columns stay right."""
        replace = _IN_CODE.get(self._line.style)
        return replace(lambda ref: f"_{ref.strip('#${}')}".ljust(len(ref)), code) if replace else code

    def resolved(self, node: ast.expr) -> ast.expr:
        try:
            return self.visit(node) if self._pattern else node
        except RecursionError:
            raise Where(self._line).error("this step is nested too deeply. Split it into several.") from None

    def template(self, text: str, *, as_text: bool = False) -> ast.expr:
        """`text` with its references filled in. One that is all of it keeps its type, unless `as_text`."""
        parts: list[ast.expr] = []
        position = 0
        for match in self._pattern.finditer(text) if self._pattern else ():
            label = match[1] or match[3]
            if label not in self._known:
                if match[0] == f"${label}":
                    continue
                raise Where(self._line).error(
                    f"{match[0]} refers to a step that does not come before this one."
                )
            value, end = self._with_fields(label, match, text)
            if (match.start(), end) == (0, len(text)) and not as_text:
                return value
            parts += [ast.Constant(text[position : match.start()]), ast.FormattedValue(value, -1, None)]
            position = end
        return ast.JoinedStr([*parts, ast.Constant(text[position:])]) if parts else ast.Constant(text)

    def _with_fields(self, label: str, match: re.Match[str], text: str) -> tuple[ast.expr, int]:
        """`$1.id` is a field if step 1 may have one, but `$1.txt` after a str is a file's name."""
        value: ast.expr = ast.Name(label)
        shape, end = self._known[label], match.end()
        for name in _FIELD.findall(match.groupdict().get("inside") or ""):
            value, shape = ast.Attribute(value, name), ANY
        while (field := _FIELD.match(text, end)) and shape.kind in ("any", "object"):
            value, end = ast.Attribute(value, field[1]), field.end()
            shape = (shape.fields or {}).get(field[1], ANY)
        return value, end

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if re.fullmatch(r"_E?\d+", node.id):
            node.id = node.id[1:]
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.copy_location(self.template(node.value), node) if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return node  # in f"${total}" the dollar is money
