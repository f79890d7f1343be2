"""Writes a call's arguments as an HTTP request. No value can add to the request's shape."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

import httpx2
import uritemplate

from planstream.scheduler.errors import Rejected
from planstream.workers.contracts.json_schema import SchemaContract
from planstream.workers.documents import file_of
from planstream.workers.files import File, leaves_of, replaced
from planstream.workers.openapi.operations import FORM, MULTIPART, Operation, Parameter, is_json, parameter_of

_OPERATORS = {"simple": "", "label": ".", "matrix": ";", "form": "?"}  # of RFC 6570
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def request_for(
    operation: Operation, server: str, arguments: Mapping[str, Any], slashes: Collection[str]
) -> httpx2.Request:
    """Raises `Rejected` for a value that cannot be sent safely."""
    given = {operation.parameters[name]: value for name, value in arguments.items()}

    def at(place: str) -> dict[Parameter, Any]:
        return {p: value for p, value in given.items() if p.place == place and value is not None}

    for parameter, value in at("query").items():
        if (
            isinstance(value, dict)
            and parameter.style == "form"
            and parameter.explode
            and not parameter.is_json
        ):
            others = {p.name for p in operation.parameters.values() if p.place == "query" and p != parameter}
            if taken := others & value.keys():
                raise Rejected(
                    f"{parameter.name} cannot have the key {min(taken)!r}, which is another argument"
                )
    headers = {p.name: unquote(_expanded(p, value)).strip(" ") for p, value in at("header").items()}
    for name, text in headers.items():
        if not (text.isascii() and text.isprintable()):
            raise Rejected(f"the header {name} must be ASCII text on one line")
    if cookies := _query(at("cookie")):
        headers["cookie"] = cookies.replace("&", "; ")
    headers["accept"] = operation.accept
    url = server.rstrip("/") + _path(operation, at("path"), slashes)
    if query := _query(at("query")):
        url += f"?{query}"

    fields = {p.name: value for p, value in given.items() if p.place == "field"}
    has_fields = fields or (operation.needs_body and not any(p.place == "body" for p in given))
    body = fields if has_fields else next(iter(at("body").values()), None)
    if body is None:
        return httpx2.Request(operation.method, url, headers=headers)
    kind = operation.body_type
    if kind.startswith((FORM, MULTIPART)) and not isinstance(body, dict):
        raise Rejected("the body must be a dict, since it is sent as a form")
    if kind.startswith(MULTIPART):
        return httpx2.Request(operation.method, url, headers=headers, files=list(_parts(operation, body)))
    if kind.startswith(FORM):
        ways = operation.body.get("encoding") or {}
        text = _query(
            {parameter_of(n, "query", ways.get(n, {})): v for n, v in body.items() if v is not None}
        )
    else:
        text = json.dumps(body) if is_json(kind) else _text(body)
    return httpx2.Request(
        operation.method, url, headers={**headers, "content-type": kind}, content=_bytes(text)
    )


class UploadContract(SchemaContract):
    """The contract of an operation whose body is not JSON, and so can hold any file.

    JSON Schema calls a file a string, so its bytes pass the check as text from which `_bytes` restores them.
    """

    def _argument(self, name: str, value: Any) -> Any:
        def text(part: Any) -> Any:
            data = part.data if isinstance(part, File) else part
            return data.decode(errors="surrogateescape") if isinstance(data, bytes) else part

        takes_files = re.search("'binary'|contentMediaType", str(self.parameters["properties"].get(name)))
        is_file = takes_files and any(isinstance(leaf, File | bytes) for leaf in leaves_of(value))
        return replaced(value, text) if is_file else super()._argument(name, value)


def _path(operation: Operation, values: dict[Parameter, Any], slashes: Collection[str]) -> str:
    """Many servers decode %2F before they choose a route, so to escape a slash is not enough."""
    written = {p.name: _expanded(p, value) for p, value in values.items()}

    def fill(match: re.Match[str]) -> str:
        if not (text := written.get(match[1])):
            raise Rejected(f"{match[1]} is part of the path, so it cannot be empty")
        if match[1] not in slashes and re.search("%2F|%5C", text):
            raise Rejected(f"{match[1]} is part of the path, so it cannot have a slash (see `allow_slashes`)")
        return text

    path = re.sub(r"\{([^{}]+)\}", fill, operation.path.partition("#")[0])
    if {".", ".."} & {*re.split(r"[/\\;]", unquote(path))} or unquote(path) in operation.siblings:
        raise Rejected(f"these arguments would lead away from {operation.path}")
    return path


def _query(values: dict[Parameter, Any]) -> str:
    return "&".join(filter(None, (_expanded(parameter, value) for parameter, value in values.items())))


def _expanded(parameter: Parameter, value: Any) -> str:
    name, style = quote(parameter.name, safe=""), parameter.style
    if parameter.is_json:
        value = json.dumps(value, separators=(",", ":"))
    if style == "deepObject":
        return "&".join(_deep(name, value))
    if isinstance(value, dict):
        value = [(key, _text(item)) for key, item in value.items() if item is not None]
    else:
        value = (
            [_text(item) for item in value if item is not None] if isinstance(value, list) else _text(value)
        )
    if (delimiter := _DELIMITERS.get(style)) and isinstance(value, list) and not parameter.explode:
        items = [part for item in value for part in (item if isinstance(item, tuple) else [item])]
        if any(delimiter in item for item in items):
            raise Rejected(f"an item of {parameter.name} cannot have {delimiter!r}, which separates them")
        value = delimiter.join(items)
    if value == []:
        return ""
    template = f"{{{_OPERATORS.get(style, '?')}{name}{'*' * parameter.explode}}}"
    return uritemplate.expand(template, {name: value}).removeprefix("?")


def _deep(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if re.search(r"[\[\]]", str(key)):
                raise Rejected(f"a key of {unquote(name)} cannot have a square bracket")
            yield from _deep(name + quote(f"[{key}]", safe=""), item)
    elif value is not None:
        yield f"{name}={quote(_text(value), safe='')}"


def _parts(operation: Operation, body: dict[str, Any]) -> Iterator[tuple[str, tuple[str | None, bytes]]]:
    for name, value in body.items():
        for item in value if isinstance(value, list) else [value] * (value is not None):
            file = file_of(data := _bytes(_text(item)))
            yield name, ((file.name if file else name) if name in operation.files else None, data)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
