"""The adapter for Chat Completions, through the official SDK.

It serves OpenAI itself, and servers that speak its protocol.
"""

from __future__ import annotations

import importlib
import itertools
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from planstream.models.assembly import Assembler
from planstream.models.attachments import attachments_of, parts_of, portable_parts, without_attachments
from planstream.models.connections import STALL_SECONDS, open_connection, shared_client, with_connect_timeout
from planstream.models.endings import is_cut_off, worse
from planstream.models.prices import Price, checked_price, window_of
from planstream.models.protocol import Chunk, Finish, Message, Request, Source, Tally, ToolUse, text_of
from planstream.models.schemas import enforceable, portable
from planstream.models.sdks import address_of, plain_errors, require
from planstream.scheduler.errors import ModelError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

BREAKPOINT = "prompt_cache_breakpoint"
_TAKES_BREAKPOINTS = r"gpt-(?:5\.(?:[6-9]|\d\d)|[6-9])"
_SEARCHES = r"-search-|:online$|(?:^|/)sonar"  # the models that search the web unasked
SCHEMA = r"schema|response_format|text\.format"  # the words in which a server refuses one
_AUTHOR = "written_by"  # the model that a message's reasoning and signatures are of
_OF_OTHER_PROVIDERS = ("anthropic", "thinking_blocks", "pydantic_ai", "openai_responses", "is_error", _AUTHOR)
_REASONING = ("reasoning_content", "reasoning_details")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Google's placeholder


