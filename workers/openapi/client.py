"""Opens an OpenAPI service: reads its spec, makes its tools, and sends their requests."""

import re
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2

from planstream.scheduler.errors import RunFailed
from planstream.workers.contracts.contract import Contract
from planstream.workers.contracts.json_schema import SchemaContract
from planstream.workers.documents import as_file
from planstream.workers.openapi.operations import (
    Operation,
    is_json,
    key_parameters,
    operations_in,
    read_operation,
    server_of,
)
from planstream.workers.openapi.requests import UploadContract, request_for
from planstream.workers.openapi.settings import ServiceSettings
from planstream.workers.openapi.spec import Spec, is_url
from planstream.workers.policies.http_errors import HTTPError, TurnedAway
from planstream.workers.sent_keys import SentKeys
from planstream.workers.tool import AnyTool

DEFAULTS = {"retries": 3, "timeout": 60}
MOST_REDIRECTS = 5
LONGEST_QUOTE = 1000
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True, slots=True)
class _Reading:
    """What a spec has said, which is kept from one connection to the next."""

    home: str  # the address of the service, whose origin alone gets the keys
    key_headers: set[str]
    operations: dict[str, tuple[Operation, Contract]]


def _origin(url: str | httpx2.URL) -> object:
    url = httpx2.URL(url)
    return url.scheme, url.host, url.port


class _Client:
    """Sends the requests of one service. It follows redirects itself, so that keys stay with their origin."""

    def __init__(self, service: ServiceSettings, http: httpx2.AsyncClient) -> None:
        self._service = service
        self._http = http
        self._keys = SentKeys()
        self.key_headers: set[str] = set()

    async def fetch(self, url: str) -> bytes:
        """A spec is often kept apart from its service, so it gets the keys only if it asks for them."""
        service = self._service
        response = await self.send(httpx2.Request("GET", url), None)
        home = service.base_url or str(service.spec)
        if response.status_code in (401, 403) and is_url(home):
            response = await self.send(httpx2.Request("GET", url), home)
        if not response.is_success:
            raise ValueError(f"HTTP {response.status_code} {response.reason_phrase}")
        return response.content

    async def send(self, request: httpx2.Request, home: str | None) -> httpx2.Response:
        """Raises `TurnedAway` if it is certain that the service has changed nothing."""
        service, has_written, is_home = self._service, False, home is not None
        request.read()
        for _ in range(MOST_REDIRECTS + 1):
            is_home = is_home and _origin(request.url) == _origin(home or "")  # never again, once it has left
            headers = httpx2.Headers({"user-agent": "planstream", **request.headers})
            headers.update(service.headers if is_home else {})
            if is_home and "cookie" in request.headers and headers["cookie"] != request.headers["cookie"]:
                headers["cookie"] += f"; {request.headers['cookie']}"
            sent = httpx2.Request(request.method, request.url, headers=headers, content=request.content)
            try:
                response = await self._http.send(sent, auth=service.auth if is_home else None)
            except httpx2.HTTPError as error:  # its text may quote the address, and a key in it
                problem = f"cannot reach the {service._title} ({type(error).__name__})"
                is_unsent = isinstance(error, _NOT_CONNECTED) and not has_written
                raise (TurnedAway if is_unsent else ConnectionError)(problem) from None
            given = {
                name: text for name, text in response.request.headers.items() if name not in request.headers
            }
            self._keys.learn({**service.headers, **given}, self.key_headers)
            if response.status_code == 429 and not has_written:
                failure = self._failure(response)
                raise TurnedAway(str(failure), failure)
            if response.status_code == 429:  # with its status, the write would be made again
                raise ConnectionError(f"the {service._title} took the request, but would not show its result")
            if response.next_request is None:
                return response
            url, status = response.next_request.url, response.status_code
            stays = _origin(url) == _origin(request.url)
            kept = {name: text for name, text in request.headers.items() if stays or name == "accept"}
            if request.method == "GET" or status == 303:
                has_written |= request.method != "GET"
                request = httpx2.Request(
                    "GET", url, headers={n: t for n, t in kept.items() if "content-" not in n}
                )
            elif stays and status in (307, 308):
                request = httpx2.Request(request.method, url, headers=kept, content=request.content)
            else:
                break
        return response

    def value_of(self, response: httpx2.Response) -> Any:
        if not response.is_success:
            raise self._failure(response)
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if not response.content:
            return "" if kind.startswith("text/") and response.status_code != 204 else None
        if is_json(kind):
            try:
                return self._keys.hide(response.json())
            except ValueError:
                raise ValueError(f"the {self._service._title} sent JSON that cannot be read") from None
        is_text = (
            not kind or kind.startswith("text/") or re.fullmatch(r"application/.*(xml|yaml|ndjson)", kind)
        )
        return self._keys.hide(response.text) if is_text else as_file(response.content, kind)

    def _failure(self, response: httpx2.Response) -> HTTPError:
        status = f"HTTP {response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
        said = self._keys.hide(response.text.strip())[:LONGEST_QUOTE]
        problem = f"the {self._service._title} answered {status}" + (f": {said}" if said else "")
        return HTTPError(problem, response.status_code, response.headers.get("retry-after"))


