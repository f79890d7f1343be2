"""What a stored run remembers of its tools, so that it can tell which changes of a deploy matter to it.

An outline has the names and types of a tool's arguments and result at every depth, and how it is treated. It
has no wording, which changes with docstrings and with pydantic's releases. Only the tools that a run has used
or named are outlined, so any other may come, go or change.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.stores.tables import Entry
from planstream.workers.contracts.contract import Schema, resolve
from planstream.workers.tool import AnyTool

Outline = dict[str, Any]
Fields = dict[str, dict[str, Any]]  # by a path such as "item.price": its types, and whether it is required

_TREATMENT = ("effect", "approval", "untrusted")


class Outlines:
    """The outlines of one run. Those of a recipe or a nested agent are kept under the name of its call."""

    def __init__(self, stored: dict[str, dict[str, Outline]], write: Callable[[Entry], None]) -> None:
        self._stored = stored
        self._write = write
        self._catalogs: dict[str, Catalog] = {}

    def changes(self, owner: str, catalog: Catalog) -> list[str]:
        """Take up these tools, and say in words how they differ from those that were used before."""
        self._catalogs[owner] = catalog
        return [
            change
            for name, before in self._stored.get(owner, {}).items()
            for change in _changes(name, before, catalog.tools.get(name))
        ]

    def note(self, workspace: Workspace, name: str) -> None:
        owner = _owner_of(workspace)
        catalog, known = self._catalogs.get(owner), self._stored.setdefault(owner, {})
        if name not in known and catalog and (tool := catalog.tools.get(name)):
            known[name] = outline_of(tool)
            self._write({"type": "tool", "owner": owner, "name": name, "outline": known[name]})

    def note_named_in(self, workspace: Workspace, text: str) -> None:
        """A plan may name a tool in a step that it has not reached, and must still pass its checks."""
        for name in dict.fromkeys(re.findall(r"\w[\w.-]*", text)):
            self.note(workspace, name)


def _owner_of(workspace: Workspace) -> str:
    while workspace.outer and not workspace.caller:
        workspace = workspace.outer
    return f"{workspace.caller.name}/" if workspace.caller else ""


def outline_of(tool: AnyTool) -> Outline:
    parameters, returns = tool.parameters, tool.contract.returns
    return {
        "order": list(parameters.get("properties", ())),
        "arguments": _fields(parameters, "arguments"),
        "result": _fields(returns, "result"),
        "effect": None if tool.is_unmarked else tool.effect,
        "approval": bool(tool.approval),
        "untrusted": tool.untrusted,
    }


def _fields(root: Schema, name: str) -> Fields:
    fields: Fields = {}
    seen: set[int] = set()

    def visit(schema: Any, path: str, required: bool) -> None:
        schema = resolve(schema, root)
        field = fields.setdefault(path, {"types": [], "required": required})
        kinds = schema.get("type", [])
        field["types"] = sorted({*field["types"], *([kinds] if isinstance(kinds, str) else kinds)})
        if not schema or id(schema) in seen:  # a record is outlined where it first appears
            return
        seen.add(id(schema))
        for option in (part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())):
            visit(option, path, required)
        parts, needed = schema.get("properties", {}), schema.get("required", ())
        for key in sorted(parts, key=lambda key: key not in needed):
            visit(parts[key], f"{path}.{key}", key in needed)
        for index, part in enumerate(schema.get("prefixItems", ())):
            visit(part, f"{path}.{index}", index < schema.get("minItems", 0))
        for part in (schema.get("items"), schema.get("additionalProperties")):
            if isinstance(part, dict):
                visit(part, f"{path}[]", False)

    visit(root, name, True)
    return fields


def _changes(name: str, before: Outline, tool: AnyTool | None) -> Iterator[str]:
    if tool is None:
        yield f"{name} is gone"
        return
    now = outline_of(tool)
    if before["effect"] is None:  # it was taken for a write, which is safe whatever it is now said to be
        now["effect"] = None
    problems = [
        f"its `{option}` was {before[option]!r}" for option in _TREATMENT if before[option] != now[option]
    ]
    for part in ("arguments", "result"):
        problems += _field_changes(before[part], now[part], may_widen=part == "arguments")
    if not problems and now["order"][: len(before["order"])] != before["order"]:
        problems.append("its parameters have moved, and a plan may pass them by position")
    if problems:
        yield f"{name} has changed ({', '.join(problems)})"


def _field_changes(before: Fields, now: Fields, *, may_widen: bool) -> Iterator[str]:
    for path in {**before, **now}:
        old, new, parent = before.get(path), now.get(path), re.sub(r"(\.[^.[]*|\[\])$", "", path)
        if parent not in before or parent not in now:  # it came or went with what holds it
            continue
        if new is None:
            yield f"{path} is gone"
        elif new["required"] and not (old and old["required"]):
            yield f"{path} is {'now' if old else 'new and'} required"
        elif old and old["types"] != new["types"] and not (may_widen and {*old["types"]} < {*new["types"]}):
            yield f"{path} was {' or '.join(old['types']) or 'of any type'}"
