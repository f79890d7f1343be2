"""The adapter for pydantic-ai models, which brings the providers that have no module here."""

import importlib
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any

from planstream.models.assembly import Assembler
from planstream.models.attachments import (
    Part,
    attachments_of,
    cannot_take,
    check_only_text,
    inline,
    parts_of,
    portable_parts,
    url_of,
)
from planstream.models.commentary import Commentary
from planstream.models.connections import (
    CONNECT_SECONDS,
    STALL_SECONDS,
    for_this_loop,
    open_connection,
    pool_limits,
    shared_client,
)
from planstream.models.endings import error_kind, is_cut_off
from planstream.models.prices import Price, checked_price, window_of
from planstream.models.protocol import (
    Chunk,
    Finish,
    Message,
    Request,
    SafetyStop,
    Source,
    Tally,
    closing,
    name_of,
    reports_failure,
    text_of,
)
from planstream.models.schemas import enforceable, portable
from planstream.models.sdks import require
from planstream.scheduler.errors import ModelError, describe

MAX_PAUSES = 10  # of one reply


class PydanticAIModel:
    """A pydantic-ai model, wrapped so that planstream can use it.

    Args:
        model: A pydantic-ai model, or its name there, such as "google:gemini-2.5-flash".
        native_tools: Tools that its provider runs, such as pydantic-ai's `WebSearchTool()`.
        price: As for `OpenAIModel`.
        settings: Its `ModelSettings`. `cache` is True by default.
    """

    def __init__(
        self, model: Any, *, native_tools: Sequence[Any] = (), price: Price | None = None, **settings: Any
    ) -> None:
        require("pydantic-ai", "pydantic_ai")
        from pydantic_ai.models import infer_model

        try:
            self._model = infer_model(model)
        except Exception as error:
            raise ModelError(f"pydantic-ai cannot make the model {model!r}: {error}") from error
        self.price = checked_price(price)
        self._own_tools = list(native_tools)
        self.has_own_tools = bool(native_tools)
        self._named = model if isinstance(model, str) else None
        self._settings: Any = (
            settings if "cache" in (self._model.settings or {}) else {"cache": True, **settings}
        )

    @property
    def name(self) -> str:
        return self._model.model_name

    @property
    def provider(self) -> str:
        return self._model.system

    @property
    def base_url(self) -> str | None:
        return self._model.base_url

    @property
    def window(self) -> int | None:
        return self._model.context_window or window_of(self)

    def held_open(self) -> AbstractAsyncContextManager[Any]:
        """A model closes its HTTP client when the last `async with` of it ends."""
        return nullcontext() if self._named else self._model

    async def connect(self) -> None:
        async def client() -> Any:
            return (await self._connected()).client

        await open_connection(client)

    async def _connected(self) -> Any:
        """A model that was given by name is made anew for each event loop, and keeps its connections."""
        if not (name := self._named):
            return self._model
        key = getattr(getattr(self._model, "client", None), "api_key", None) or self
        return await for_this_loop((name, self.base_url, key), lambda stack: _opened(name, stack))

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        subject, tally, calls = name_of(self), request.tally, Assembler()
        tally.begin(self)
        model, history = await self._connected(), _history(subject, request.messages)
        responses: list[Any] = []  # there are several if the provider's own tools made it pause
        for _ in range(1 + MAX_PAUSES * self.has_own_tools):
            async with closing(self._read(model, request, history, responses, calls)) as pieces:
                async for piece in pieces:
                    yield piece
            if responses[-1].state != "suspended" or responses[-1].tool_calls:
                break
        cut_off = is_cut_off(subject, _reason(responses[-1]))
        for use in () if cut_off else calls.rest():
            yield use
        whole = replace(responses[-1], parts=[part for response in responses for part in response.parts])
        is_plain = all(part.part_kind == "text" and not part.provider_details for part in whole.parts)
        kept = {} if is_plain else {"pydantic_ai": ModelMessagesTypeAdapter.dump_python([whole], mode="json")}
        yield replace(tally.so_far, cut_off=cut_off, kept=kept)

    async def _read(
        self, model: Any, request: Request, history: list[Any], responses: list[Any], calls: Assembler
    ) -> AsyncGenerator[Chunk]:
        """Make one request, and add its response to `responses`."""
        from pydantic_ai import direct

        tally, begun = request.tally, False
        commentary = Commentary(lambda place, remark: tally.on_reasoning(remark))
        parameters = self._parameters(request)
        options: Any = {
            "model_settings": self._settings,
            "model_request_parameters": parameters,
        }

        def counts(usage: Any) -> Finish:
            return _counts(sum((response.usage for response in responses), usage))

        try:
            async with model, direct.model_request_stream(model, [*history, *responses], **options) as events:
                async for event in events:
                    begun, tally.so_far = True, counts(events.usage)
                    _note(event, tally)
                    for piece in _pieces(event, calls, commentary):
                        yield piece
                response = events.get()
        except Exception as error:
            if begun or not (parameters.output_object and re.search("schema|response_format", str(error))):
                raise _as_ours(name_of(self), error, begun=begun) from error
            # The schema was refused. The prompt says what is wanted in any case.
            async with closing(
                self._read(model, replace(request, schema=None), history, responses, calls)
            ) as again:
                async for piece in again:
                    yield piece
            return
        for remark in commentary.release().values():
            yield remark
        details = response.provider_details or {}
        tally.so_far = replace(
            counts(response.usage), tier=details.get("speed") or details.get("service_tier")
        )
        for citation in (
            citation for part in response.parts for citation in getattr(part, "citations", None) or ()
        ):
            for source in (source for source in citation.sources if source.kind == "web"):
                tally.on_own_tool(Source(source.url, source.title or "", "\n".join(source.excerpts)))
        # A server's stream that just stops is given no reason, or over Chat Completions a made-up one.
        has_ended = getattr(events, "_has_finish_reason", None)
        if has_ended is None:
            has_ended = response.finish_reason or "finish_reason" in details or not model.base_url
        if response.state == "complete" and not (has_ended or response.finish_reason == "content_filter"):
            response = replace(response, state="incomplete")
        responses.append(response)

    def _parameters(self, request: Request) -> Any:
        from pydantic_ai import ToolDefinition, models, output

        tools = [
            ToolDefinition(
                name=t["name"], description=t["description"], parameters_json_schema=t["parameters"]
            )
            for t in map(portable, request.tools)
        ]
        parameters = models.ModelRequestParameters(function_tools=tools, native_tools=self._own_tools)
        if (schema := enforceable(request.schema)) and self._model.base_url and not self._own_tools:
            with suppress(NotImplementedError):  # a list of fallbacks has no one profile
                if self._model.profile.get("supports_json_schema_output"):
                    wanted = output.OutputObjectDefinition(schema, name="reply")
                    return replace(parameters, output_mode="native", output_object=wanted)
        return parameters


