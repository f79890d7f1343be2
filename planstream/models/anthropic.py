"""The adapter for Anthropic's Messages API, which it reaches through the official SDK."""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, Any

from planstream.models.assembly import Assembler
from planstream.models.protocol import Chunk, Finish, Message, Request, ToolUse, image_urls, text_of
from planstream.models.sdks import STALL_SECONDS, check_ending, default_client, plain_errors, require

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

Block = dict[str, Any]
_CACHED = {"cache_control": {"type": "ephemeral"}}
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicModel:
    """A model that is served by Anthropic's Messages API.

    Args:
        name: The model.
        client: Your own async client, such as one for Bedrock or Vertex, in place of the next two.
        base_url: `ANTHROPIC_BASE_URL` by default, or else Anthropic's own.
        api_key: `ANTHROPIC_API_KEY` by default.
        settings: Sent with each request, such as `max_tokens` (8,192 by default) or `thinking`.
    """

    provider = "anthropic"

    def __init__(
        self,
        name: str,
        *,
        client: AsyncAnthropic | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        **settings: Any,
    ) -> None:
        require("anthropic", "anthropic")
        self._sdk = importlib.import_module("anthropic")  # now: it takes long enough to stall a running loop
        self.name = name
        self._client = client
        self._base_url = base_url
        self._api_key = api_key
        self._settings = {"max_tokens": 8192, **({} if client else {"timeout": STALL_SECONDS}), **settings}

    def __repr__(self) -> str:
        return f"<AnthropicModel {self.name}>"

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        subject = f"anthropic:{self.name}"
        client = self._client or await default_client(
            "ANTHROPIC", self._sdk.AsyncAnthropic, self._base_url, self._api_key
        )
        reply, events = _Reply(), None
        with plain_errors(subject, self._sdk, client, lambda: events is not None):
            options = {"model": self.name, **_body(request), **self._settings}
            async with await client.messages.create(stream=True, **options) as events:
                async for event in events:
                    for piece in reply.read(event):
                        if isinstance(piece, ToolUse):
                            piece.kept_so_far = reply.finish().kept
                        yield piece
        check_ending(subject, ended=reply.reason is not None, refused=reply.reason == "refusal")
        finish = reply.finish()
        for use in () if finish.cut_off else reply.calls.rest():
            yield use
        yield finish


def _body(request: Request) -> dict[str, Any]:
    body: dict[str, Any] = {"messages": _turns(request.messages)}
    if system := "\n\n".join(text_of(m) for m in request.messages if m["role"] in ("system", "developer")):
        body["system"] = [{"type": "text", "text": system, **_CACHED}]
    if request.tools:
        body["tools"] = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in request.tools
        ]
    if len(body["messages"]) > 1:  # a conversation will probably be sent again, a little longer
        body["messages"][-1]["content"][-1] |= _CACHED
    return body


def _turns(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Neighbours of one role are merged: all of a turn's results must be in one message."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        role, blocks = "assistant" if message["role"] == "assistant" else "user", _blocks(message)
        if message["role"] in ("system", "developer") or not blocks:
            continue
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += blocks
    return turns


def _blocks(message: Message) -> list[Block]:
    text = text_of(message)
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": _plain_id(message["tool_call_id"]), "content": text}]
    blocks = [dict(block) for block in message.get("thinking_blocks", ())]
    blocks += [{"type": "text", "text": text}] if text.strip() else []
    for url in image_urls(message):
        inline = re.fullmatch(r"data:([^;]+);base64,(.*)", url, re.DOTALL)
        source = (
            {"type": "base64", "media_type": inline[1], "data": inline[2]}
            if inline
            else {"type": "url", "url": url}
        )
        blocks.append({"type": "image", "source": source})
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"] or "{}")
        blocks.append({"type": "tool_use", "id": _plain_id(call["id"]), "name": name, "input": arguments})
    return blocks


def _plain_id(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)


class _Reply:
    """The state of one streamed reply. It turns the SDK's events into text, tool calls and a `Finish`."""

    def __init__(self) -> None:
        self.calls = Assembler()
        self.reason: str | None = None
        self._counts: dict[str, Any] = {}
        self._thinking: dict[int, Block] = {}

    def read(self, event: Any) -> list[Chunk]:
        match event.type:
            case "message_start":
                self._count(event.message.usage)
            case "message_delta":
                self._count(event.usage)
                self.reason = event.delta.stop_reason or self.reason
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
        return [block.text] if block.type == "text" else []

    def _extend(self, index: int, delta: Any) -> list[Chunk]:
        if delta.type == "input_json_delta":
            return [*self.calls.add(index, None, None, delta.partial_json)]
        if delta.type in ("thinking_delta", "signature_delta"):
            key = delta.type.removesuffix("_delta")
            self._thinking[index][key] = (self._thinking[index].get(key) or "") + getattr(delta, key)
        return [delta.text] if delta.type == "text_delta" else []

    def _count(self, usage: Any) -> None:
        self._counts |= usage.to_dict(exclude_none=True) if usage else {}

    def finish(self) -> Finish:
        counts = self._counts
        signed = [block for block in self._thinking.values() if block.get("signature") or block.get("data")]
        return Finish(
            sum(counts.get(name, 0) for name in _INPUT_COUNTS) if counts else None,
            counts.get("output_tokens"),
            self.reason in ("max_tokens", "model_context_window_exceeded"),
            counts.get("cache_read_input_tokens", 0),
            counts.get("output_tokens_details", {}).get("thinking_tokens", 0),
            {"thinking_blocks": signed} if signed else {},
        )
