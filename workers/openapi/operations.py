"""Finds the operations of a spec, and works out the arguments and the result of each one's tool."""

import keyword
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from planstream.workers.contracts.contract import Schema
from planstream.workers.openapi.schemas import Schemas, or_null
from planstream.workers.openapi.spec import Spec

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
STYLES = {  # the first is the default
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
_CLIENTS_OWN = ("accept", "authorization", "content-type", "content-length", "cookie", "host")


@dataclass(frozen=True, slots=True)
class Parameter:
    """Where one argument goes in a request, and how it is written there."""

    name: str
    place: str  # a key of `STYLES`, "body", or "field" for one field of the body
    style: str = "form"
    explode: bool = True
    is_json: bool = False


@dataclass(slots=True)
class Operation:
    """One method of one path, with its parameters by the name of the tool's argument."""

    method: str
    path: str
    server: str
    description: str
    siblings: Collection[str]  # the other paths that have this method
    parameters: dict[str, Parameter] = field(default_factory=dict)
    arguments: Schema = field(default_factory=dict)
    returns: Schema = field(default_factory=dict)
    body_type: str = ""
    body: dict[str, Any] = field(default_factory=dict)  # the spec's description of that type
    needs_body: bool = False
    files: Collection[str] = ()  # the fields of the body that are files
    accept: str = "*/*"


def is_json(media_type: str) -> bool:
    return bool(re.fullmatch(r"[^;]*[/+]json\s*(;.*)?", media_type, re.IGNORECASE))


def identifier(name: str) -> str:
    plain = re.sub(r"\W+", "_", name).strip("_") or "value"
    return f"n{plain}" if plain[0].isdigit() else plain + "_" * keyword.iskeyword(plain)


def parameter_of(name: str, place: str, given: dict[str, Any]) -> Parameter:
    if place not in STYLES:
        raise ValueError(f"its parameter {name!r} is in {place!r}, which is none of: {', '.join(STYLES)}")
    style = given.get("style", STYLES[place][0])
    if style not in STYLES[place]:
        raise ValueError(f"its {place} parameter {name!r} cannot have the style {style!r}")
    as_json = any(map(is_json, [*given.get("content", ()), given.get("contentType", "")]))
    return Parameter(name, place, style, given.get("explode", style == "form"), as_json)


def server_of(spec: Spec, *levels: dict[str, Any]) -> str:
    """The first server of the first of these levels to have any, or else that of the whole spec."""
    server: Any = next((part["servers"][0] for part in (*levels, spec.root) if part.get("servers")), {})
    url = server.get("url", "/")
    for name, variable in (server.get("variables") or {}).items():
        url = url.replace(f"{{{name}}}", str(variable["default"]))
    return str(urljoin(spec.uri, url))


def key_parameters(spec: Spec) -> set[tuple[str, str]]:
    """The place and the name, in lower case, of each parameter that the spec says holds a key."""
    schemes = map(spec.follow, ((spec.root.get("components") or {}).get("securitySchemes") or {}).values())
    return {(s.get("in", ""), s.get("name", "").lower()) for s in schemes if s.get("type") == "apiKey"}


def operations_in(spec: Spec) -> dict[str, tuple[str, str]]:
    """The method and the path of each operation, by the name of its tool."""
    found: dict[str, tuple[str, str]] = {}
    for path, given in (spec.root.get("paths") or {}).items():
        item = spec.follow(given) if path.startswith("/") else {}
        for method in filter(METHODS.__contains__, item):
            name = identifier(str(spec.follow(item[method]).get("operationId") or f"{method} {path}"))
            while name in found:
                name += "_"
            found[name] = method, path
    return found


def read_operation(spec: Spec, method: str, path: str, headers: Collection[str]) -> Operation:
    """`headers` are those that the user gives, and that a model therefore may not."""
    item = spec.follow(spec.root["paths"][path])
    given = spec.follow(item[method])
    said = dict.fromkeys(str(given.get(key) or "").strip() for key in ("summary", "description"))
    description = "\n".join(filter(None, said)) or f"{method.upper()} {path}"
    siblings = {other for other, its in spec.root["paths"].items() if other != path and method in (its or ())}
    operation = Operation(method.upper(), path, server_of(spec, given, item), description, siblings)
    schemas, fields, required = Schemas(spec, of_request=True), {}, []

    def add(parameter: Parameter, schema: Any, is_required: bool) -> None:
        name = identifier(parameter.name)
        while name in fields:
            name += f"_{parameter.place}"
        operation.parameters[name], fields[name] = parameter, schema
        required.extend([name] * is_required)

    in_path = re.findall(r"\{([^{}]+)\}", path)
    declared = {("path", name): {"schema": {"type": "string"}} for name in in_path}
    for part in map(spec.follow, [*(item.get("parameters") or ()), *(given.get("parameters") or ())]):
        declared[part["in"], str(part["name"])] = part
    hidden = key_parameters(spec) | {("header", name.lower()) for name in (*_CLIENTS_OWN, *headers)}
    for (place, name), part in declared.items():
        if (place, name.lower()) not in hidden and (place != "path" or name in in_path):
            media: Any = next(iter(part.get("content", {}).values()), part)
            schema = schemas.convert(media.get("schema") or {})
            schema |= {"description": part["description"]} if part.get("description") else {}
            is_required = place == "path" or bool(part.get("required"))
            add(parameter_of(name, place, part), schema if is_required else or_null(schema), is_required)

    body = spec.follow(given.get("requestBody"))
    if content := body.get("content"):
        kind = min(content, key=lambda kind: (not is_json(kind), kind != FORM, kind != MULTIPART))
        operation.body_type = "application/json" if "*" in kind else kind
        operation.body, operation.needs_body = content[kind] or {}, bool(body.get("required"))
        record = spec.follow(operation.body.get("schema"))
        parts = record.get("properties") or {}
        operation.files = [name for name, part in parts.items() if _is_file(spec, part)]
        flat = schemas.convert(record) if _is_record(record) else {}
        if flat.get("properties") and (operation.needs_body or not flat.get("required")):
            for name, schema in flat["properties"].items():
                add(Parameter(name, "field"), schema, name in flat.get("required", ()))
        else:
            add(
                Parameter("body", "body"),
                schemas.convert(operation.body.get("schema") or {}),
                operation.needs_body,
            )

    ordered = {name: fields[name] for name in (*required, *fields)}
    operation.arguments = schemas.whole(
        {"properties": ordered, "required": required, "additionalProperties": False}
    )
    _read_responses(spec, given.get("responses") or {}, operation)
    return operation


def _is_record(schema: Schema) -> bool:
    """Whether its fields are all that there is to say of it, so that each can be an argument."""
    fields = schema.get("properties") or {}
    is_open = any(map(schema.get, ("allOf", "anyOf", "oneOf", "additionalProperties", "patternProperties")))
    is_open = is_open or schema.get("additionalProperties") == {}
    return bool(fields) and not is_open and {*(schema.get("required") or ())} <= fields.keys()


def _is_file(spec: Spec, given: Any) -> bool:
    schema = spec.follow(given)
    schema = spec.follow(schema.get("items")) or schema
    return schema.get("format") == "binary" or "contentMediaType" in schema


def _read_responses(spec: Spec, responses: dict[str, Any], operation: Operation) -> None:
    schemas, options = Schemas(spec, of_request=False), []
    for status in (status for status in responses if status.startswith("2")):
        content = spec.follow(responses[status]).get("content") or {}
        if kind := next((kind for kind in content if is_json(kind) or kind == "*/*"), None):
            operation.accept, declared = kind, (content[kind] or {}).get("schema") or {}
            option = {} if _is_file(spec, declared) else schemas.convert(declared)
        else:  # many a spec describes no content where there is some
            option = {"type": "null"} if status == "204" else {}
        options += [option] * (option not in options)
    if options and all(options):
        operation.returns = schemas.whole({"anyOf": options} if options[1:] else options[0])
