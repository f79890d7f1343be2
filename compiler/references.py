"""References to earlier steps: LLMCompiler's `$1` and ReWOO's `#E1`, in code and inside strings."""

import ast
import re
from collections.abc import Mapping

from planstream.compiler.shapes import ANY, Shape
from planstream.compiler.source import Line, Where
from planstream.compiler.syntax import outside_strings

# In text, "$15" is a price unless there is such a step. "$1.50" and "$1,000" always are.
_IN_TEXT = {
    "numbered": re.compile(r"\$(?:\{(\d+)(?P<inside>(?:\.\w+)*)\}|(\d++)(?![.,]\d))"),
    "rewoo": re.compile(r"#(E\d+)"),
}
_IN_CODE = {"numbered": outside_strings(r"\$\{\d+\}|\$\d+"), "rewoo": outside_strings(r"#E\d+")}
_FIELD = re.compile(r"\.([a-zA-Z]\w*)")


class References(ast.NodeTransformer):
    """Those of one line. In a style that has none, nothing is changed."""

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
