"""A GBNF grammar for the next line of a plan, for models that can be held to one.

No grammar for a whole plan can say "a variable that has been assigned, and has this field". One
for a single line can simply list them, so it is made anew from what the checks know by then.

The rules for literals come from each argument's JSON Schema. Types, choices, lengths, dates and simple bounds
are enforced. A `pattern`, or any other bound, is left to the checks, and so to a repair.
"""

import functools
import json
import keyword
import math
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from planstream.compiler.catalog import RESERVED
from planstream.compiler.check.parser import Parser
from planstream.compiler.ir import If
from planstream.compiler.shapes import Shape
from planstream.workers.contracts.contract import Schema, resolve
from planstream.workers.tool import AnyTool

LITERALS = {
    "letter": r'[^"\\\n\r\x00]',
    "unbraced": r'[^"\\\n\r\x00{}]',
    "text": r'"\"" letter{0,300} "\""',
    "positive": "[1-9] [0-9]{0,14}",
    "whole": '"-"? ("0" | positive)',
    "decimal": 'whole ("." [0-9]{1,8})?',
    "day": '[12] [0-9]{3} "-" ("0" [1-9] | "1" [0-2]) "-" ("0" [1-9] | [12] [0-9] | "3" [01])',
    "clock": '([01] [0-9] | "2" [0-3]) ":" [0-5] [0-9] ":" [0-5] [0-9]',
    "name-end": "[a-z0-9_]{0,24}",
}
_FORMATS = {"date": "day", "time": "clock", "date-time": 'day "T" clock'}
MAX_LISTED_NUMBERS = 128


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def one_of(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


def literal_rule(schema: Any, root: Schema, depth: int = 0) -> str:
    schema = resolve(schema, root)
    kind = schema.get("type")
    if "enum" in schema or "const" in schema:
        return one_of(quoted(quoted(value)) for value in schema.get("enum") or [schema.get("const")])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return one_of(literal_rule(option, root, depth) for option in options)
    if isinstance(kind, list):
        return one_of(literal_rule({**schema, "type": one}, root, depth) for one in kind)
    if kind == "string":
        least = min(schema.get("minLength", 0), 300)
        inside = (
            _FORMATS.get(schema.get("format", ""))
            or f"letter{{{least},{min(schema.get('maxLength', 300), 300)}}}"
        )
        return f'"\\"" {inside} "\\""'
    if kind in ("integer", "number"):
        return _number(schema)
    if kind == "array":
        return _array(schema, root, depth + 1) if depth < 4 else '"[]"'
    if kind == "object":
        return _object(schema, root, depth + 1) if depth < 4 else '"{}"'
    return {"boolean": '("True" | "False")', "null": '"None"'}.get(str(kind), "(text | decimal)")


def _number(schema: Schema) -> str:
    low = max(math.ceil(schema.get("minimum", -1e18)), math.floor(schema.get("exclusiveMinimum", -1e18)) + 1)
    high = min(math.floor(schema.get("maximum", 1e18)), math.ceil(schema.get("exclusiveMaximum", 1e18)) - 1)
    if schema["type"] == "integer":
        if 0 <= high - low < MAX_LISTED_NUMBERS:
            return one_of(f'"{number}"' for number in range(low, high + 1))
        return "whole" if low < 0 else '("0" | positive)' if low == 0 else "positive"
    return "decimal" if low < 0 else '("0" | positive) ("." [0-9]{1,8})?'


def _array(schema: Schema, root: Schema, depth: int) -> str:
    if "prefixItems" in schema:
        return (
            '"[" ' + ' ", " '.join(literal_rule(item, root, depth) for item in schema["prefixItems"]) + ' "]"'
        )
    item = literal_rule(schema.get("items"), root, depth)
    least = schema.get("minItems", 0)
    most = max(min(schema.get("maxItems", 20), 20), least, 1)
    return f'"[" ({item} (", " {item}){{{max(least - 1, 0)},{most - 1}}}){"" if least else "?"} "]"'


def _object(schema: Schema, root: Schema, depth: int) -> str:
    fields = schema.get("properties")
    if not fields:
        entry = f'text ": " {literal_rule(schema.get("additionalProperties"), root, depth)}'
        return f'"{{" ({entry} (", " {entry}){{0,9}})? "}}"'
    names = [name for name in fields if name in schema.get("required", ())] or list(fields)[:1]
    entries = {
        name: f"{quoted(quoted(name) + ': ')} {literal_rule(field, root, depth)}"
        for name, field in fields.items()
    }
    optional = " ".join(f'(", " {entries[name]})?' for name in fields if name not in names)
    return '"{" ' + ' ", " '.join(entries[name] for name in names) + f' {optional} "}}"'


MAX_LINES = 24  # a small model that has lost its way would never stop
MAX_BLOCKS = 2
MAX_LISTS = 3  # that a comprehension may go over: each needs its own copy of the rules
INDENT = "    "


def next_line_grammar(parser: Parser, tools: Sequence[AnyTool]) -> str | None:
    """Return the grammar for the next line of a plan over these tools, or None once the plan has ended."""
    if parser.root.closed:
        return None
    extracts = "extract" in parser.symbols.catalog.supplied
    shapes = {name: shape for name, shape in parser.symbols.shapes.items() if name.isidentifier()}
    paths = [path for name, shape in shapes.items() for path in _paths(name, shape)]
    lists = [(path, shape) for path, shape in paths if shape.kind == "array"][-MAX_LISTS:]
    rules = {
        **LITERALS,
        "name": _name_rule([*(tool.name for tool in tools), *(() if parser.open else shapes)]),
        **_Expressions("", paths, tools, extracts).rules,
    }

    values = ["value", '"[]"']
    item = next(name for name in ("x", "item", *(f"x{i}" for i in range(len(shapes)))) if name not in shapes)
    for i, (path, shape) in enumerate(lists):
        rules |= _Expressions(f"in{i}-", [*paths, *_paths(item, shape.element)], tools, extracts).rules
        values.append(f'"[" in{i}-value {quoted(f" for {item} in {path}")} (" if " in{i}-test)? "]"')
    steps = [f'name " = " {one_of(values)}']
    if any(tool.effect != "read" for tool in tools):
        steps.append("call")
    for name, shape in shapes.items() if parser.open else ():  # only a block has a reason to accumulate
        if shape.kind == "array":
            steps.append(f'{quoted(f"{name}.append(")} value ")"')
        elif shape.kind in ("integer", "number"):
            steps.append(f"{quoted(f'{name} += ')} {'(number | call)' if tools else 'number'}")
    if paths and len(parser.open) < MAX_BLOCKS:
        steps += ['"if " test ":"', *(f'"for " name {quoted(f" in {path}:")}' for path, _ in lists)]
    endings = ['"answer(" (string | any) ")"' if paths else '"answer(" string ")"']
    endings += ['"join(" (any (", " any){0,7})? ")"'] if paths else []
    rules |= {"ending": one_of(endings), "step": one_of([*steps, "ending"])}
    rules["root"] = f'{one_of(_lines(parser))} "\\n"'
    return _written(rules)


def turn_grammar(tools: Sequence[AnyTool]) -> str:
    """Return the grammar for one turn of ReAct in text: a thought, and then one call or the answer."""
    actions = ['"Finish[" [^\\n\\]]{1,300} "]"', *(["call"] if tools else [])]
    rules = {
        **LITERALS,
        **_Expressions("", [], tools, extracts=False).rules,
        "root": f'"Thought: " [^\\n]{{1,300}} "\\nAction: " {one_of(actions)} "\\n"',
    }
    return _written(rules)


def _written(rules: Mapping[str, str]) -> str:
    return "\n".join(f"{name} ::= {body}" for name, body in rules.items())


def _lines(parser: Parser) -> Iterator[str]:
    """What may come at each indent."""
    blocks = [block for block in parser.open if not block.inline]
    too_long = parser.symbols.line.number >= MAX_LINES
    if blocks and blocks[-1].indent is None:
        yield f"{quoted(blocks[-1].header.indent + INDENT)} {'ending' if too_long else 'step'}"
    elif too_long:
        yield "ending"
    else:
        yield "step"
        for block in blocks:
            yield f"{quoted(block.indent or '')} step"
            if isinstance(block.statement, If) and block.block is block.statement.body:
                yield f'{quoted(block.header.indent)} ("else:" | "elif " test ":")'


def _paths(text: str, shape: Shape, depth: int = 0) -> Iterator[tuple[str, Shape]]:
    yield text, shape
    if depth < 3 and shape.kind == "array":
        yield from _paths(f"{text}[0]", shape.element, depth + 1)
    for name, field in (shape.fields or {}).items() if depth < 3 else ():
        if re.fullmatch(r"[a-zA-Z]\w*", name) and not keyword.iskeyword(name):
            yield from _paths(f"{text}.{name}", field, depth + 1)


class _Expressions:
    """The grammar rules for expressions over the given variables and fields (`paths`).

    Each rule's name starts with `prefix`.
    """

    def __init__(
        self, prefix: str, paths: list[tuple[str, Shape]], tools: Sequence[AnyTool], extracts: bool
    ) -> None:
        self._prefix = prefix
        self._of_kind: dict[str, list[str]] = defaultdict(list)
        for text, shape in paths:
            self._of_kind[shape.kind].append(quoted(text))
        p, refs = prefix, self._references
        known = [quoted(text) for text, _ in paths]
        numbers = ["decimal", *refs("integer", "number")]
        if arrays := self._of_kind["array"]:
            numbers.append(f'("len(" | "sum(" | "min(" | "max(") {one_of(arrays)} ")"')
        self.rules = {
            f"{p}term": one_of(numbers),
            f"{p}sum": f'{p}term (" " [-+*/] " " {p}term){{0,3}}',
            f"{p}number": f'{p}sum | "round(" {p}sum (", " [0-9])? ")"'
            f' | ("min(" | "max(") {p}sum ", " {p}sum ")"',
            f"{p}string": "text",
        }
        values = [f"{p}string", f"{p}number"]
        if known:
            formatted = f'{p}any | {p}sum (":" ","? "." [0-9] "f")?'
            self.rules |= {
                f"{p}any": one_of(known),
                f"{p}string": f'text | "f\\"" (unbraced | "{{" ({formatted}) "}}"){{1,300}} "\\""',
                f"{p}test": f'"not "? {p}any | {p}sum " " ("<" | ">" | "<=" | ">=" | "==" | "!=") " " {p}sum'
                f' | {p}any " " ("==" | "!=") " " text | text " in " {p}any',
                f"{p}plain": f"text | {p}term | {p}any",
            }
            values += [f"{p}any", f'{p}plain " if " {p}test " else " {p}plain']
        if tools:
            self.rules[f"{p}call"] = one_of(map(self._call, tools))
            values += [f"{p}call", f'"attempt(" {p}call ", " ("None" | text | decimal) ")"']
        if known and extracts:
            values.append(f'"extract(" {p}any ", " name "=" ("str" | "int" | "float" | "bool") ")"')
        for text, shape in paths:
            if fields := [quoted(f', "{name}"') for name in shape.fields or () if name.isidentifier()]:
                values.append(f'{quoted(f"keep({text}")} {one_of(fields)}{{1,4}} ")"')
        self.rules[f"{p}value"] = one_of(values)

    def _references(self, *kinds: str) -> list[str]:
        return [text for kind in (*kinds, "any") for text in self._of_kind[kind]]

    def _call(self, tool: AnyTool) -> str:
        schema = tool.parameters
        required = [name for name in schema["properties"] if name in schema.get("required", ())]
        optional = [name for name in schema["properties"] if name not in required]
        written = {
            name: f"{quoted(f'{name}=')} {self._argument(field, schema)}"
            for name, field in schema["properties"].items()
        }

        def later(names: Iterable[str]) -> str:
            return " ".join(f'(", " {written[name]})?' for name in names)

        if required:
            arguments = ' ", " '.join(written[name] for name in required) + " " + later(optional)
        else:
            starts = [f"{written[name]} {later(optional[i + 1 :])}" for i, name in enumerate(optional)]
            arguments = f"{one_of(starts)}?" if starts else ""
        return f'{quoted(f"{tool.name}(")} {arguments} ")"'

    def _argument(self, field: Any, root: Schema) -> str:
        options = [resolve(option, root) for option in resolve(field, root).get("anyOf") or [field]]
        kinds = {str(option.get("type", "any")) for option in options}
        kinds |= {"integer"} if "number" in kinds else set()
        references = self._references(*sorted(self._of_kind if "any" in kinds else kinds))
        # An arithmetic expression starts with a variable: a literal alone is checked against its bounds.
        if kinds & {"integer", "number"} and (numbers := self._references("integer", "number")):
            references.append(f'{one_of(numbers)} (" " [-+*/] " " {self._prefix}term){{1,3}}')
        return one_of([literal_rule(field, root), *dict.fromkeys(references)])


def _name_rule(taken: Iterable[str]) -> str:
    """A lower-case name that is no keyword and not `taken`: a small model rebinds only by mistake."""
    tree: dict[str, Any] = {}
    for word in (*keyword.kwlist, *RESERVED, "true", "false", "null", *taken):
        if re.fullmatch(r"[a-z][a-z0-9_]*", word):
            functools.reduce(lambda branch, letter: branch.setdefault(letter, {}), word, tree)[""] = {}

    def rest(branch: Mapping[str, Any], alphabet: str) -> str:
        others = "".join(letter for letter in alphabet if letter not in branch)
        options = [f"[{others}] name-end"] if others else []
        for letter, below in branch.items():
            if letter:
                ending = rest(below, string.ascii_lowercase + string.digits + "_")
                options.append(f'"{letter}" {ending}{"" if "" in below else "?"}')
        return one_of(options)

    return rest(tree, string.ascii_lowercase)
