"""The adapter for Anthropic's Messages API, which it reaches through the official SDK."""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from planstream.models.anthropic_settings import (
    TAKES_A_SCHEMA,
    completed,
    dropping_stale_thinking,
    thinking_of,
)
from planstream.models.assembly import Assembler
from planstream.models.attachments import (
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
from planstream.models.layout import Layout, filled
from planstream.models.prices import Price, checked_price, window_of
from planstream.models.protocol import (
    Chunk,
    Finish,
    Message,
    Request,
    Source,
    Tally,
    ToolUse,
    closing,
    reports_failure,
    text_of,
)
from planstream.models.schemas import enforceable, portable
from planstream.models.sdks import address_of, plain_errors, require
from planstream.workers.documents import PDF

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

Block = dict[str, Any]
KEPT = "anthropic"  # the key under which an assistant's message has its layout
MAX_PAUSES = 10  # of one reply
_THINKING = ("thinking", "redacted_thinking")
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
        self._own_tools = list(settings.pop("tools", None) or ())
        self.has_own_tools = bool(self._own_tools)
        # A schema cannot be combined with the citations that those tools make.
        self._takes_schema = bool(re.search(TAKES_A_SCHEMA, name)) and not self._own_tools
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
        reply, asked = _Reply(request.tally), request
        for _ in range(1 + MAX_PAUSES * self.has_own_tools):
            async with closing(self._read(subject, client, asked, reply)) as pieces:
                async for piece in pieces:
                    yield piece
            if reply.reason != "pause_turn" or reply.has_calls:
                break
            # The provider's own tools need more time. It goes on when it is sent the reply so far.
            asked = request.followed_by({"role": "assistant", "content": reply.layout.text, **reply.kept})
        cut_off = is_cut_off(subject, reply.reason)
        for use in () if cut_off else reply.calls.rest():
            yield use
        yield replace(request.tally.so_far, cut_off=cut_off, kept=reply.kept)

    async def _read(
        self, subject: str, client: Any, request: Request, reply: _Reply
    ) -> AsyncGenerator[Chunk]:
        events = None
        with plain_errors(subject, self._sdk, client, lambda: events is not None):
            async with await self._send(subject, client, request, reply.begin()) as events:
                async for event in events:
                    for piece in reply.read(event):
                        if isinstance(piece, ToolUse):
                            piece.kept_so_far = reply.kept
                        yield piece

    async def _send(self, subject: str, client: Any, request: Request, more: dict[str, Any]) -> Any:
        """A schema that the API refuses is left out. The prompt says what is wanted in any case."""
        if self._takes_schema and (schema := enforceable(request.schema)):
            wanted = {"type": "json_schema", "schema": self._sdk.transform_schema(schema)}
            config = {"format": wanted, **self._settings.get("output_config", {})}
            try:
                return await self._create(subject, client, request, {**more, "output_config": config})
            except self._sdk.BadRequestError as error:
                if not re.search("schema|grammar|output_config", str(error), re.IGNORECASE):
                    raise
        return await self._create(subject, client, request, more)

    async def _create(self, subject: str, client: Any, request: Request, more: dict[str, Any]) -> Any:
        """Recent models refuse a thinking block if the prompt, tools or messages before it have changed.

        A compaction or a larger offer of tools does that. Only some accounts are held to the rule, and the
        others keep their thinking, so nothing is dropped until the API has refused it.
        """

        def create(settings: dict[str, Any], *, thinking: bool = True) -> Any:
            messages = [
                _sendable(m, thinking=thinking, own_tools=self.has_own_tools) for m in request.messages
            ]
            body = _body(subject, replace(request, messages=messages), self._cache, self._own_tools)
            return client.messages.create(stream=True, **{"model": self.name, **body, **settings, **more})

        lenient = dropping_stale_thinking(self._settings, client) if self._checks_prefix else None
        try:
            return await create(lenient or self._settings)
        except self._sdk.BadRequestError as error:
            if _STALE_THINKING not in str(error) or "block_binding" in thinking_of(self._settings):
                raise
        self._checks_prefix = True
        if not lenient and (lenient := dropping_stale_thinking(self._settings, client)):
            return await create(lenient)
        return await create(self._settings, thinking=False)


def _sendable(message: Message, *, thinking: bool, own_tools: bool) -> Message:
    """The message with only those parts of its layout that this request may hold."""
    layout = message.get(KEPT) or message.get("thinking_blocks") or ()  # the latter is in stored chats
    if not own_tools:
        layout = [{key: value for key, value in part.items() if key != "citations"} for part in layout]
    wanted = (p for p in layout if "type" not in p or (thinking if p["type"] in _THINKING else own_tools))
    return {**message, KEPT: list(wanted)}


def _body(subject: str, request: Request, cache: Block | None, own_tools: list[Block]) -> dict[str, Any]:
    """The system prompt is cached for other tasks, and the messages for the next request of this one."""
    marker = {"cache_control": cache} if cache else {}
    body: dict[str, Any] = {"messages": _turns(subject, request.messages)}
    if system := "\n\n".join(text_of(m) for m in request.messages if m["role"] in ("system", "developer")):
        body["system"] = [{"type": "text", "text": system, **marker}]
    if request.tools or own_tools:
        body["tools"] = own_tools + [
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
    blocks = list(content) if has_files else []
    for part, held in filled(message[KEPT], message):
        if held is None:
            blocks.append(dict(part))
        elif not isinstance(held, str):
            name, arguments = held["function"]["name"], json.loads(held["function"]["arguments"] or "{}")
            use = {"type": "tool_use", "id": _plain_id(held["id"]), "name": name, "input": arguments or {}}
            blocks.append(use | ({"caller": part["caller"]} if "caller" in part else {}))
        elif held.strip() and not has_files:
            blocks.append({"type": "text", "text": held} | {k: v for k, v in part.items() if k != "span"})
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
        self.layout = Layout()
        self._counts: list[dict[str, Any]] = []  # of each request
        self._first = self._next = 0  # the places of this request's first block, and of the next request's
        self._inputs: dict[int, str] = {}  # the JSON so far, of the calls to the provider's own tools
        self._open: set[int] = set()
        self._container: str | None = None

    def begin(self) -> dict[str, Any]:
        """Get ready for the events of a request. Returns what that needs to go on from the one before."""
        self.reason, self._first = None, self._next
        self._counts.append({})
        return {"container": self._container} if self._container else {}

    @property
    def has_calls(self) -> bool:
        return any("call" in part for part in self.layout.parts.values())

    @property
    def kept(self) -> dict[str, Any]:
        parts = [
            dict(part)
            for place, part in sorted(self.layout.parts.items())
            if part.keys() & {"span", "call", "signature", "data"}
            or ("type" in part and place not in self._open)
            if part.get("type") != "thinking" or part.get("signature")
        ]
        return {KEPT: parts} if any(part.keys() - {"span", "call"} for part in parts) else {}

    def read(self, event: Any) -> Sequence[Chunk]:
        match event.type:
            case "message_start":
                self._count(event.message.usage)
            case "message_delta":
                self._count(event.usage)
                self.reason = worse(self.reason, event.delta.stop_reason)
                self._container = getattr(event.delta.container, "id", self._container)
            case "content_block_start":
                return self._start(self._first + event.index, event.content_block)
            case "content_block_delta":
                return self._extend(self._first + event.index, event.delta)
            case "content_block_stop":
                self._stop(self._first + event.index)
        return []

    def _start(self, place: int, block: Any) -> Sequence[Chunk]:
        self._next = place + 1
        if block.type == "text":
            for citation in block.citations or ():
                self._cite(place, citation)
            return self._say(place, block.text)
        part = block.to_dict(exclude_none=True, warnings=False)
        if block.type == "tool_use":
            self.layout.parts[place] = {"call": block.id} | {k: part[k] for k in part.keys() & {"caller"}}
            return self.calls.add(place, block.id, block.name, part.get("input") or None)
        self.layout.parts[place] = part
        self._open.add(place)
        if block.type in _THINKING:
            self._tally.hides_reasoning = True  # at most a summary is shown
            self._tally.think(part.get("thinking", ""))
        else:
            self._tally.on_own_tool()
        return []

    def _extend(self, place: int, delta: Any) -> Sequence[Chunk]:
        match delta.type:
            case "text_delta":
                return self._say(place, delta.text)
            case "input_json_delta" if place in self._open:
                self._inputs[place] = self._inputs.get(place, "") + delta.partial_json
            case "input_json_delta":
                return self.calls.add(place, None, None, delta.partial_json)
            case "citations_delta":
                self._cite(place, delta.citation)
            case "thinking_delta" | "signature_delta":
                key, part = delta.type.removesuffix("_delta"), self.layout.parts[place]
                part[key] = part.get(key, "") + getattr(delta, key)
                self._tally.think(getattr(delta, "thinking", ""))
        return []

    def _stop(self, place: int) -> None:
        with suppress(ValueError):  # it was cut off, and is not sent back
            if text := self._inputs.pop(place, ""):
                self.layout.parts[place]["input"] = json.loads(text)
            self._open.discard(place)

    def _say(self, place: int, text: str) -> Sequence[Chunk]:
        """Citations split one sentence into several blocks, so only text that follows a tool stands apart."""
        return self.layout.say(place, text, apart="tool_use_id" in self.layout.parts.get(place - 1, ()))

    def _cite(self, place: int, citation: Any) -> None:
        cited, slot = citation.to_dict(warnings=False), self.layout.parts.setdefault(place, {})
        slot["citations"] = [*slot.get("citations", ()), cited]
        if url := cited.get("url"):  # any other is of a document that the caller gave
            self._tally.on_own_tool(Source(url, cited.get("title") or "", cited.get("cited_text") or ""))

    def _count(self, usage: Any) -> None:
        self._counts[-1] |= usage.to_dict(exclude_none=True) if usage else {}

        def total(name: str, within: str = "") -> int:
            return sum((counts.get(within, {}) if within else counts).get(name, 0) for counts in self._counts)

        self._tally.so_far = Finish(
            sum(map(total, _INPUT_COUNTS)) if any(self._counts) else None,
            total("output_tokens") if any("output_tokens" in counts for counts in self._counts) else None,
            cached_tokens=total("cache_read_input_tokens"),
            reasoning_tokens=total("thinking_tokens", "output_tokens_details"),
            cache_write_tokens=total("cache_creation_input_tokens"),
            hour_cache_write_tokens=total("ephemeral_1h_input_tokens", "cache_creation"),
            tier=self._counts[-1].get("speed"),
        )
