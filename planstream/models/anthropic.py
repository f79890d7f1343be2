"""The adapter for Anthropic's Messages API, which it reaches through the official SDK."""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from planstream.models.anthropic_settings import completed, dropping_stale_thinking, thinking_of
from planstream.models.assembly import Assembler
from planstream.models.attachments import (
    PDF,
    Part,
    attachments_of,
    cannot_take,
    check_only_text,
    inline,
    parts_of,
    url_of,
)
from planstream.models.connections import STALL_SECONDS, open_connection, shared_client, with_connect_timeout
from planstream.models.endings import is_cut_off, worse
from planstream.models.prices import Price, checked_price, window_of
from planstream.models.protocol import (
    Chunk,
    Finish,
    Message,
    Request,
    Tally,
    ToolUse,
    reports_failure,
    text_of,
)
from planstream.models.schemas import portable
from planstream.models.sdks import address_of, plain_errors, require

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

Block = dict[str, Any]
_STALE_THINKING = "bound to a different conversation"
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicModel:
    """A model that is served by Anthropic's Messages API.

    Args:
        name: The model.
        client: Your own async client, such as one for Bedrock or Vertex, in place of the next two.
        base_url: `ANTHROPIC_BASE_URL` by default, or else Anthropic's own.
        api_key: `ANTHROPIC_API_KEY` by default.
        price: As for `OpenAIModel`.
        settings: Sent with each request, such as `thinking`. By default `max_tokens` is 8,192, and more for
            a model that thinks. `cache_control` replaces the cache's marker, and None leaves it out.
    """

    provider = "anthropic"

    def __init__(
        self,
        name: str,
        *,
        client: AsyncAnthropic | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | None = None,
        **settings: Any,
    ) -> None:
        require("anthropic", "anthropic")
        self._sdk = importlib.import_module("anthropic")  # now: it takes long enough to stall a running loop
        self.name = name
        self._client = client
        self._base_url = base_url
        self._api_key = api_key
        self.price = checked_price(price)
        settings = with_connect_timeout(
            self._sdk, {**({} if client else {"timeout": STALL_SECONDS}), **settings}
        )
        self._cache = settings.pop("cache_control", {"type": "ephemeral"})
        self._settings = completed(name, settings, client)
        self._checks_prefix = False  # whether this account has been seen to refuse stale thinking

    def __repr__(self) -> str:
        return f"<AnthropicModel {self.name}>"

    @property
    def base_url(self) -> str | None:
        return address_of("ANTHROPIC", self._client, self._base_url)

    @property
    def window(self) -> int | None:
        return window_of(self)

    async def connect(self) -> None:
        await open_connection(self._connected)

    async def _connected(self) -> Any:
        return self._client or await shared_client(self._sdk, self._base_url, self._api_key)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        subject = f"anthropic:{self.name}"
        request.tally.begin(self)
        client = await self._connected()
        reply, events = _Reply(request.tally), None
        with plain_errors(subject, self._sdk, client, lambda: events is not None):
            async with await self._send(subject, client, request) as events:
                async for event in events:
                    for piece in reply.read(event):
                        if isinstance(piece, ToolUse):
                            piece.kept_so_far = reply.kept
                        yield piece
        cut_off = is_cut_off(subject, reply.reason)
        for use in () if cut_off else reply.calls.rest():
            yield use
        yield replace(request.tally.so_far, cut_off=cut_off, kept=reply.kept)

    async def _send(self, subject: str, client: Any, request: Request) -> Any:
        """Recent models refuse a thinking block if the prompt, tools or messages before it have changed.

        A compaction or a larger offer of tools does that. Only some accounts are held to the rule, and the
        others keep their thinking, so nothing is dropped until the API has refused it.
        """

        def create(settings: dict[str, Any], request: Request) -> Any:
            return client.messages.create(
                stream=True, **{"model": self.name, **_body(subject, request, self._cache), **settings}
            )

        lenient = dropping_stale_thinking(self._settings, client) if self._checks_prefix else None
        try:
            return await create(lenient or self._settings, request)
        except self._sdk.BadRequestError as error:
            if _STALE_THINKING not in str(error) or "block_binding" in thinking_of(self._settings):
                raise
        self._checks_prefix = True
        if not lenient and (lenient := dropping_stale_thinking(self._settings, client)):
            return await create(lenient, request)
        thoughtless = [{**message, "thinking_blocks": ()} for message in request.messages]
        return await create(self._settings, replace(request, messages=thoughtless))


