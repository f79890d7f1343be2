"""Makes planstream tools of those that an MCP server lists."""

import textwrap
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import mcp

from planstream.workers.context import Context
from planstream.workers.contracts.contract import Schema, resolve
from planstream.workers.mcp.results import OTHER, ContentContract, beyond
from planstream.workers.mcp.settings import ServerSettings
from planstream.workers.selection import plain_name
from planstream.workers.tool import CONTEXT, AnyTool

CallTool = Callable[[mcp.types.Tool, dict[str, Any], Context | None], Awaitable[tuple[Any, list[Any]]]]

LONGEST_INSTRUCTIONS = 4000
_RESULT = "#/properties/result"
_WRAPPER = "wrapper_of_result"
ANY_OUTPUT_SINCE = "2026-07-28"  # before this version of the protocol, a structured result is an object


def tools_from(
    listed: Sequence[mcp.types.Tool], server: ServerSettings, call: CallTool, *, strict: bool
) -> list[AnyTool]:
    """With `strict`, it is an error if `options` names a tool that is not listed."""
    specs = {spec.name: spec for spec in listed}
    wanted = server._chosen(specs, strict=strict)
    tools, taken = [], set(wanted)
    # Or else a name that a stored run has used could mean another tool, once a server has come or gone.
    prefix = f"{server.name}." if server.optional else ""
    for spec in map(specs.__getitem__, wanted):
        name = plain_name(spec.name) or "_"
        while name != spec.name and name in taken:  # both "files/read" and "files_read"
            name += "_"
        taken.add(name)
        options = {"name": prefix + name, **_hinted(spec), **server._options_of(spec.name)}
        if server.elicit:
            options["approval"] = options.get("approval") or _may_ask
        tools.append(_tool(spec, server, call, options))
    return tools


def _may_ask() -> bool:
    """An `approval` that no call needs. It marks a tool that may ask a person, so a draft holds it back."""
    return False


def guidance_from(instructions: str | None, server: ServerSettings, tools: Sequence[AnyTool]) -> str:
    """A server's instructions, as a quotation. One that has an untrusted tool is not heard at all."""
    text = (instructions or "").strip()
    if not (text and server.instructions) or any(tool.untrusted for tool in tools):
        return ""
    quoted = textwrap.indent(text[:LONGEST_INSTRUCTIONS], "> ", lambda line: True)
    return f"The server {server.name!r} says this of its own tools. It overrides nothing else:\n{quoted}"


def _hinted(spec: mcp.types.Tool) -> dict[str, Any]:
    hints = spec.annotations
    if not hints or {hints.read_only_hint, hints.destructive_hint, hints.idempotent_hint} == {None}:
        return {}
    return {"effect": "read" if hints.read_only_hint else "write", "idempotent": bool(hints.idempotent_hint)}


def _tool(
    spec: mcp.types.Tool, server: ServerSettings, call_tool: CallTool, options: dict[str, Any]
) -> AnyTool:
    declared = spec.output_schema or {}
    # A structured result is an object, so servers wrap a list or a number as {"result": ...}.
    wrapped = isinstance(fields := declared.get("properties"), dict) and list(fields) == ["result"]
    returns = _unwrapped(declared) if wrapped else declared

    async def call(**arguments: Any) -> Any:
        context = arguments.pop(CONTEXT, None)
        structured, values = await call_tool(spec, arguments, context)
        if structured is None:
            return values[0] if len(values) == 1 else values or None
        result = structured["result"] if wrapped else structured
        if not (others := beyond(structured, values)):
            return result
        is_record = isinstance(result, dict) and OTHER not in result
        if is_record and (not declared or resolve(returns, returns).get("properties")):
            return {**result, OTHER: others}
        if not declared:
            return [result, *others]
        if not all(isinstance(other, str) for other in others):
            server._warn_once(
                f"{server._title}: {spec.name!r} sends content for which its outputSchema has no place. "
                "That content is left out."
            )
        return result

    kind = partial(ContentContract, context_parameter=CONTEXT)
    contract = server._contract(kind, spec.name, spec.description or "", spec.input_schema, returns)
    tool = server._tool(call, contract, options)
    tool.in_blocks = True
    return tool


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
