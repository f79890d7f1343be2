"""The adapter for Chat Completions, through the official SDK.

It serves OpenAI itself, and servers that speak its protocol.
"""

from __future__ import annotations

import importlib
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from planstream.models.assembly import Assembler
from planstream.models.protocol import Chunk, Finish, Message, Request, ToolUse, text_of
from planstream.models.sdks import STALL_SECONDS, check_ending, default_client, plain_errors, require

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_OF_OTHER_PROVIDERS = ("thinking_blocks", "pydantic_ai", "is_error")


class OpenAIModel:
    """A model that is served by OpenAI, or by any server that speaks its Chat Completions protocol.

    Args:
        name: The model, as its server knows it.
        client: Your own `AsyncOpenAI` or `AsyncAzureOpenAI`, in place of the next two.
        base_url: `OPENAI_BASE_URL` by default, or else OpenAI's own.
        api_key: `OPENAI_API_KEY` by default. A server at another address may need none.
        vision: False for a model that cannot see. It is then sent no images.
        settings: Sent with each request, such as `temperature` or `timeout`. None leaves one out.
    """

    provider = "openai"

    def __init__(
        self,
        name: str,
        *,
        client: AsyncOpenAI | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        vision: bool = True,
        **settings: Any,
    ) -> None:
        require("openai", "openai")
        self._sdk = importlib.import_module("openai")  # now: it takes long enough to stall a running loop
        if isinstance(client, self._sdk.OpenAI):
            raise TypeError("`client` must be async: AsyncOpenAI or AsyncAzureOpenAI")
        self.name = name
        self._client = client
        self._base_url = base_url
        self._api_key = api_key
        self._vision = vision
        settings = {
            "stream_options": {"include_usage": True},
            "timeout": None if client else STALL_SECONDS,
        } | settings
        self._settings = {key: value for key, value in settings.items() if value is not None}

    def __repr__(self) -> str:
        return f"<OpenAIModel {self.name}>"

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        subject = f"openai:{self.name}"
        client = self._client or await default_client(
            "OPENAI", self._sdk.AsyncOpenAI, self._base_url, self._api_key
        )
        options = {
            "model": self.name,
            "messages": [self._message(m) for m in request.messages],
            **self._settings,
        }
        if request.tools:
            options["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        reply, chunks = _Reply(), None
        with plain_errors(subject, self._sdk, client, lambda: chunks is not None):
            async with await client.chat.completions.create(stream=True, **options) as chunks:
                async for chunk in chunks:
                    for piece in reply.read(chunk):
                        if isinstance(piece, ToolUse):
                            piece.kept_so_far = reply.finish().kept
                        yield piece
        ended = reply.reason != "error" and bool(reply.reason or reply.counted_last)
        check_ending(subject, ended=ended, refused=reply.refused or reply.reason == "content_filter")
        for use in reply.calls.rest() if reply.reason != "length" else ():
            yield use
        yield reply.finish()

    def _message(self, message: Message) -> Message:
        sent = {key: value for key, value in message.items() if key not in _OF_OTHER_PROVIDERS}
        return sent if self._vision else {**sent, "content": text_of(message)}


class _Reply:
    """The state of one streamed reply. It turns the SDK's chunks into text, tool calls and a `Finish`."""

    def __init__(self) -> None:
        self.calls = Assembler()
        self.reason: str | None = None
        self.refused = False
        self.counted_last = False  # some servers end with the usage, and give no reason
        self._usage: Any = None
        self._reasoning: list[str] = []
        self._details: list[dict[str, Any]] = []

    def read(self, chunk: Any) -> list[Chunk]:
        self._usage = chunk.usage or self._usage
        self.counted_last = bool(chunk.usage and not chunk.choices)
        choice = (chunk.choices or [None])[0]
        if choice is None:
            return []
        self.reason = choice.finish_reason or self.reason
        if not (delta := choice.delta):
            return []
        self.refused = self.refused or bool(delta.refusal)
        self._reasoning.append(getattr(delta, "reasoning_content", None) or "")
        for detail in getattr(delta, "reasoning_details", None) or ():
            self._add_detail(detail)
        pieces: list[Chunk] = [delta.content] if isinstance(delta.content, str) else []
        for call in delta.tool_calls or ():
            name, arguments = (getattr(call.function, key, None) for key in ("name", "arguments"))
            signed = getattr(call, "extra_content", None)  # Gemini refuses a history that lacks it
            pieces += self.calls.add(
                call.index, call.id, name, arguments, signed and {"extra_content": signed}
            )
        return pieces

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a block of reasoning in parts, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last.update({name: value for name, value in detail.items() if value}, **{key: text})
        else:
            self._details.append(dict(detail))

    def finish(self) -> Finish:
        usage = self._usage
        kept = {"reasoning_content": "".join(self._reasoning), "reasoning_details": self._details}
        return Finish(
            usage and usage.prompt_tokens,
            usage and usage.completion_tokens,
            self.reason == "length",
            getattr(usage and usage.prompt_tokens_details, "cached_tokens", 0) or 0,
            getattr(usage and usage.completion_tokens_details, "reasoning_tokens", 0) or 0,
            {key: value for key, value in kept.items() if value},
        )
