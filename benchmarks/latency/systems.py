"""Each system, written as its own docs advise, with its own client."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from planstream import Agent, PlanCache, tool
from planstream.models import OpenAIModel
from planstream.strategies import Compiler, ReAct

Ask = Callable[[str], Awaitable[str]]

CLERK = "Gives a task, in words, to a clerk who can read the archive."
MAX_TURNS = 30

spent: ContextVar[Counter] = ContextVar("spent")  # by the task in hand, its nested agents included


@dataclass(frozen=True)
class Endpoint:
    model: str
    url: str | None  # None is the provider that the environment names
    key: str | None
    folder: Path


def _count(calls: int, read: int, written: int) -> None:
    spent.get().update(model_calls=calls, input_tokens=read, output_tokens=written)


def _with_clerk(build: Callable[[list], Ask], functions: list, nested: bool) -> Ask:
    ask = build(functions)

    async def clerk(task: str) -> str:
        return await ask(task)

    clerk.__doc__ = CLERK
    return build([clerk]) if nested else ask


def tool_loop(endpoint: Endpoint, functions: list, nested: bool, *, parallel: bool) -> Ask:
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=endpoint.url, api_key=endpoint.key)

    def build(functions: list) -> Ask:
        by_name = {function.__name__: function for function in functions}
        described = [
            {"name": t.name, "description": t.description, "parameters": t.parameters}
            for t in map(tool, functions)
        ]
        options = {"model": endpoint.model, "parallel_tool_calls": parallel}
        options["tools"] = [{"type": "function", "function": function} for function in described]

        async def make(call) -> dict:
            value = await by_name[call.function.name](**json.loads(call.function.arguments))
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            return {"role": "tool", "tool_call_id": call.id, "content": text}

        async def ask(task: str) -> str:
            messages = [{"role": "user", "content": task}]
            for _ in range(MAX_TURNS):
                reply = await client.chat.completions.create(messages=messages, **options)
                _count(1, reply.usage.prompt_tokens, reply.usage.completion_tokens)
                if not (message := reply.choices[0].message).tool_calls:
                    return message.content
                messages += [message, *await asyncio.gather(*map(make, message.tool_calls))]
            raise RuntimeError(f"no answer in {MAX_TURNS} turns")

        return ask

    return _with_clerk(build, functions, nested)


def langgraph(endpoint: Endpoint, functions: list, nested: bool) -> Ask:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    where = {"base_url": endpoint.url, "api_key": endpoint.key} if endpoint.url else {}
    model = ChatOpenAI(model=endpoint.model, use_responses_api=False, **where)

    def build(functions: list) -> Ask:
        agent = create_agent(model, functions)

        async def ask(task: str) -> str:
            messages = (await agent.ainvoke({"messages": [{"role": "user", "content": task}]}))["messages"]
            for usage in (message.usage_metadata for message in messages if message.type == "ai"):
                _count(1, usage["input_tokens"], usage["output_tokens"])
            return messages[-1].text

        return ask

    return _with_clerk(build, functions, nested)


def pydantic_ai(endpoint: Endpoint, functions: list, nested: bool, *, code_mode: bool) -> Ask:
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai_harness import CodeMode

    model = OpenAIChatModel(
        endpoint.model, provider=OpenAIProvider(base_url=endpoint.url, api_key=endpoint.key)
    )

    def build(functions: list) -> Ask:
        names = [function.__name__ for function in functions]
        capabilities = [CodeMode(eager=True, speculate=names, allow_final_output=True)] if code_mode else []
        agent = pydantic_ai.Agent(model, tools=functions, capabilities=capabilities)

        async def ask(task: str) -> str:
            result = await agent.run(task)
            _count(result.usage.requests, result.usage.input_tokens, result.usage.output_tokens)
            return result.output

        return ask

    return _with_clerk(build, functions, nested)


def planstream(
    endpoint: Endpoint, functions: list, nested: bool, *, strategy: Callable, stored: bool = False
) -> Ask:
    model = OpenAIModel(endpoint.model, base_url=endpoint.url, api_key=endpoint.key)
    tools = [tool(function, effect="read") for function in functions]
    if nested:
        tools = [Agent(model, tools, strategy=strategy()).as_tool("clerk", CLERK, effect="read")]
    agent = Agent(model, tools, strategy=strategy(), store=endpoint.folder / "runs.db" if stored else None)

    async def ask(task: str) -> str:
        result = await agent.run(task)
        _count(result.usage.model_calls, result.usage.input_tokens, result.usage.output_tokens)
        return result.output

    return ask


@dataclass(frozen=True)
class System:
    form: str  # of its replies
    build: Callable[..., Ask]
    options: dict


OURS, REUSED, STORED, SERIAL = "compiler", "compiler, plan reused", "compiler, journal", "Serial ReAct"
NATIVE_LOOPS = ("Parallel calls", "LangGraph", "pydantic-ai")
PEERS = (SERIAL, *NATIVE_LOOPS, "Code mode")

SYSTEMS = {
    OURS: System("plan", planstream, {"strategy": Compiler}),
    REUSED: System("reused", planstream, {"strategy": lambda: Compiler(cache=PlanCache())}),
    STORED: System("plan", planstream, {"strategy": Compiler, "stored": True}),
    "react": System("parallel", planstream, {"strategy": ReAct}),
    SERIAL: System("serial", tool_loop, {"parallel": False}),
    "Parallel calls": System("parallel", tool_loop, {"parallel": True}),
    "LangGraph": System("parallel", langgraph, {}),
    "pydantic-ai": System("parallel", pydantic_ai, {"code_mode": False}),
    "Code mode": System("code", pydantic_ai, {"code_mode": True}),
}
