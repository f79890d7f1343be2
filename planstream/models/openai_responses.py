"""The adapter for OpenAI's Responses API, through the official SDK.

OpenAI's recent models take tools only here while they reason. Each request carries the whole conversation and
asks for nothing to be stored, so a resume or another model needs nothing that the server has kept.
"""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from planstream.models.assembly import Assembler
from planstream.models.attachments import Part, attachments_of, cannot_take, parts_of, portable_parts, url_of
from planstream.models.commentary import Commentary
from planstream.models.endings import error_kind, is_cut_off
from planstream.models.layout import Layout, filled
from planstream.models.openai import OpenAIEndpoint
from planstream.models.protocol import Chunk, Finish, Message, Request, Source, Tally, ToolUse, text_of
from planstream.models.schemas import portable
from planstream.models.sdks import plain_errors, without_key

KEPT = "openai_responses"  # the key under which an assistant's message has what this API wants back
_HOUSEKEEPING = re.compile(
    "compaction|deadline|reminder|clock|configuration"
)  # items with no outsider's text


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
            if wanted := self._format(request):
                body["text"] = {"format": {"type": "json_schema", **wanted}, **body.get("text", {})}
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
            kind, code = error_kind(reply.code, 200, begun=True), f" ({reply.code:.60})" * bool(reply.code)
            raise kind(f"{subject}: the server answered with an error: {said:.500}{code}")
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
        if role != "assistant":
            yield {"role": role, "content": content}
            return
        kept = message.get(KEPT, {})
        if kept.get("model") != self.name:  # another model, perhaps of another account, cannot decrypt it
            kept = {}
        # Stored chats may have only the reasoning and one phase.
        layout = kept.get("items") or [
            *kept.get("reasoning", ()),
            {"span": [0, 0], "phase": kept.get("phase")},
        ]
        for part, held in filled(layout, message):
            if held is None:
                if self.has_own_tools or part.get("type") != "web_search_call":
                    yield part
            elif not isinstance(held, str):
                name, arguments = held["function"]["name"], held["function"]["arguments"] or "{}"
                call = {"type": "function_call", "call_id": held["id"], "name": name, "arguments": arguments}
                yield call | {key: value for key, value in part.items() if key != "call"}
            elif held:
                yield {"role": role, "content": held} | (
                    {"phase": part["phase"]} if part.get("phase") else {}
                )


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
        self.problem = self.code = ""
        self._model = model
        self._tally = tally
        self._layout = Layout()
        self._commentary = Commentary(self._set_aside)
        self._streamed: dict[int, str] = {}  # the text or the arguments so far, by an item's place

    @property
    def kept(self) -> dict[str, Any]:
        items = [
            part | ({"phase": phase} if (phase := self._commentary.phases.get(place)) else {})
            for place, part in sorted(self._layout.parts.items())
        ]
        is_plain = all(item.keys() <= {"span", "call"} for item in items)
        return {} if is_plain else {KEPT: {"model": self._model, "items": items}}

    def read(self, event: Any) -> Sequence[Chunk]:
        match event.type:
            case "response.output_text.delta":
                return self._text(event.output_index, event.delta)
            case "response.function_call_arguments.delta":
                return self._arguments(event.output_index, event.delta)
            case "response.refusal.delta":
                self.refused = True
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                self._tally.think(event.delta)
            case "response.output_item.added":
                return self._begin(event.output_index, event.item)
            case "response.output_item.done":
                return self._complete(event.output_index, event.item)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event.type.removeprefix("response."), event.response)
                return [] if self.problem else self._say(self._commentary.release())
            case "error":
                self.problem, self.code = event.message or "no reason was given", event.code or ""
        return []

    def _text(self, place: int, text: str) -> list[Chunk]:
        self._streamed[place] = self._streamed.get(place, "") + text
        return self._say(self._commentary.take(place, text))

    def _say(self, texts: dict[int, str]) -> list[Chunk]:
        return [piece for place, text in texts.items() for piece in self._layout.say(place, text, apart=True)]

    def _set_aside(self, place: int, remark: str) -> None:
        self._layout.parts[place] = {"role": "assistant", "content": remark}
        self._tally.on_reasoning(remark)

    def _arguments(self, place: int, text: str) -> list[Chunk]:
        self._streamed[place] = self._streamed.get(place, "") + text
        return [*self.calls.add(place, None, None, text)]

    def _begin(self, place: int, item: Any) -> list[Chunk]:
        if item.type == "function_call":
            self._layout.parts[place] = {"call": item.call_id} | item.model_dump(
                include={"namespace", "caller"}, exclude_none=True, warnings=False
            )
            begun = self.calls.add(place, item.call_id, item.name, None)
            return [*self._say(self._commentary.release()), *begun, *self._arguments(place, "")]
        if item.type == "message":
            phases = self._commentary.phases
            phases[place] = getattr(item, "phase", None) or phases.get(place)
        elif item.type == "reasoning":
            self._tally.hides_reasoning = True
        elif not _HOUSEKEEPING.search(item.type):
            self._tally.on_own_tool()
        return []

    def _complete(self, place: int, item: Any) -> list[Chunk]:
        """An item comes whole at its end, and some servers stream none of it before."""
        if item.type == "function_call":
            begun = [] if place in self._streamed else self._begin(place, item)
            return begun + self._arguments(place, (item.arguments or "").removeprefix(self._streamed[place]))
        self._begin(place, item)
        if item.type == "message":
            self.refused |= any(part.type == "refusal" for part in item.content or ())
            texts = [part for part in item.content or () if part.type == "output_text"]
            for note in (note.to_dict(warnings=False) for part in texts for note in part.annotations or ()):
                if title := note.get("title") or note.get("filename") or note.get("url"):
                    self._tally.on_own_tool(Source(note.get("url") or "", title))
            return self._text(
                place, "".join(part.text for part in texts)[len(self._streamed.get(place, "")) :]
            )
        # Items go back without their ids, which the server would look for among what it has stored. The
        # calls of its other tools are not valid without one, so only what the model said of them goes back.
        if item.type in ("web_search_call", "compaction"):
            whole = item.to_dict(exclude_none=True, warnings=False)
            self._layout.parts[place] = {key: value for key, value in whole.items() if key != "id"}
        elif item.type == "reasoning" and item.encrypted_content:
            summary = [part.to_dict() for part in item.summary or ()]
            sealed = {"type": "reasoning", "summary": summary, "encrypted_content": item.encrypted_content}
            self._layout.parts[place] = sealed
        return []

    def _end(self, ending: str, response: Any) -> None:
        status = response.status if ending == "completed" else ending
        self.reason = getattr(response.incomplete_details, "reason", None) or status or ending
        if error := response.error:
            self.problem, self.code = error.message or "no reason was given", error.code or ""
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
