"""A parallel tool loop, as people write it. It streams its words, and sends no schemas of results."""

import asyncio
import itertools
import json

from pydantic_core import to_jsonable_python

from planstream.models import Request, ToolUse

MAX_TURNS = 30


async def call_tool(tool, arguments):
    """A tool's result as JSON values, after the same checks as planstream makes."""
    return to_jsonable_python(tool.accept(await tool.function(**tool.check(arguments))))


def as_sent(call):
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **call.kept}


class ToolLoop:
    results = ()

    def __init__(self, case, model, ahead):
        self._model, model.head_start = model, ahead
        self._tools = {tool.name: tool for tool in case.tools(False)}
        self._described = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in self._tools.values()
        ]
        self._messages = [{"role": "system", "content": case.instructions}]

    async def reply(self, exchange):
        self._messages.append({"role": "user", "content": exchange.text})
        for turn in range(MAX_TURNS):
            exchange.calls_in_series += 1
            message, calls = {"role": "assistant", "content": ""}, []
            async for chunk in self._model.stream(Request(list(self._messages), tools=self._described)):
                if isinstance(chunk, str):
                    message["content"] += chunk
                    exchange.say(chunk, turn)
                elif isinstance(chunk, ToolUse):
                    calls.append(chunk)
                else:
                    message |= chunk.kept
            self._messages.append(message)
            if not calls:
                return
            message["tool_calls"] = list(map(as_sent, calls))
            for are_reads, batch in itertools.groupby(calls, key=self._is_read):
                if are_reads:
                    self._messages += await asyncio.gather(*map(self._make, batch))
                else:
                    self._messages += [await self._make(call) for call in batch]
        exchange.error = f"no answer in {MAX_TURNS} turns"

    def _is_read(self, call):
        return call.name in self._tools and self._tools[call.name].effect == "read"

    async def _make(self, call):
        try:
            if call.name not in self._tools:
                raise LookupError(f"there is no tool {call.name}")
            value = await call_tool(self._tools[call.name], json.loads(call.arguments))
        except Exception as error:
            value = f"Error: {error}"
        text = (
            value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        )
        return {"role": "tool", "tool_call_id": call.id, "content": text}
