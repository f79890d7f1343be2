"""Finds the changes of a deploy that matter to a run of format 1, which kept one digest for each tool."""

from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.resume.encoding import digest
from planstream.resume.past import Past
from planstream.workers.tool import AnyTool


def changes_since(past: Past, owner: str, catalog: Catalog) -> list[str]:
    before = past.choices.get(f"{owner}tools", {}) if owner else (past.header or {})["tools"]
    changed = [
        name
        for name, outline in before.items()
        if name not in catalog.tools or outline not in map(digest, _outlines(catalog.tools[name]))
    ]
    text = _text_of(past) if changed else ""
    return [
        f"{name} {'has changed' if name in catalog.tools else 'is gone'}" for name in changed if name in text
    ]


def _text_of(past: Past) -> str:
    """All the text in which the run may have named a tool."""
    said = (chunk for trail in past.trails.values() for chunk in (trail.outcome or {}).get("said", ()))
    replies = "".join(chunk if isinstance(chunk, str) else f" {chunk[0]} " for chunk in said)
    choices = [value for key, value in past.choices.items() if not key.endswith("/tools")]
    return f"{replies} {(past.header or {}).get('plan')} {choices} {[node for node, _ in past.trails]}"


def _outlines(tool: AnyTool) -> list[list[Any]]:
    """Its outline, and each that it would have had before its last optional fields were added."""
    schema, returns = tool.parameters, tool.contract.returns
    required = sorted(schema.get("required", ()))
    return [
        [arguments, required, result, returns.get("type"), effect, bool(tool.approval), tool.untrusted]
        for effect in (None, tool.effect)
        for arguments in _earlier_fields(schema)
        for result in _earlier_fields(returns)
    ]


def _earlier_fields(schema: dict[str, Any]) -> list[list[Any]]:
    properties = schema.get("properties", {}).items()
    versions = [[[name, part.get("type") if isinstance(part, dict) else None] for name, part in properties]]
    while versions[-1] and versions[-1][-1][0] not in schema.get("required", ()):
        versions.append(versions[-1][:-1])
    return versions
