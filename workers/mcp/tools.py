"""Makes planstream tools of those that an MCP server lists, and values of their results."""

import base64
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import mcp

from planstream.workers.context import Context
from planstream.workers.contracts.contract import Schema
from planstream.workers.contracts.json_schema import SchemaContract
from planstream.workers.images import Image
from planstream.workers.mcp.settings import ServerSettings, plain_name
from planstream.workers.tool import CONTEXT, AnyTool, Tool

CallTool = Callable[[str, dict[str, Any], Context | None], Awaitable[mcp.types.CallToolResult]]

_RESULT = "#/properties/result"
_WRAPPER = "wrapper_of_result"
ANY_OUTPUT_SINCE = "2026-07-28"  # before this version of the protocol, a structured result is an object


def tools_from(listed: Sequence[mcp.types.Tool], server: ServerSettings, call: CallTool) -> list[AnyTool]:
    _check_names(server, [spec.name for spec in listed])
    wanted = [
        spec
        for spec in listed
        if any(_matches(spec.name, pattern) for pattern in server.include)
        and not any(_matches(spec.name, pattern) for pattern in server.exclude)
    ]
    tools, taken = [], {spec.name for spec in wanted}
    for spec in wanted:
        name = plain_name(spec.name) or "_"
        while name != spec.name and name in taken:  # both "files/read" and "files_read"
            name += "_"
        taken.add(name)
        tools.append(_tool(spec, server, call, {"name": name, **_options(spec, server)}))
    return tools


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _check_names(server: ServerSettings, names: Sequence[str]) -> None:
    """A misspelt name would leave a tool without the approval, or the exclusion, that was meant for it."""
    for pattern in (*server.options, *server.include, *server.exclude):
        if pattern != "*" and not any(_matches(name, pattern) for name in names):
            problem = f"MCP server {server.name!r} has no tool {pattern!r}. It has: {', '.join(names)}"
            if pattern in server.options and set(pattern).isdisjoint("*?["):
                raise ValueError(problem)
            server._warn_once(problem)


def _options(spec: mcp.types.Tool, server: ServerSettings) -> dict[str, Any]:
    """The server's hints, under the options for "*", under those of other patterns, under the tool's own."""
    options: dict[str, Any] = {}
    hints = spec.annotations
    if hints and {hints.read_only_hint, hints.destructive_hint, hints.idempotent_hint} != {None}:
        options = {
            "effect": "read" if hints.read_only_hint else "write",
            "idempotent": bool(hints.idempotent_hint),
        }
    for pattern in sorted(server.options, key=lambda pattern: (pattern == spec.name, pattern != "*")):
        if _matches(spec.name, pattern):
            options |= server.options[pattern]
    return options


def _tool(
    spec: mcp.types.Tool, server: ServerSettings, call_tool: CallTool, options: dict[str, Any]
) -> AnyTool:
    declared = spec.output_schema or {}
    # A structured result is an object, so servers wrap a list or a number as {"result": ...}.
    wrapped = isinstance(fields := declared.get("properties"), dict) and list(fields) == ["result"]

    async def call(**arguments: Any) -> Any:
        context = arguments.pop(CONTEXT, None)
        result = await call_tool(spec.name, arguments, context)
        values, structured = [_value(block) for block in result.content], result.structured_content
        if structured is not None and (declared or not any(isinstance(value, Image) for value in values)):
            return structured["result"] if wrapped else structured
        return values[0] if len(values) == 1 else values or None

    tool: AnyTool = Tool(call, **options)
    tool.own_contract = contract = _contract(spec, _unwrapped(declared) if wrapped else declared, server)
    contract.context_parameter = CONTEXT
    tool.in_blocks = True
    return tool