def _as_ours(subject: str, error: Exception, *, begun: bool) -> Exception:
    from pydantic_ai import exceptions as e

    if not isinstance(error, e.ModelAPIError):
        return error
    said = f"{subject}: {describe(error)}"
    if (
        error_kind(
            f"{said} {getattr(error, 'body', '')} {getattr(error.__cause__, 'body', '')}", 200, begun=begun
        )
        is SafetyStop
    ):
        return SafetyStop(said)
    if isinstance(error, e.ModelRequestRejectedError | e.ModelQuotaExceededError):
        return ModelError(said)
    return error_kind("", getattr(error, "status_code", 503), begun=begun)(said)


async def _opened(name: str, stack: AsyncExitStack) -> Any:
    import httpx2
    from pydantic_ai import models, providers

    if name.startswith("anthropic:"):  # the client that it would make traces each request a second time
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = await shared_client(importlib.import_module("anthropic"), None, None)
        return models.infer_model(name, lambda _: AnthropicProvider(anthropic_client=client))
    timeout = httpx2.Timeout(STALL_SECONDS, connect=CONNECT_SECONDS)
    http = await stack.enter_async_context(httpx2.AsyncClient(timeout=timeout, limits=pool_limits()))

    def provider(kind: str) -> Any:
        if not kind.startswith("gateway/"):
            with suppress(TypeError):  # its SDK takes no such client
                make: Any = providers.infer_provider_class(kind)
                return make(http_client=http)
        return providers.infer_provider(kind)

    return await stack.enter_async_context(models.infer_model(name, provider))


def _reason(response: Any) -> str:
    """pydantic-ai has no reason for one that it does not know, but keeps the provider's among the details."""
    reason = response.finish_reason or (response.provider_details or {}).get("finish_reason")
    if response.state != "complete" and reason in (None, "stop", "tool_call"):
        return str(response.state)
    return str(reason or "stop")


