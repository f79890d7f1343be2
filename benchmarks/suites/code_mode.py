"""pydantic-ai's own code mode, with all that makes it faster turned on.

Statements run while the code is still being written, reads start before their statement, the code may give
the final answer, and variables last from one message to the next. Its model is a bridge to the suite's.
"""

from unittest.mock import patch

import pydantic_ai
from pydantic_ai import messages as parts
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai_harness import CodeMode
from pydantic_ai_harness._monty_exec import MontyRunState

from benchmarks.suites.pacing import Fragment
from benchmarks.suites.tool_loop import as_sent, call_tool
from planstream.models import Request, ToolUse


class _Variables:
    """The sandbox's state between messages."""

    state = None

    async def load(self, ctx):
        return self.state

    async def save(self, ctx, state):
        self.state = state


def _blocking_sandbox():
    """The sandbox is another process, for which a virtual clock would not wait.

    So it is driven as it is under Temporal, by calls that block the event loop. Its computing then takes no
    virtual time, like that of the other systems.
    """
    get_session = MontyRunState.get_session

    def blocking(self, **options):
        return get_session(self, **options | {"use_portal": True})

    return patch.object(MontyRunState, "get_session", blocking)


class CodeAgent:
    results = ()

    def __init__(self, case, model, ahead):
        self._model, model.head_start = model, ahead
        tools = case.tools(False)
        reads = [tool.name for tool in tools if tool.effect == "read"]
        mode = CodeMode(eager=True, speculate=reads, allow_final_output=True, repl_store=_Variables())
        self._agent = pydantic_ai.Agent(
            FunctionModel(stream_function=self._stream),
            instructions=case.instructions,
            tools=list(map(_converted, tools)),
            capabilities=[mode],
        )
        self._history = []

    async def reply(self, exchange):
        async def show(ctx, events):
            async for event in events:
                match event:
                    case (
                        parts.PartStartEvent(part=parts.TextPart(content=text))
                        | parts.PartDeltaEvent(delta=parts.TextPartDelta(content_delta=text))
                    ):
                        exchange.say(text, len(exchange.model_calls))

        with _blocking_sandbox(), pydantic_ai.capture_run_messages() as messages:
            try:
                result = await self._agent.run(
                    exchange.text, message_history=self._history, event_stream_handler=show
                )
            except pydantic_ai.AgentRunError as error:
                exchange.error = f"{type(error).__name__}: {error}"
            else:
                if result.response.tool_calls:  # the code gave the answer
                    exchange.say(result.output, len(exchange.model_calls) + 1)
        self._history = list(messages)
        exchange.calls_in_series = len(exchange.model_calls)

    async def _stream(self, messages, info):
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}
            for tool in (*info.function_tools, *info.output_tools)
        ]
        sent = [
            {"role": "system", "content": info.instructions},
            *(m for one in messages for m in _sent(one)),
        ]
        calls = []
        async for chunk in self._model.stream_with_fragments(Request(sent, tools=tools)):
            if isinstance(chunk, str):
                yield chunk
            elif isinstance(chunk, Fragment) and chunk.call in calls:
                yield {len(calls): DeltaToolCall(json_args=chunk.text)}
            elif isinstance(chunk, Fragment):
                calls.append(chunk.call)
                yield {len(calls): DeltaToolCall(chunk.call.name, "", tool_call_id=chunk.call.id or None)}


def _converted(tool):
    async def call(**arguments):
        return await call_tool(tool, arguments)

    made = pydantic_ai.Tool.from_schema(call, tool.name, tool.description, tool.parameters)
    made.function_schema.return_schema = tool.contract.returns
    return made


def _sent(message):
    """One of pydantic-ai's messages, as those of Chat Completions."""
    if isinstance(message, parts.ModelResponse):
        calls = [
            as_sent(ToolUse(c.tool_name, c.args_as_json_str(), c.tool_call_id)) for c in message.tool_calls
        ]
        yield {"role": "assistant", "content": message.text or ""} | ({"tool_calls": calls} if calls else {})
        return
    for part in message.parts:
        match part:
            case parts.ToolReturnPart():
                yield {
                    "role": "tool",
                    "tool_call_id": part.tool_call_id,
                    "content": part.model_response_str(),
                }
            case parts.RetryPromptPart(tool_name=None):
                yield {"role": "user", "content": part.model_response()}
            case parts.RetryPromptPart():
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.model_response()}
            case parts.SystemPromptPart():
                yield {"role": "system", "content": part.content}
            case parts.UserPromptPart():
                yield {"role": "user", "content": part.content}
            case _:
                raise TypeError(f"the bridge cannot send a {type(part).__name__}")
