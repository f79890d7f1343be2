"""Chat Completions through the official SDK: OpenAI itself, and servers that speak its protocol."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from anyio.lowlevel import current_token

from planstream.models.extras import require
from planstream.models.protocol import Finish, Request
from planstream.scheduler.errors import ModelError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_FIXES = {"401": " Check OPENAI_API_KEY.", "404": " Check the model's name and OPENAI_BASE_URL."}


class OpenAIModel:
    """
    Args:
        name: The model, as its server knows it.
        base_url: `OPENAI_BASE_URL` by default, or else OpenAI's own.
        api_key: `OPENAI_API_KEY` by default. A server at another address may need none.
        settings: Sent with each request, such as `temperature` or `reasoning_effort`.
    """

    def __init__(
        self, name: str, *, base_url: str | None = None, api_key: str | None = None, **settings: Any
    ) -> None:
        require("openai", "openai")
        importlib.import_module("openai")  # now, because it takes long enough to stall a running loop
        self.name = name
        self._base_url = base_url
        self._api_key = api_key
        self._settings = settings

    def __repr__(self) -> str:
        return f"<OpenAIModel {self.name}>"

    async def stream(self, request: Request) -> AsyncGenerator[str | Finish]:
        base_url = self._base_url or os.environ.get("OPENAI_BASE_URL") or None
        key = self._api_key or os.environ.get("OPENAI_API_KEY")
        if not (key or base_url):
            raise ModelError(
                f"openai:{self.name} needs a key. "
                "Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own."
            )
        client = await shared_client(base_url, key or "no-key")
        options: dict[str, Any] = {"stream_options": {"include_usage": True}, **self._settings}
        messages: Any = list(request.messages)
        usage, reason = None, None
        with plain_errors(f"openai:{self.name}", client):
            async with await client.chat.completions.create(
                model=self.name, messages=messages, stream=True, **options
            ) as chunks:
                async for chunk in chunks:
                    usage = chunk.usage or usage
                    for choice in (chunk.choices or ())[:1]:
                        reason = choice.finish_reason or reason
                        if choice.delta and choice.delta.refusal:
                            reason = "content_filter"
                        elif choice.delta and choice.delta.content:
                            yield choice.delta.content
        yield _finish(f"openai:{self.name}", reason, usage)


def _finish(subject: str, reason: str | None, usage: Any) -> Finish:
    # Without a reason the stream was broken off, and its last line may be half of a statement.
    if reason in (None, "error"):
        raise ModelError(f"{subject}: the stream ended before the reply did. Try again.")
    if reason == "content_filter":
        raise ModelError(f"{subject}: the model refused to reply.")
    return Finish(usage and usage.prompt_tokens, usage and usage.completion_tokens, reason == "length")


@contextmanager
def plain_errors(subject: str, client: AsyncOpenAI) -> Iterator[None]:
    import openai

    try:
        yield
    except openai.APIConnectionError as error:
        address = client.base_url.copy_with(userinfo=b"", query=None)
        raise ModelError(
            f"{subject}: no reply from {address} ({error}) Check the address, and that it is up."
        ) from error
    except openai.APIError as error:
        message = str(
            error.body.get("message", error.message) if isinstance(error.body, dict) else error.message
        )
        message = re.sub(rf"(?<!\w){re.escape(client.api_key)}(?!\w)", "[key]", message)
        status = str(getattr(error, "status_code", "with an error"))
        fix = _FIXES.get(status, "")
        # Not chained: a server may quote the key, and a traceback would print the original.
        raise ModelError(f"{subject}: the server answered {status}: {message:.500}{fix}") from None


_clients: dict[tuple[object, str | None, str], tuple[AsyncOpenAI, AsyncIterator[None]]] = {}


async def shared_client(base_url: str | None, key: str) -> AsyncOpenAI:
    """One client for each event loop, so that connections are reused, but never on another loop."""
    import openai

    identity = (current_token(), base_url, key)
    if identity not in _clients:
        client = openai.AsyncOpenAI(base_url=base_url, api_key=key)

        async def lifetime() -> AsyncIterator[None]:
            # A loop finalises its suspended generators as it shuts down. It has no other such hook.
            try:
                yield
            finally:
                del _clients[identity]
                await client.close()

        _clients[identity] = client, (alive := lifetime())
        await anext(alive)
    return _clients[identity][0]