def _counts(usage: Any) -> Finish:
    return Finish(
        usage.input_tokens or None,
        usage.output_tokens or None,
        cached_tokens=usage.cache_read_tokens,
        reasoning_tokens=usage.output_reasoning_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        hour_cache_write_tokens=usage.cache_write_1h_tokens,
    )


def _note(event: Any, tally: Tally) -> None:
    if event.event_kind == "part_start" and event.part.part_kind == "thinking":
        tally.hides_reasoning = True  # whether this is all of it or a summary depends on the provider
        tally.think(event.part.content)
    elif event.event_kind == "part_delta" and event.delta.part_delta_kind == "thinking":
        tally.think(event.delta.content_delta or "")
    elif event.event_kind == "part_start" and event.part.part_kind.startswith("builtin-tool"):
        tally.on_own_tool()


def _pieces(event: Any, calls: Assembler, commentary: Commentary) -> list[Chunk]:
    if event.event_kind == "part_start":
        part = event.part
        if part.part_kind == "tool-call":
            remarks = commentary.release().values()
            return [*remarks, *calls.add(event.index, part.tool_call_id, part.tool_name, part.args or None)]
        if part.part_kind == "text":
            commentary.phases[event.index] = (part.provider_details or {}).get("phase")
            return [*commentary.take(event.index, part.content).values()]
    if event.event_kind == "part_delta":
        delta = event.delta
        if delta.part_delta_kind == "tool_call" and calls.has(event.index):  # or else it is the provider's
            return [*calls.add(event.index, None, None, delta.args_delta or None)]
        if delta.part_delta_kind == "text":
            return [*commentary.take(event.index, delta.content_delta).values()]
    return []


def _history(subject: str, given: Sequence[Message]) -> list[Any]:
    from pydantic_ai import messages as m

    history: list[Any] = []
    names: dict[str, str] = {}
    for message in given:
        text = text_of(message)
        if message["role"] not in ("user", "tool"):
            check_only_text(subject, message)
        if message["role"] == "assistant":
            calls = [
                (c["function"]["name"], c["function"]["arguments"], c["id"])
                for c in message.get("tool_calls") or ()
            ]
            names |= {id: name for name, _, id in calls}
            rebuilt = m.ModelResponse(
                [*([m.TextPart(text)] if text else []), *(m.ToolCallPart(*c) for c in calls)]
            )
            own = m.ModelMessagesTypeAdapter.validate_python(message.get("pydantic_ai", []))
            history.append((own and _as_it_came(own[0], rebuilt)) or rebuilt)
            continue
        part: Any
        content: Any = (
            [_content(subject, p) for p in portable_parts(parts_of(message))]
            if attachments_of(message)
            else text
        )
        if message["role"] == "tool":
            id = message["tool_call_id"]
            outcome: Any = "failed" if reports_failure(message) else "success"
            part = m.ToolReturnPart(names.get(id, ""), content, id, outcome=outcome)
        elif message["role"] == "user":
            part = m.UserPromptPart(content)
        else:
            part = m.SystemPromptPart(text)
        earlier = history.pop().parts if history and isinstance(history[-1], m.ModelRequest) else []
        history.append(m.ModelRequest([*earlier, part]))
    return history


def _as_it_came(own: Any, rebuilt: Any) -> Any:
    """The original reply, which has the provider's signatures, with the text that its message has now.

    It is of no use if its calls had to be mended.
    """
    calls = {call.tool_call_id: call for call in rebuilt.tool_calls}
    if {call.tool_call_id for call in own.tool_calls} != calls.keys():
        return None
    for call in own.tool_calls:
        if not isinstance(call.args, dict):  # as they streamed, perhaps after a placeholder
            call.args = calls[call.tool_call_id].args
    text, texts = rebuilt.text or "", [part for part in own.parts if part.part_kind == "text"]
    answer = [part for part in texts if (part.provider_details or {}).get("phase") != "commentary"]
    if text in ("".join(part.content for part in parts) for parts in (texts, answer or texts)):
        return own
    if not texts:
        return None
    texts[-1].content, texts[-1].citations = text, None
    return replace(own, parts=[p for p in own.parts if p.part_kind != "text" or (text and p is texts[-1])])


def _content(subject: str, part: Part) -> Any:
    from pydantic_ai import messages as m

    if "text" in part:
        return part["text"]
    if file := inline(part):
        return m.BinaryContent.narrow_type(m.BinaryContent(file.data, media_type=file.media_type))
    if url := url_of(part):
        return m.ImageUrl(url) if "image_url" in part else m.DocumentUrl(url)
    raise cannot_take(subject, part)
