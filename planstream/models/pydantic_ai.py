"""The adapter for pydantic-ai models, which brings the providers that have no module here."""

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
from planstream.models.connections import (
    CONNECT_SECONDS,
    STALL_SECONDS,
    for_this_loop,
    open_connection,
    pool_limits,
)
from planstream.models.endings import is_cut_off
from planstream.models.prices import Price, checked_price, window_of
from planstream.models.protocol import (
    Chunk,
    Finish,
    Message,
    Request,
    Tally,
    name_of,
    reports_failure,
    text_of,
)
from planstream.models.schemas import portable
from planstream.models.sdks import require
from planstream.scheduler.errors import ModelError


class PydanticAIModel:
    """A pydantic-ai model, wrapped so that planstream can use it.

    Args:
        model: A pydantic-ai model, or its name there, such as "google:gemini-2.5-flash".
        price: As for `OpenAIModel`.
        settings: Its `ModelSettings`. `cache` is True by default.
    """

    def __init__(self, model: Any, *, price: Price | None = None, **settings: Any) -> None:
        require("pydantic-ai", "pydantic_ai")
        from pydantic_ai.models import infer_model

        try:
            self._model = infer_model(model)
        except Exception as error:
            raise ModelError(f"pydantic-ai cannot make the model {model!r}: {error}") from error
        self.price = checked_price(price)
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
        from pydantic_ai import ToolDefinition, direct, messages, models

        tools = [
            ToolDefinition(
                name=t["name"], description=t["description"], parameters_json_schema=t["parameters"]
            )
            for t in map(portable, request.tools)
        ]
        calls, tally = Assembler(), request.tally
        tally.begin(self)
        model = await self._connected()
        async with (
            model,
            direct.model_request_stream(
                model,
                _history(name_of(self), request.messages),
                model_settings=self._settings,
                model_request_parameters=models.ModelRequestParameters(function_tools=tools),
            ) as events,
        ):
            async for event in events:
                _note(event, events.usage, tally)
                for piece in _pieces(event, calls):
                    yield piece
            response = events.get()
        details = response.provider_details or {}
        tally.so_far = replace(
            _counts(response.usage), tier=details.get("speed") or details.get("service_tier")
        )
        cut_off = is_cut_off(name_of(self), _reason(response))
        for use in () if cut_off else calls.rest():
            yield use
        kept = {"pydantic_ai": messages.ModelMessagesTypeAdapter.dump_python([response], mode="json")}
        yield replace(tally.so_far, cut_off=cut_off, kept=kept)


async def _opened(name: str, stack: AsyncExitStack) -> Any:
    import httpx2
    from pydantic_ai import models, providers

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


def _note(event: Any, usage: Any, tally: Tally) -> None:
    tally.so_far = _counts(usage)
    if event.event_kind == "part_start" and event.part.part_kind == "thinking":
        tally.hides_reasoning = True  # whether this is all of it or a summary depends on the provider
        tally.reasoning_characters += len(event.part.content)
    elif event.event_kind == "part_delta" and event.delta.part_delta_kind == "thinking":
        tally.reasoning_characters += len(event.delta.content_delta or "")


def _pieces(event: Any, calls: Assembler) -> list[Chunk]:
    if event.event_kind == "part_start":
        part = event.part
        if part.part_kind == "tool-call":
            return [*calls.add(event.index, part.tool_call_id, part.tool_name, part.args or None)]
        return [part.content] if part.part_kind == "text" else []
    if event.event_kind == "part_delta":
        delta = event.delta
        if delta.part_delta_kind == "tool_call":
            return [*calls.add(event.index, None, None, delta.args_delta or None)]
        return [delta.content_delta] if delta.part_delta_kind == "text" else []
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
            # The original has the provider's signatures, but is of no use if we had to mend its calls.
            own: Any = m.ModelMessagesTypeAdapter.validate_python(message.get("pydantic_ai", []))
            intact = own and {call.tool_call_id for call in own[0].tool_calls} == {id for _, _, id in calls}
            for call in own[0].tool_calls if intact else ():
                if not isinstance(call.args, dict):  # as they streamed, perhaps after a placeholder
                    call.args = next(arguments for _, arguments, id in calls if id == call.tool_call_id)
            history.append(own[0] if intact else rebuilt)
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


def _content(subject: str, part: Part) -> Any:
    from pydantic_ai import messages as m

    if "text" in part:
        return part["text"]
    if file := inline(part):
        return m.BinaryContent.narrow_type(m.BinaryContent(file.data, media_type=file.media_type))
    if url := url_of(part):
        return m.ImageUrl(url) if "image_url" in part else m.DocumentUrl(url)
    raise cannot_take(subject, part)