def _contract(spec: mcp.types.Tool, returns: Schema, server: ServerSettings) -> SchemaContract:
    """A schema that cannot be read is not enforced. The server checks its own arguments in any case."""

    def is_readable(parameters: Schema, result: Schema) -> bool:
        try:
            return bool(SchemaContract(spec.name, "", parameters, result))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            server._warn_once(f"MCP server {server.name!r}: {error}. That schema is not enforced.")
            return False

    description, parameters = spec.description or "", spec.input_schema
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        return SchemaContract(spec.name, description, parameters, returns)
    parameters = parameters if is_readable(parameters, {}) else _names_alone(parameters)
    return SchemaContract(spec.name, description, parameters, returns if is_readable({}, returns) else {})


def _names_alone(schema: Schema) -> Schema:
    """Each argument allows any value, and its description is all that the server said of it."""
    fields = schema.get("properties") or {}
    return {
        "properties": {name: {"description": json.dumps(field)} for name, field in fields.items()},
        "required": list(dict.fromkeys(schema.get("required") or ())),
        "additionalProperties": True,
    }


def _unwrapped(wrapper: Schema) -> Schema:
    """The schema of `result`, with each reference still leading where it did."""
    reaches_outside = False

    def moved(part: Any) -> Any:
        nonlocal reaches_outside
        if isinstance(part, list):
            return list(map(moved, part))
        if not isinstance(part, dict):
            return part
        part = {key: moved(item) for key, item in part.items()}
        if isinstance(target := part.get("$ref"), str) and (target == "#" or target.startswith("#/")):
            if f"{target}/".startswith(f"{_RESULT}/"):
                part["$ref"] = "#" + target.removeprefix(_RESULT)
            elif not target.startswith(("#/$defs/", "#/definitions/")):
                part["$ref"], reaches_outside = f"#/$defs/{_WRAPPER}{target[1:]}", True
        return part

    wrapper = moved(wrapper)
    schema = dict(inner) if isinstance(inner := wrapper["properties"]["result"], dict) else {}
    for key in ("$defs", "definitions"):
        if isinstance(wrapper.get(key), dict):
            schema[key] = {**schema.get(key, {}), **wrapper.pop(key)}
    if "$schema" in wrapper:
        schema["$schema"] = wrapper.pop("$schema")
    if reaches_outside:
        schema["$defs"] = {**schema.get("$defs", {}), _WRAPPER: wrapper}
    return schema


def _value(block: Any) -> Any:
    if block.type == "image":
        return Image(base64.b64decode(block.data), block.mime_type)
    resource = block.resource if block.type == "resource" else None
    if resource and hasattr(resource, "blob") and (resource.mime_type or "").startswith("image/"):
        return Image(base64.b64decode(resource.blob), resource.mime_type)
    if block.type != "text":
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    if block.text.lstrip().startswith(("{", "[")):  # so that a plan can use its fields
        with suppress(ValueError, RecursionError):
            return json.loads(block.text)
    return block.text


def mended(listed: dict[str, Any], version: str) -> dict[str, Any]:
    """A listed tool, without the faults of its schemas for which the SDK would refuse the whole list."""
    schema = dict(given) if isinstance(given := listed.get("inputSchema"), dict) else {}
    if "properties" in schema:
        fields = schema["properties"] if isinstance(schema["properties"], dict) else {}
        schema["properties"] = {name: f if isinstance(f, dict | bool) else {} for name, f in fields.items()}
    if not _is_names(schema.get("required", [])):
        del schema["required"]
    tool = {**listed, "inputSchema": {**schema, "type": "object"}}
    output = tool.get("outputSchema")
    if not isinstance(output, dict) or (version < ANY_OUTPUT_SINCE and not _is_object(output)):
        tool.pop("outputSchema", None)
    return tool


def _is_object(schema: Schema) -> bool:
    fields = schema.get("properties", {})
    has_fields = isinstance(fields, dict) and all(isinstance(field, dict | bool) for field in fields.values())
    return schema.get("type") == "object" and has_fields and _is_names(schema.get("required", []))


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)