class OpenAIEndpoint:
    """What the adapters for OpenAI's two APIs share: their arguments, and the client that those describe."""

    provider = "openai"

    def __init__(
        self,
        name: str,
        *,
        client: AsyncOpenAI | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        vision: bool = True,
        price: Price | None = None,
        **settings: Any,
    ) -> None:
        require("openai", "openai")
        self._sdk = importlib.import_module("openai")  # now: it takes long enough to stall a running loop
        if isinstance(client, self._sdk.OpenAI):
            raise TypeError("`client` must be async: AsyncOpenAI or AsyncAzureOpenAI")
        self.name = name
        self.price = checked_price(price)
        self._client = client
        self._base_url = base_url
        self._api_key = api_key
        self._vision = vision
        settings = self._completed({"timeout": None if client else STALL_SECONDS, **settings})
        self._settings = with_connect_timeout(self._sdk, {k: v for k, v in settings.items() if v is not None})
        self._extras = {SCHEMA, BREAKPOINT} if re.search(_TAKES_BREAKPOINTS, name) else {SCHEMA}
        own = [tool for tool in self._settings.get("tools", ()) if tool.get("type") != "function"]
        self.has_own_tools = bool(own or "web_search_options" in self._settings or re.search(_SEARCHES, name))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def base_url(self) -> str | None:
        return address_of("OPENAI", self._client, self._base_url)

    def _completed(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The caller's settings, with this API's defaults."""
        raise NotImplementedError

    @property
    def window(self) -> int | None:
        return window_of(self)

    async def connect(self) -> None:
        await open_connection(self._connected)

    async def _connected(self) -> Any:
        return self._client or await shared_client(self._sdk, self._base_url, self._api_key)

    async def _create(self, create: Callable[..., Any], options: Callable[[], dict[str, Any]]) -> Any:
        """Some servers refuse what is only an optimisation. It is then left out, of later requests too."""
        while True:
            body = options()
            try:
                return await create(stream=True, **body)
            except (self._sdk.BadRequestError, self._sdk.UnprocessableEntityError) as error:
                before = set(self._extras)
                self._extras = {extra for extra in before if not re.search(extra, str(error))}
                if options() == body:  # it was something else that was refused
                    self._extras = before
                    raise

    def _format(self, request: Request) -> dict[str, Any] | None:
        """It is not `strict`, which would make every optional field required."""
        schema = enforceable(request.schema) if SCHEMA in self._extras else None
        return schema and {"name": "reply", "schema": schema, "strict": False}

    def _with_breakpoint(self, messages: list[Message], kind: str) -> list[Message]:
        """Newer models cache a prefix only where it is marked, so tasks could not share the system prompt."""
        prompt = list(itertools.takewhile(lambda m: m.get("role") in ("system", "developer"), messages))
        if BREAKPOINT not in self._extras or not prompt or not isinstance(prompt[-1]["content"], str):
            return messages
        part = {"type": kind, "text": prompt[-1]["content"], BREAKPOINT: {"mode": "explicit"}}
        return [*prompt[:-1], {**prompt[-1], "content": [part]}, *messages[len(prompt) :]]

    def _seen(self, subject: str, request: Request) -> Sequence[Message]:
        if self._vision:
            return request.messages
        return [without_attachments(subject, m, required=request.attached) for m in request.messages]


class OpenAIModel(OpenAIEndpoint):
    """A model that is served by OpenAI, or by any server that speaks its Chat Completions protocol.

    Args:
        name: The model, as its server knows it.
        client: Your own `AsyncOpenAI` or `AsyncAzureOpenAI`, in place of the next two.
        base_url: `OPENAI_BASE_URL` by default, or else OpenAI's own.
        api_key: `OPENAI_API_KEY` by default. A server at another address may need none.
        vision: False for a model that cannot see. It is then sent no images of a tool's, and one of yours
            is an error.
        price: Dollars for a million tokens of `input` and of `output`, and perhaps of `cache_read` and
            `cache_write`. By default it is looked up.
        settings: Sent with each request, such as `temperature` or `timeout`. None leaves one out.
    """

    def _completed(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"stream_options": {"include_usage": True}, **settings}

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        subject = f"openai:{self.name}"
        request.tally.begin(self)
        client = await self._connected()
        messages = [_as_sent(message, self.name) for message in self._seen(subject, request)]
        if self.has_own_tools:  # this API does not say when it has used one
            request.tally.on_own_tool()

        def options() -> dict[str, Any]:
            body = {"model": self.name, "messages": self._with_breakpoint(messages, "text"), **self._settings}
            if request.tools:
                functions = ({"type": "function", "function": portable(tool)} for tool in request.tools)
                body["tools"] = [*body.get("tools", ()), *functions]
            if wanted := self._format(request):
                body.setdefault("response_format", {"type": "json_schema", "json_schema": wanted})
            return body

        reply, chunks = _Reply(subject, self.name, request.tally), None
        with plain_errors(subject, self._sdk, client, lambda: chunks is not None):
            async with await self._create(client.chat.completions.create, options) as chunks:
                async for chunk in chunks:
                    for piece in reply.read(chunk):
                        if isinstance(piece, ToolUse):
                            piece.kept_so_far = reply.kept
                        yield piece
        reason = reply.reason or ("stop" if reply.counted_last else None)
        cut_off = is_cut_off(subject, "refusal" if reply.refused else reason)
        for use in () if cut_off else reply.calls.rest():
            yield use
        yield replace(request.tally.so_far, cut_off=cut_off, kept=reply.kept)


def _as_sent(message: Message, name: str) -> Message:
    """Servers refuse the reasoning and signatures of others, and some refuse a call that lacks their own."""
    is_foreign = message.get(_AUTHOR, name) != name
    left_out = (*_OF_OTHER_PROVIDERS, *(_REASONING if is_foreign else ()))
    sent = {key: value for key, value in message.items() if key not in left_out}
    if calls := sent.get("tool_calls"):
        sent["tool_calls"] = calls = [
            {key: value for key, value in call.items() if not (is_foreign and key == "extra_content")}
            for call in calls
        ]
        if re.search(r"gemini-(?:[3-9]|\d\d)", name) and "reasoning_details" not in sent:
            calls[0].setdefault("extra_content", _NO_SIGNATURE)
        if re.match(r"deepseek-(?:v|chat|reasoner)|kimi-", name):
            sent.setdefault("reasoning_content", "")
    return {**sent, "content": portable_parts(parts_of(message))} if attachments_of(message) else sent


class _Reply:
    """The state of one streamed reply. It turns the SDK's chunks into text, tool calls and counts."""

    def __init__(self, subject: str, model: str, tally: Tally) -> None:
        self._model = model
        self._is_signed = False
        self.calls = Assembler()
        self.reason: str | None = None
        self.refused = False
        self.counted_last = False  # some servers end with the usage, and give no reason
        self._subject = subject
        self._tally = tally
        self._reasoning: list[str] = []
        self._details: list[dict[str, Any]] = []

    @property
    def kept(self) -> dict[str, Any]:
        kept = {"reasoning_content": "".join(self._reasoning), "reasoning_details": self._details}
        kept = {key: value for key, value in kept.items() if value}
        return {**kept, _AUTHOR: self._model} if kept or self._is_signed else {}

    def read(self, chunk: Any) -> list[Chunk]:
        tier = getattr(chunk, "service_tier", None) or self._tally.so_far.tier
        if chunk.usage or tier != self._tally.so_far.tier:
            self._tally.so_far = replace(
                _counts(chunk.usage) if chunk.usage else self._tally.so_far, tier=tier
            )
        self.counted_last = bool(chunk.usage and not chunk.choices)
        choice = (chunk.choices or [None])[0]
        if choice is None:
            return []
        self.reason = worse(self.reason, choice.finish_reason)
        if not (delta := choice.delta):
            return []
        self.refused = self.refused or bool(delta.refusal)
        self._think(delta)
        for note in (
            delta.to_dict(warnings=False)["annotations"] if getattr(delta, "annotations", None) else ()
        ):
            if cited := note.get("url_citation"):
                self._tally.on_own_tool(Source(cited.get("url") or "", cited.get("title") or ""))
        parts = delta.content if isinstance(delta.content, list) else [delta.content or ""]
        pieces: list[Chunk] = [text for part in parts if (text := self._text_in(part))]
        for call in delta.tool_calls or ():
            name, arguments = (getattr(call.function, key, None) for key in ("name", "arguments"))
            signed = getattr(call, "extra_content", None)  # Gemini refuses a history that lacks it
            self._is_signed |= bool(signed)
            pieces += self.calls.add(
                call.index, call.id, name, arguments, signed and {"extra_content": signed}
            )
        if (only := delta.function_call) and not delta.tool_calls:  # the form from before parallel calls
            pieces += self.calls.add(None, None, only.name, only.arguments)
        return pieces

    def _text_in(self, part: Any) -> str:
        """Mistral's models, among others, send content as a list of typed parts."""
        match part:
            case str(text) | {"type": "text" | "output_text", "text": str(text)}:
                return text
            case {"type": "thinking" | "reasoning"}:
                thought = part.get("thinking") or part.get("text") or ""
                self._tally.think(text_of({"content": thought}))
            case {"type": "refusal"}:
                self.refused = True
            case {"type": "reference"}:  # the numbers of sources, which mean nothing without their list
                pass
            case _:
                kind = part.get("type") if isinstance(part, dict) else type(part).__name__
                raise ModelError(
                    f"{self._subject}: the reply has a part of type {kind!r:.40}, which is not text."
                )
        return ""

    def _think(self, delta: Any) -> None:
        """Servers give reasoning under any of three names, and some under two at once."""
        details = getattr(delta, "reasoning_details", None) or ()
        self._reasoning.append(getattr(delta, "reasoning_content", None) or "")
        in_details = "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
        thought = self._reasoning[-1] or getattr(delta, "reasoning", None) or in_details
        self._tally.think(thought)
        for detail in details:
            self._tally.hides_reasoning |= detail.get("type") != "reasoning.text"
            self._add_detail(detail)

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a block of reasoning in parts, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last.update({name: value for name, value in detail.items() if value}, **{key: text})
        else:
            self._details.append(dict(detail))


def _counts(usage: Any) -> Finish:
    return Finish(
        usage.prompt_tokens,
        usage.completion_tokens,
        cached_tokens=getattr(usage.prompt_tokens_details, "cached_tokens", 0)
        or getattr(usage, "prompt_cache_hit_tokens", 0)  # DeepSeek
        or getattr(usage, "cached_tokens", 0)  # Moonshot
        or 0,
        reasoning_tokens=getattr(usage.completion_tokens_details, "reasoning_tokens", 0) or 0,
        cache_write_tokens=getattr(usage.prompt_tokens_details, "cache_write_tokens", 0) or 0,
        total_tokens=usage.total_tokens or None,
    )
