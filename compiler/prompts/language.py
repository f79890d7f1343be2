"""Tells a model the plan language and its tools. The text depends on nothing else, so it caches."""

import json
from collections.abc import Iterable
from typing import Any

from planstream.compiler.compute.functions import BUILTINS
from planstream.workers.contracts.contract import Schema, resolve
from planstream.workers.tool import AnyTool

SYNTAX = f"""\
A plan may not use import, def, while, try, break, continue, or assignment to a field or an item.
It may use:
- assignment, if/elif/else, for, xs.append(x), +=, comprehensions, conditionals, operators, f-strings
- x.field, x[key], slices, the methods of str, and get, keys, values and items of dict
- {", ".join(BUILTINS)}; a lambda only as key=
- attempt(expression, default): the default if the expression fails
- keep(x, "id", "items.sku"): only those fields of x, through lists too
"""

LANGUAGE = f'''\
You complete tasks by writing a plan: a short program, in a subset of Python, that calls the tools below.
Each call starts as soon as you have written it and its inputs exist. Independent calls run at the same time.
You see no results while you write, so pass them on through variables. Reply with the plan alone.

{SYNTAX}\
- extract(x, year=int, city=str, late=bool): a model reads just those fields out of the text x

End the plan with one of:
- answer(x), if you can build the final answer from the results without reading them. This is fastest.
- join(a, b.title), if the results must be read to answer, or to decide what comes next. Name only those.

An example, with tools that you do not have:
found = find_flights(origin="LIS", to="OSL")
fares = {{f.code: get_fare(code=f.code) for f in found if f.seats > 0}}
if not fares:
    answer("No flight has a free seat.")
best = min(fares, key=lambda code: fares[code])
answer(f"The cheapest flight is {{best}}, at {{fares[best]:.2f}} euros.")

If the task needs no tool, reply with the answer in plain words.
To show code in an answer, use answer("""...""").
'''

_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def describe_tools(tools: Iterable[AnyTool], *, brief: bool = False) -> str:
    """Each tool as a signature and a comment. If `brief`, the comment is only its first line."""
    return "\n".join(_describe_tool(tool, brief) for tool in tools) or "(none)"


def _describe_tool(tool: AnyTool, brief: bool) -> str:
    schema = tool.parameters
    parameters, notes = [], tool.description.splitlines()
    for name, field in schema["properties"].items():
        field = field if isinstance(field, dict) else {}
        default = repr(field["default"]) if "default" in field else "..."
        optional = "" if name in schema.get("required", ()) else f" = {default}"
        parameters.append(f"{name}: {type_text(field, schema)}{optional}")
        if "description" in field:
            notes += f"{name}: {field['description']}".splitlines()
    returns = tool.contract.returns
    signature = f"{tool.name}({', '.join(parameters)})" + (
        f" -> {type_text(returns, returns)}" if returns else ""
    )
    if brief:
        return f"{signature}  # {notes[0]}" if notes else signature
    if tool.effect == "write":
        notes.append("Changes something: call it only if the task asks for that.")
    return "\n".join([signature, *(f"    # {note}" for note in notes if note.strip())])


def type_text(schema: Any, root: Schema, within: tuple[int, ...] = ()) -> str:
    """A schema as a Python type, with the fields of an object written out."""
    schema = resolve(schema, root)
    if id(schema) in within:
        return "{...}"
    within = (*within, id(schema))
    kind = schema.get("type")
    if "enum" in schema or "const" in schema:
        return " | ".join(
            json.dumps(v, ensure_ascii=False) for v in schema.get("enum") or [schema.get("const")]
        )
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(type_text(option, root, within) for option in options))
    if isinstance(kind, list):
        return " | ".join(type_text({**schema, "type": one}, root, within) for one in kind)
    if fields := schema.get("properties"):
        optional = fields.keys() - schema.get("required", fields)
        texts = (
            f"{n}{'?' * (n in optional)}: {type_text(field, root, within)}" for n, field in fields.items()
        )
        return "{" + ", ".join(texts) + "}"
    if kind == "array":
        if "prefixItems" in schema:
            return f"tuple[{', '.join(type_text(item, root, within) for item in schema['prefixItems'])}]"
        return f"list[{type_text(schema.get('items'), root, within)}]"
    if kind == "object":
        return f"dict[str, {type_text(schema.get('additionalProperties'), root, within)}]"
    if schema.get("format") in ("date", "date-time", "time"):
        return str(schema["format"]).replace("-", "")
    return _TYPE_NAMES.get(str(kind), "Any")
