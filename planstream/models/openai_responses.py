"""The adapter for OpenAI's Responses API, through the official SDK.

OpenAI's recent models take tools only here while they reason. Each request carries the whole conversation and
asks for nothing to be stored, so a resume or another model needs nothing that the server has kept.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from dataclasses import replace
from typing import Any

from planstream.models.assembly import Assembler
from planstream.models.attachments import Part, attachments_of, cannot_take, parts_of, portable_parts, url_of
from planstream.models.endings import is_cut_off
from planstream.models.openai import OpenAIEndpoint
from planstream.models.protocol import BrokenStream, Chunk, Finish, Message, Request, Tally, ToolUse, text_of
from planstream.models.schemas import portable
from planstream.models.sdks import plain_errors, without_key

KEPT = "openai_responses"  # the key under which an assistant's message has what this API wants back


class OpenAIResponsesModel(OpenAIEndpoint):
    """A model that is served by OpenAI's Responses API.

    It takes the arguments of `OpenAIModel`. Its settings are those of this API, such as
    `reasoning={"effort": "low"}` or `max_output_tokens`.
    """

    def _completed(self, settings: dict[str, Any]) -> dict[str, Any]:
        if (effort := settings.pop("reasoning_effort", None)) is not None:  # its name in Chat Completions
            settings["reasoning"] = {"effort": effort, **(settings.get("reasoning") or {})}
        return {"store": False, **settings}

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        subject = f"openai-responses:{self.name}"
        request.tally.begin(self)
        client = await self._connected()
        items = [item for message in self._seen(subject, request) for item in self._items(subject, message)]

        def options() -> dict[str, Any]:
            body = {"model": self.name, "input": self._with_breakpoint(items, "input_text"), **self._settings}
            if request.tools:
                # Left to itself, this API makes each schema strict, and so every optional argument required.
                functions = ({"type": "function", **portable(t), "strict": False} for t in request.tools)
                body["tools"] = [*body.get("tools", ()), *functions]
            return body

        reply, events = _Reply(self.name, request.tally), None
        with plain_errors(subject, self._sdk, client, lambda: events is not None):
            async with await self._create(client.responses.create, options) as events:
                async for event in events:
                    for piece in reply.read(event):
                        if isinstance(piece, ToolUse):
                            piece.kept_so_far = reply.kept
                        yield piece
        if reply.problem:
            said = without_key(reply.problem, client)
            raise BrokenStream(f"{subject}: the server answered with an error: {said:.500}")
        cut_off = is_cut_off(subject, "refusal" if reply.refused else reply.reason)
        for use in () if cut_off else reply.calls.rest():
            yield use
        yield replace(request.tally.so_far, cut_off=cut_off, kept=reply.kept)

    def _items(self, subject: str, message: Message) -> Iterator[dict[str, Any]]:
        role, files = message["role"], attachments_of(message)
        if files and role == "assistant":
            raise cannot_take(subject, files[0], role)
        content = (
            [_input(subject, p) for p in portable_parts(parts_of(message))] if files else text_of(message)
        )
        if role == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
            return
        kept = message.get(KEPT, {})
        if kept.get("model") != self.name:  # another model, perhaps of another account, cannot decrypt it
            kept = {}
        yield from kept.get("reasoning", ())
        if content or role != "assistant":
            yield {"role": role, "content": content} | ({"phase": kept["phase"]} if kept.get("phase") else {})
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], call["function"]["arguments"] or "{}"
            yield {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _input(subject: str, part: Part) -> Part:
    if "text" in part:
        return {"type": "input_text", "text": part["text"]}
    if "image_url" in part:
        detail = part["image_url"].get("detail") if isinstance(part["image_url"], dict) else None
        return {"type": "input_image", "image_url": url_of(part), "detail": detail or "auto"}
    if "file" in part:
        return {"type": "input_file", **part["file"]}
    if part.get("type") in ("input_image", "input_file"):
        return part
    raise cannot_take(subject, part)


class _Reply:
    """The state of one streamed reply. It turns the SDK's events into text, tool calls and counts."""

    def __init__(self, model: str, tally: Tally) -> None:
        self.calls = Assembler()
        self.reason: str | None = None
        self.refused = False
        self.problem = ""
        self._model = model
        self._tally = tally
        self._reasoning: list[dict[str, Any]] = []
        self._phase: str | None = None
        self._streamed: dict[int, str] = {}  # the text or the arguments so far, by an item's place
        self._last_text: int | None = None

    @property
    def kept(self) -> dict[str, Any]:
        own = {"model": self._model, "reasoning": list(self._reasoning), "phase": self._phase}
        return {KEPT: own} if self._reasoning or self._phase else {}

    def read(self, event: Any) -> list[Chunk]:
        match event.type:
            case "response.output_text.delta":
                return self._text(event.output_index, event.delta)
            case "response.function_call_arguments.delta":
                return self._arguments(event.output_index, event.delta)
            case "response.refusal.delta":
                self.refused = True
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                self._tally.reasoning_characters += len(event.delta)
            case "response.output_item.added":
                return self._begin(event.output_index, event.item)
            case "response.output_item.done":
                return self._complete(event.output_index, event.item)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event.type.removeprefix("response."), event.response)
            case "error":
                self.problem = event.message or "no reason was given"
        return []

    def _text(self, index: int, text: str) -> list[Chunk]:
        if not text:
            return []
        follows_another = self._last_text not in (None, index)  # two messages must not share a line
        self._last_text, self._streamed[index] = index, self._streamed.get(index, "") + text
        return [f"\n\n{text}" if follows_another else text]

    def _arguments(self, index: int, text: str) -> list[Chunk]:
        self._streamed[index] = self._streamed.get(index, "") + text
        return [*self.calls.add(index, None, None, text)]

    def _begin(self, index: int, item: Any) -> list[Chunk]:
        self._tally.hides_reasoning |= item.type == "reasoning"
        if item.type != "function_call":
            return []
        return [*self.calls.add(index, item.call_id, item.name, None), *self._arguments(index, "")]

    def _complete(self, index: int, item: Any) -> list[Chunk]:
        """An item comes whole at its end, and some servers stream none of it before."""
        if item.type == "function_call":
            begun = [] if index in self._streamed else self._begin(index, item)
            return begun + self._arguments(index, (item.arguments or "").removeprefix(self._streamed[index]))
        if item.type == "message":
            self._phase = getattr(item, "phase", None)
            self.refused |= any(part.type == "refusal" for part in item.content or ())
            whole = "".join(part.text for part in item.content or () if part.type == "output_text")
            return self._text(index, whole[len(self._streamed.get(index, "")) :])
        if item.type == "reasoning" and item.encrypted_content:
            # It goes back without its id, which the server would look for among what it has stored.
            summary = [part.to_dict() for part in item.summary or ()]
            self._reasoning.append(
                {"type": "reasoning", "summary": summary, "encrypted_content": item.encrypted_content}
            )
        return []

    def _end(self, ending: str, response: Any) -> None:
        status = response.status if ending == "completed" else ending
        self.reason = getattr(response.incomplete_details, "reason", None) or status or ending
        self.problem = getattr(response.error, "message", "")
        if usage := response.usage:
            self._tally.so_far = Finish(
                usage.input_tokens,
                usage.output_tokens,
                cached_tokens=getattr(usage.input_tokens_details, "cached_tokens", 0) or 0,
                reasoning_tokens=getattr(usage.output_tokens_details, "reasoning_tokens", 0) or 0,
                cache_write_tokens=getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0,
                total_tokens=usage.total_tokens or None,
                tier=response.service_tier,
            )
