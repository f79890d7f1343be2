"""The header of a stored run, which says what the run is so that its id cannot be used for another."""

from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.resume.encoding import digest
from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import Entry
from planstream.workers.tool import AnyTool

_MUST_MATCH = ("chat", "task", "plan", "history", "inputs_digest", "dialect", "strategy")


def tool_digests(catalog: Catalog) -> dict[str, str]:
    return {name: digest(_outline(tool)) for name, tool in catalog.tools.items()}


def _outline(tool: AnyTool) -> list[Any]:
    """Names alone, since a schema's wording changes with docstrings and with pydantic's releases."""
    schema, returns = tool.parameters, tool.contract.returns
    fields = _fields(schema), sorted(schema.get("required", ())), _fields(returns), returns.get("type")
    return [*fields, tool.effect, tool.approval, tool.untrusted]


def _fields(schema: dict[str, Any]) -> list[Any]:
    properties = schema.get("properties", {}).items()
    return [[name, part.get("type") if isinstance(part, dict) else None] for name, part in properties]


def check_same_run(run_id: str, before: Entry, now: Entry) -> None:
    for key in _MUST_MATCH:
        if before.get(key) != now.get(key):
            what = "other inputs" if key == "inputs_digest" else f"another {key}"
            raise JournalError(f"run {run_id!r} was started with {what}. Give the same, or a new run_id.")
    check_same_tools(run_id, before["tools"], now["tools"])


def check_same_tools(run_id: str, before: dict[str, str], now: dict[str, str]) -> None:
    changes = [
        f"{name} {'is new' if name not in before else 'is gone' if name not in now else 'has changed'}"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    ]
    if changes:
        raise JournalError(
            f"run {run_id!r} was started with other tools: {', '.join(changes)}. "
            "Finish it with the tools that it had, or use a new run_id."
        )