@asynccontextmanager
async def tools_of(service: ServiceSettings) -> AsyncIterator[list[AnyTool]]:
    # A call's time is its tool's `timeout`.
    async with httpx2.AsyncClient(timeout=httpx2.Timeout(30, read=None, pool=None)) as http:
        client = _Client(service, http)

        async def fetch(url: str) -> bytes:
            with anyio.fail_after(DEFAULTS["timeout"]):
                return await client.fetch(url)

        if service._read is None:
            try:  # on a thread, because a large spec takes seconds
                service._read = await anyio.to_thread.run_sync(_read, service, fetch, abandon_on_cancel=True)
            except TurnedAway as error:
                raise RunFailed(f"{error}, to read its spec. Check the spec's URL.") from None
        reading: _Reading = service._read
        client.key_headers = reading.key_headers
        yield [_tool(service, client, reading, name) for name in reading.operations]


def _read(service: ServiceSettings, fetch: Callable[[str], Coroutine[Any, Any, bytes]]) -> _Reading:
    try:
        spec = Spec(service.spec, service.allow_refs, lambda url: anyio.from_thread.run(fetch, url))
        found, home, keys = operations_in(spec), service.base_url or server_of(spec), key_parameters(spec)
    except _MALFORMED as error:
        raise ValueError(f"{service._title}: its spec cannot be read: {_problem(error)}") from None
    if not is_url(home) or re.search("[?#@{]", home):
        raise ValueError(
            f"{service._title} needs a `base_url` such as https://example.com/v1, with no query or password"
        )
    has_keys = service.headers or service.auth
    if has_keys and not service.base_url and is_url(spec.uri) and _origin(home) != _origin(spec.uri):
        raise ValueError(
            f"{service._title}: its spec would have your keys sent to {home}. If that is right, "
            "give it as `base_url`."
        )
    operations = {}
    for name in service._chosen(found):
        try:
            operation = read_operation(spec, *found[name], service.headers)
        except _MALFORMED as error:
            service._warn_once(f"{service._title}: {name} is left out: {_problem(error)}.")
            continue
        about = (name, operation.description, operation.arguments, operation.returns)
        kind = SchemaContract if is_json(operation.body_type) else UploadContract
        operations[name] = operation, service._contract(kind, *about)
    return _Reading(home, {name for place, name in keys if place == "header"}, operations)


def _problem(error: Exception) -> str:
    return str(error) if isinstance(error, ValueError) else f"it is not valid OpenAPI ({error!r:.100})"


def _tool(service: ServiceSettings, client: _Client, reading: _Reading, name: str) -> AnyTool:
    operation, contract = reading.operations[name]
    server = service.base_url or (operation.server if is_url(operation.server) else reading.home)

    async def call(**arguments: Any) -> Any:
        request = request_for(operation, server, arguments, service.allow_slashes)
        return client.value_of(await client.send(request, reading.home))

    own = {
        "name": name,
        "effect": "read" if operation.method == "GET" else "write",
        "limiter": service._limiter,
    }
    return service._tool(call, contract, {**DEFAULTS, **own, **service._options_of(name)})
