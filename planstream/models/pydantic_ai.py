"""The adapter for pydantic-ai models, which brings the providers that have no module here."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from planstream.models.assembly import Assembler
from planstream.models.protocol import Chunk, Finish, Message, Request, image_urls, text_of
from planstream.models.sdks import check_ending, require
from planstream.scheduler.errors import ModelError


class PydanticAIModel:
    """A pydantic-ai model, wrapped so that planstream can use it.

    Args:
        model: A pydantic-ai model, or its name there, such as "google:gemini-2.5-flash".
        settings: Its `ModelSettings`.
    """

    def __init__(self, model: Any, **settings: Any) -> None:
        require("pydantic-ai", "pydantic_ai")
        from pydantic_ai.models import infer_model

        try:
            self._model = infer_model(model)
        except Exception as error:
            raise ModelError(f"pydantic-ai cannot make the model {model!r}: {error}") from error
        self._settings: Any = settings or None

    @property
    def name(self) -> str:
        return self._model.model_name

    @property
    def provider(self) -> str:
        return self._model.system

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        from pydantic_ai import ToolDefinition, direct, messages, models

        tools = [
            ToolDefinition(
                name=t["name"], description=t["description"], parameters_json_schema=t["parameters"]
            )
            for t in request.tools
        ]
        calls = Assembler()
        # Entering the model closes its HTTP client afterwards, unless the user has entered it too.
        async with (
            self._model,
            direct.model_request_stream(
                self._model,
                _history(request.messages),
                model_settings=self._settings,
                model_request_parameters=models.ModelRequestParameters(function_tools=tools),
            ) as events,
        ):
            async for event in events:
                for piece in _pieces(event, calls):
                    yield piece
            response = events.get()
        reason, usage = response.finish_reason, response.usage
        check_ending(self._model.model_name, ended=reason != "error", refused=reason == "content_filter")
        for use in calls.rest() if reason != "length" else ():
            yield use
        yield Finish(
            usage.input_tokens or None,
            usage.output_tokens or None,
            reason == "length",
            usage.cache_read_tokens,
            usage.output_reasoning_tokens,
            {"pydantic_ai": messages.ModelMessagesTypeAdapter.dump_python([response], mode="json")},
        )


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


def _history(given: Sequence[Message]) -> list[Any]:
    from pydantic_ai import messages as m

    history: list[Any] = []
    names: dict[str, str] = {}
    for message in given:
        text = text_of(message)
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
            history.append(own[0] if intact else rebuilt)
            continue
        part: Any
        if message["role"] == "tool":
            part = m.ToolReturnPart(names.get(message["tool_call_id"], ""), text, message["tool_call_id"])
        elif message["role"] == "user":
            images = [
                m.BinaryContent.from_data_uri(u) if u.startswith("data:") else m.ImageUrl(u)
                for u in image_urls(message)
            ]
            part = m.UserPromptPart([text, *images] if images else text)
        else:
            part = m.SystemPromptPart(text)
        earlier = history.pop().parts if history and isinstance(history[-1], m.ModelRequest) else []
        history.append(m.ModelRequest([*earlier, part]))
    return history
