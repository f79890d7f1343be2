"""Turns a step of any dialect into the Python statement that means the same.

A numbered step is an assignment to a variable named "1" or "E1", and a reference to it is that
variable. So every dialect gets the same checks and the same nodes.
"""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.compiler.shapes import ANY, Shape
from planstream.compiler.source import Line, Where, suggest
from planstream.compiler.syntax import Syntax, outside_strings
from planstream.scheduler.errors import PlanError
from planstream.workers.contract import resolve
from planstream.workers.tool import AnyTool

# In text, "$15", "$1.50" and "$1,000" are prices unless there is such a step.
_IN_TEXT = {
    "numbered": re.compile(r"\$(?:\{(\d+)(?P<inside>(?:\.\w+)*)\}|(\d++)(?![.,]\d))"),
    "rewoo": re.compile(r"#(E\d+)"),
}
_IN_CODE = {
    "numbered": outside_strings(r"\$\{\d+\}|\$\d+"),
    "rewoo": outside_strings(r"#E\d+"),
}
_FENCES = re.compile(r"^```\w*$", re.MULTILINE)
_FIELD = re.compile(r"\.([a-zA-Z]\w*)")
_BRACKETED = re.compile(r"([\w.-]+) ?\[(.*)\](.*)", re.DOTALL)


class Dialects:
    def __init__(self, catalog: Catalog, known: Mapping[str, Shape]) -> None:
        self._catalog = catalog
        self._known = known
        self.syntax = Syntax(catalog)
        self._awaiting_input: Line | None = None

    def translate(self, line: Line) -> list[ast.stmt]:
        if line.style == "input" and self._awaiting_input:
            action, self._awaiting_input = self._awaiting_input, None
            return [ast.Expr(self._text_call(line, action.code, _FENCES.sub("", line.code).strip()))]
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

        if line.style == "numbered" and (named := re.match(r"(\w+) *= *(?!=)", line.code)):  # 2. x = f($1)
            value = self._expression(line._replace(code=line.code[named.end() :]), line.code[named.end() :])
            return [ast.Assign([ast.Name(named[1]), ast.Name(line.label)], value)]

        bracketed = None if line.style == "numbered" else _BRACKETED.fullmatch(line.code)
        if bracketed and bracketed[3].strip(" .`"):
            raise Where(line).error("there is text after the closing bracket. Put it on its own line.")
        call = (
            self._text_call(line, bracketed[1], bracketed[2])
            if bracketed
            else self._expression(line, line.code)
        )
        ends = isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("join", "answer", "print")
        if not line.label or (ends and not self._catalog.find(getattr(call, "func").id)):  # noqa: B009
            return [ast.Expr(call)]
        return [ast.Assign([ast.Name(line.label)], call)]

    def close(self) -> None:
        if self._awaiting_input:
            raise Where(self._awaiting_input).error(
                "this action has no input. Add `Action Input: ...` below it."
            )

    def _expression(self, line: Line, code: str) -> ast.expr:
        if line.style in _IN_CODE:  # as long as the original, so that columns stay right
            code = _IN_CODE[line.style](lambda ref: f"_{ref.strip('#${}')}".ljust(len(ref)), code)
        match self.syntax.parse(line, code):
            case [ast.Expr(value)]:
                pass
            case _:
                raise Where(line).error('a step in this style must be one call, such as search("x").')
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
            if line.style != "numbered" and (tool := self._catalog.find_any_case(value.func.id)):
                value.func.id = tool.name
            self._keep_text_as_text(line, value)
        try:
            return _References(self, line).visit(value) if line.style in _IN_TEXT else value
        except RecursionError:
            raise Where(line).error("this step is nested too deeply. Split it into several.") from None

    def _keep_text_as_text(self, line: Line, call: ast.Call) -> None:
        """`search("$1")` passes the value itself, unless the tool takes only text there."""
        tool = self._catalog.find(ast.unparse(call.func))
        if tool is None or line.style not in _IN_TEXT:
            return
        names = tool.parameters["properties"]
        call.args = [
            self._argument(line, tool, n, a)
            for n, a in zip([*names, *[""] * len(call.args)], call.args, strict=False)
        ]
        for keyword in call.keywords:
            keyword.value = self._argument(line, tool, keyword.arg or "", keyword.value)

    def _argument(self, line: Line, tool: AnyTool, name: str, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and _takes_text(tool, name):
            return self.template(line, node.value, as_text=True)
        return node

    def _text_call(self, line: Line, name: str, text: str) -> ast.expr:
        """`Search[x]`, whose argument has no quotes."""
        tool = self._catalog.find_any_case(name)
        if tool is None:
            if name.lower() == "finish":
                return _call("answer", self.template(line, text))
            if name == "LLM":
                return _call(name)  # the checks say what it needs
            hint = suggest(name.lower(), self._catalog.tools, "tools")
            raise Where(line, end=len(name)).error(f"there is no tool {name!r}. {hint}")
        names = list(tool.parameters["properties"])
        if (given := _json_object(text)) is not None and (
            given.keys() <= set(names) or not names or len(names) > 1 or _takes_text(tool, names[0])
        ):
            values = [
                ast.keyword(key, self._argument(line, tool, key, _literal(v))) for key, v in given.items()
            ]
            call = ast.Call(ast.Name(tool.name), [], values)
            return _References(self, line).visit(call) if line.style in _IN_TEXT else call
        if not names and text.strip() in ("", "None", "null"):
            return _call(tool.name)
        single = len(tool.parameters.get("required", ())) <= 1
        quoted = re.fullmatch(r"""\s*(?:"[^"]*"|'[^']*')\s*""", text)
        if (
            not (names and single and _takes_text(tool, names[0]))
            or quoted
            or text.startswith(f"{names[0]}=")
        ):
            try:
                call_node = self._expression(line, f"{tool.name}({text})")
            except PlanError:
                if not single:
                    raise
            else:
                words = (
                    n.id
                    for a in getattr(call_node, "args", ())
                    for n in ast.walk(a)
                    if isinstance(n, ast.Name)
                )
                if not single or all(
                    word in self._known or word in ("true", "false", "null") for word in words
                ):
                    return call_node
        return _call(
            tool.name, self.template(line, text.strip(), as_text=bool(names) and _takes_text(tool, names[0]))
        )

    def template(self, line: Line, text: str, *, as_text: bool = False) -> ast.expr:
        """`text`, with each reference to an earlier step replaced by that step's value."""
        parts: list[ast.expr] = []
        position = 0
        for match in _IN_TEXT[line.style].finditer(text) if line.style in _IN_TEXT else ():
            label = match[1] or match[3]
            if label not in self._known:
                if match[0] == f"${label}":
                    continue
                raise Where(line).error(f"{match[0]} refers to a step that does not come before this one.")
            value, end = self._with_fields(label, match, text)
            if (match.start(), end) == (0, len(text)) and not as_text:
                return value
            parts += [
                ast.Constant(text[position : match.start()]),
                ast.FormattedValue(value, -1, None),
            ]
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


class _References(ast.NodeTransformer):
    def __init__(self, dialects: Dialects, line: Line) -> None:
        self._dialects = dialects
        self._line = line

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if re.fullmatch(r"_E?\d+", node.id):
            node.id = node.id[1:]
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str):
            return node
        return ast.copy_location(self._dialects.template(self._line, node.value), node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return node  # in f"${total}" the dollar is money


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
            value = load(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, dict) else None
    return None


def _takes_text(tool: AnyTool, name: str) -> bool:
    schema = resolve(tool.parameters["properties"].get(name), tool.parameters)
    return schema.get("type") == "string" and "format" not in schema