def _body(subject: str, request: Request, cache: Block | None) -> dict[str, Any]:
    """The system prompt is cached for other tasks, and the messages for the next request of this one."""
    marker = {"cache_control": cache} if cache else {}
    body: dict[str, Any] = {"messages": _turns(subject, request.messages)}
    if system := "\n\n".join(text_of(m) for m in request.messages if m["role"] in ("system", "developer")):
        body["system"] = [{"type": "text", "text": system, **marker}]
    if request.tools:
        body["tools"] = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in map(portable, request.tools)
        ]
    for turn in [turn for turn in body["messages"] if turn["role"] == "user"][-1:]:
        turn["content"][-1] |= marker
    return body


def _turns(subject: str, messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Neighbours of one role are merged: all of a turn's results must be in one message."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] in ("system", "developer"):
            check_only_text(subject, message)
        elif blocks := _blocks(subject, message):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    return turns


def _blocks(subject: str, message: Message) -> list[Block]:
    text, has_files = text_of(message), bool(attachments_of(message))
    parts = parts_of(message) if has_files else [{"text": text}]
    content = [_block(subject, part) for part in parts if "text" not in part or part["text"].strip()]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": _plain_id(message["tool_call_id"])}
        failed = {"is_error": True} if reports_failure(message) else {}
        return [{**result, "content": content if has_files else text, **failed}]
    blocks = [*map(dict, message.get("thinking_blocks", ())), *content]
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"] or "{}")
        blocks.append(
            {"type": "tool_use", "id": _plain_id(call["id"]), "name": name, "input": arguments or {}}
        )
    return blocks


def _block(subject: str, part: Part) -> Block:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if "source" in part:  # it is in this API's own form already
        return dict(part)
    kind, file = "image" if "image_url" in part else "document", inline(part)
    if not file and url_of(part):
        return {"type": kind, "source": {"type": "url", "url": url_of(part)}}
    if file and (kind == "image" or file.media_type == PDF):
        return {
            "type": kind,
            "source": {"type": "base64", "media_type": file.media_type, "data": file.encoded},
        }
    if file and (text := file.text) is not None:
        return {"type": kind, "source": {"type": "text", "media_type": "text/plain", "data": text}}
    raise cannot_take(subject, part)


def _plain_id(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)


class _Reply:
    """The state of one streamed reply. It turns the SDK's events into text, tool calls and counts."""

    def __init__(self, tally: Tally) -> None:
        self.calls = Assembler()
        self.reason: str | None = None
        self._tally = tally
        self._counts: dict[str, Any] = {}
        self._thinking: dict[int, Block] = {}

    def read(self, event: Any) -> list[Chunk]:
        match event.type:
            case "message_start":
                self._count(event.message.usage)
            case "message_delta":
                self._count(event.usage)
                self.reason = worse(self.reason, event.delta.stop_reason)
            case "content_block_start":
                return self._begin(event.index, event.content_block)
            case "content_block_delta":
                return self._extend(event.index, event.delta)
        return []

    def _begin(self, index: int, block: Any) -> list[Chunk]:
        if block.type == "tool_use":
            return [*self.calls.add(index, block.id, block.name, getattr(block, "input", None) or None)]
        if block.type in ("thinking", "redacted_thinking"):
            self._thinking[index] = block.to_dict()
            self._tally.hides_reasoning = True  # at most a summary is shown
        return [block.text] if block.type == "text" else []

    def _extend(self, index: int, delta: Any) -> list[Chunk]:
        if delta.type == "input_json_delta":
            return [*self.calls.add(index, None, None, delta.partial_json)]
        if delta.type in ("thinking_delta", "signature_delta"):
            key = delta.type.removesuffix("_delta")
            self._thinking[index][key] = (self._thinking[index].get(key) or "") + getattr(delta, key)
            self._tally.reasoning_characters += len(getattr(delta, "thinking", ""))
        return [delta.text] if delta.type == "text_delta" else []

    def _count(self, usage: Any) -> None:
        counts = self._counts
        counts |= usage.to_dict(exclude_none=True) if usage else {}
        self._tally.so_far = Finish(
            sum(counts.get(name, 0) for name in _INPUT_COUNTS) if counts else None,
            counts.get("output_tokens"),
            cached_tokens=counts.get("cache_read_input_tokens", 0),
            reasoning_tokens=counts.get("output_tokens_details", {}).get("thinking_tokens", 0),
            cache_write_tokens=counts.get("cache_creation_input_tokens", 0),
            hour_cache_write_tokens=counts.get("cache_creation", {}).get("ephemeral_1h_input_tokens", 0),
            tier=counts.get("speed"),
        )

    @property
    def kept(self) -> dict[str, Any]:
        signed = [block for block in self._thinking.values() if block.get("signature") or block.get("data")]
        return {"thinking_blocks": signed} if signed else {}
