"""The clients of hosted models, and how long their connections live.

A new connection costs a TLS handshake, which the user waits for. So each event loop keeps its clients until
it shuts down, and a client keeps an idle connection for as long as a user may take to reply.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AsyncExitStack, suppress
from types import ModuleType
from typing import Any, TypeVar

from anyio.lowlevel import current_token

from planstream.scheduler.errors import ModelError

C = TypeVar("C")

STALL_SECONDS = 300.0  # a reasoning model may be silent for minutes
CONNECT_SECONDS = 5.0  # as in the SDKs
IDLE_SECONDS = 180.0  # the SDKs keep one for 5. A cloud's NAT may drop one unannounced after 240.

_kept: dict[Hashable, tuple[Any, AsyncIterator[None]]] = {}


async def for_this_loop(identity: Hashable, make: Callable[[AsyncExitStack], Awaitable[C]]) -> C:
    """What `make` gave on this event loop. What it put on the stack is closed when the loop shuts down."""
    identity = current_token(), identity
    if identity not in _kept:
        async with AsyncExitStack() as opening:
            made = await make(opening)
            opened = opening.pop_all()

        async def lifetime() -> AsyncIterator[None]:
            # A loop finalises its suspended generators as it shuts down. It has no other such hook.
            try:
                yield
            finally:
                _kept.pop(identity, None)
                await opened.aclose()

        if identity in _kept:  # another task was quicker
            await opened.aclose()
        else:
            _kept[identity] = made, (alive := lifetime())
            await anext(alive)
    kept: C = _kept[identity][0]
    return kept


def pool_limits() -> Any:
    import httpx2

    return httpx2.Limits(max_connections=1000, max_keepalive_connections=100, keepalive_expiry=IDLE_SECONDS)


async def shared_client(sdk: ModuleType, base_url: str | None, key: str | None) -> Any:
    """The SDK's client. What is not given comes from the environment, and a user's server may need no key."""
    prefix = sdk.__name__.upper()
    base_url = base_url or os.environ.get(f"{prefix}_BASE_URL") or None
    key = (key or os.environ.get(f"{prefix}_API_KEY") or "").strip() or None

    async def make(stack: AsyncExitStack) -> Any:
        http = sdk.DefaultAsyncHttpxClient(limits=pool_limits())
        stack.push_async_callback(http.aclose)
        options = {"base_url": base_url, "http_client": http}
        if prefix == "ANTHROPIC":
            options["open_telemetry"] = False  # its span would count the tokens of ours a second time
            client = sdk.AsyncAnthropic(api_key=key, **options)  # with no key, it finds a token or a profile
            if key or client.auth_token or client.credentials:
                return await stack.enter_async_context(client)
        if not (key or base_url):
            raise ModelError(
                f"this model needs a key. Set {prefix}_API_KEY, or {prefix}_BASE_URL for your own server."
            )
        kind = sdk.AsyncAnthropic if prefix == "ANTHROPIC" else sdk.AsyncOpenAI
        return kind(api_key=key or "no-key", **options)

    return await for_this_loop((prefix, base_url, key or os.environ.get(f"{prefix}_AUTH_TOKEN")), make)


def with_connect_timeout(sdk: ModuleType, settings: dict[str, Any]) -> dict[str, Any]:
    """The SDKs take a bare number as the time to connect too, so a dead host would be waited for as long."""
    if not isinstance(seconds := settings.get("timeout"), int | float):
        return settings
    return {**settings, "timeout": sdk.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))}


async def open_connection(client: Callable[[], Awaitable[Any]]) -> None:
    """Asks for the list of models, which is free. Any answer leaves the connection open, even an error."""
    with suppress(Exception):  # the request that follows will report it
        await (await client()).with_options(max_retries=0, timeout=CONNECT_SECONDS).models.list()
