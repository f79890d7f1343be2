"""The `Agent` class, which is the main way to use planstream."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Self, Unpack

import anyio
from anyio.lowlevel import current_token
from typing_extensions import TypeVar

from planstream.asking.histories import paired
from planstream.asking.metering import CHARACTERS_PER_TOKEN
from planstream.asking.notes import noted
from planstream.asking.output import OutputType
from planstream.asking.task import Asked, Task, header_of
from planstream.chats.chat import Chat
from planstream.compiler.catalog import Catalog
from planstream.compiler.text import jsonable
from planstream.models.names import Models, as_model
from planstream.models.protocol import Message, has_own_tools, staying_connected, user_message
from planstream.resume.handover import HandedOver
from planstream.resume.storage import Storage, check_decisions
from planstream.runs.approval import Approver, Decision
from planstream.runs.blocking import run_blocking
from planstream.runs.host import ScopeHost
from planstream.runs.inner import run_within
from planstream.runs.performing import perform, perform_and_listen
from planstream.runs.result import Result
from planstream.runs.scope import Scope, Strategy, host_of
from planstream.runs.start import (
    Instructions,
    RunOptions,
    Settings,
    check_options,
    check_settings,
    check_task,
    instructions_for,
    start_run,
)
from planstream.runs.streaming import Run, Streamed
from planstream.runs.tool_hooks import attach_hooks, checked_hooks
from planstream.scheduler.detached import Shared
from planstream.scheduler.limits import Limits
from planstream.scheduler.stores.store import Address, Store
from planstream.strategies.names import STRATEGIES, as_strategy, check_tools, name_of
from planstream.strategies.reflection import review_marked_tools
from planstream.tools.extract import MODEL_TOOLS
from planstream.tools.nested import check_effect, effect_of, nested_tool
from planstream.workers.job import Job
from planstream.workers.options import CallOptions
from planstream.workers.shape_file import read_shapes
from planstream.workers.tool import AnyTool, Tool
from planstream.workers.toolsets import Kept, Tools, split

Output = TypeVar("Output", default=str)
T = TypeVar("T")


@dataclass
class _Connections:
    """An agent's open toolsets, and the catalog that they last gave."""

    catalog: Catalog
    toolsets: list[Kept]
    listed: Callable[[], AbstractAsyncContextManager[Catalog]]
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))

    async def current(self) -> Catalog:
        """The catalog for a new run. One that has begun keeps the tools that it began with."""
        async with self.lock:
            if any(toolset.is_stale for toolset in self.toolsets):
                async with self.listed() as catalog:
                    self.catalog = catalog
        return self.catalog


class Agent(Generic[Output]):
    """An agent does tasks with a model, a set of tools and a strategy for using them.

    It keeps nothing of a run, so one agent can serve many runs at once.

    Args:
        model: A name such as "openai-responses:NAME", "anthropic:NAME" or "local", a pydantic-ai model, or a
            `Model`. Of a list of these, the first that can answer does.
        tools: Tools, plain functions, LangChain tools, `MCPServer`s and `OpenAPI` services.
        strategy: A name such as "react", an object of `planstream.strategies`, or your own function.
        instructions: Added to the system prompt of each role. It may be a function of `deps`.
        output_type: What the answer is validated as. For `str`, any value is written as text.
        limits: Bounds on each run.
        store: The path of a SQLite file, or a "postgresql://" URL, in which runs are journalled.
        approve: Decides on each call that needs approval. With none but a `store`, the run pauses.
        name: What `as_tool` calls it by default.
        raw: Keep each tool's result as it was before its contract, for the trace alone.
        shapes: The path of a file from `planstream shapes`, for the tools that declare no result.
        hooks: Objects with an `async wrap_model(request, call_next)`, an `async wrap_tool(call, call_next)`
            or both. They see every call of its runs, and the first in the list is the outermost.
        untrusted: With "withhold", no model that chooses actions reads an `untrusted` tool's text. With
            "gate" it does, and from then on its writes and its calls of such tools need approval.
        handoffs: By name, the agents to which its model may pass a chat on. The attribute is a dict, so two
            agents can be given each other.
        context_tokens: The size past which a conversation is shortened. By default it is half of the model's
            window or, where that is not known, about 40,000.
    """

    def __init__(
        self,
        model: Models,
        tools: Tools = (),
        *,
        strategy: Strategy | str = "compiler",
        instructions: Instructions = "",
        output_type: type[Output] = str,  # type: ignore[assignment]
        limits: Limits | None = None,
        store: Address | None = None,
        approve: Approver | None = None,
        name: str = "agent",
        raw: bool = False,
        shapes: str | os.PathLike[str] | None = None,
        hooks: Iterable[object] = (),
        untrusted: Literal["withhold", "gate"] = "withhold",
        handoffs: Mapping[str, Agent[Any]] | None = None,
        context_tokens: int | None = None,
    ) -> None:
        check_options(limits, approve)
        if untrusted not in ("withhold", "gate"):
            raise ValueError(f'untrusted must be "withhold" or "gate", not {untrusted!r:.60}')
        if context_tokens is not None and not (isinstance(context_tokens, int) and context_tokens >= 100):
            raise ValueError(
                f"context_tokens must be a whole number, 100 or more, not {context_tokens!r:.60}"
            )
        named = handoffs.items() if isinstance(handoffs, Mapping) else [(None, None)] * bool(handoffs)
        if not all(isinstance(key, str) and isinstance(agent, Agent) for key, agent in named):
            raise TypeError(
                f'handoffs must be agents by name, such as {{"billing": agent}}, not {handoffs!r:.60}'
            )
        self.handoffs = dict(handoffs or {})
        self._context = context_tokens and context_tokens * CHARACTERS_PER_TOKEN
        self._gates = untrusted == "gate"
        self.model = as_model(model)
        self.instructions = instructions
        self._strategy = as_strategy(strategy)
        self.limits: Limits = limits or getattr(self._strategy, "limits", None) or Limits()
        self.name = name
        self._store = None if store is None else Store(store)
        self._approve = approve
        self._raw = raw
        self._hooks = checked_hooks(hooks)
        self._shapes = {} if shapes is None else read_shapes(shapes)
        self._take_tools(tools)
        self._output_type = output_type
        self._output = OutputType(output_type)

    def _take_tools(self, tools: Tools) -> None:
        own, self._toolsets = split(tools)
        self._catalog = Catalog(own, MODEL_TOOLS).with_shapes(self._shapes)
        check_tools(self._strategy, self._catalog.tools)
        self._held: dict[object, Shared[_Connections]] = {}  # by event loop

    def _with(self, settings: Settings) -> Self:
        """A copy of this agent for one run."""
        check_settings(settings)
        agent = copy.copy(self)
        agent.limits = settings.get("limits") or self.limits
        if (model := settings.get("model")) is not None:
            agent.model = as_model(model)
        if (instructions := settings.get("instructions")) is not None:
            agent.instructions = instructions
        if (tools := settings.get("tools")) is not None:
            agent._take_tools(tools)
        return agent

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} with {len(self._catalog.tools)} tools>"

    async def __aenter__(self) -> Self:
        """Keep connections to MCP servers open for all runs on this event loop."""
        await self._held.setdefault(current_token(), Shared(self._connect)).__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        held = self._held[current_token()]
        if held.users == 1:  # or else a run is still using the connections, and closes them when it ends
            del self._held[current_token()]
        await held.__aexit__(*exception)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Catalog]:
        held = self._held.get(current_token())
        if held and held.users:
            async with held as connections:
                yield await connections.current()
        else:
            async with self._connect() as connections:
                yield connections.catalog

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[_Connections]:
        toolsets = [Kept(toolset) for toolset in self._toolsets]

        @asynccontextmanager
        async def listed() -> AsyncIterator[Catalog]:
            async with self._catalog.with_toolsets(toolsets, self.limits) as catalog:
                yield catalog.with_shapes(self._shapes) if toolsets else catalog

        async with staying_connected(self.model), listed() as catalog:
            yield _Connections(catalog, toolsets, listed)

    async def run(self, task: Asked, **options: Unpack[RunOptions]) -> Result[Output]:
        """Do a task, which is text or a list of texts, `Image`s and `Document`s.

        Args:
            history: Earlier turns, such as the last result's `messages`, or LangChain's or pydantic-ai's.
            deps: Given to tools as `Context.deps`.
            run_id: Names the run. A random one by default. With a store, a run of this name goes on.
            decisions: For a paused run, by node: True, False, a reason to deny, `Edited(args)` or
                `Done(result)`.
            instructions: These replace the agent's own for this run. So do `tools`, `model` and `limits`.
        """
        return await self._run(task, None, **options)

    def run_sync(self, task: Asked, **options: Unpack[RunOptions]) -> Result[Output]:
        """`run`, for code that is not async. Also works where a loop is running, as in a notebook."""
        return run_blocking(lambda: self.run(task, **options))

    def stream(self, task: Asked, **options: Unpack[RunOptions]) -> AbstractAsyncContextManager[Run[Output]]:
        """`run`, with its events as they happen. Leaving the block cancels the run."""
        return Streamed(lambda watcher: self._run(task, watcher.attach, **options))

    def chat(self, name: str | None = None, *, state: Mapping[str, Any] | None = None) -> Chat[Output]:
        """A conversation with this agent, which remembers from one message to the next.

        Args:
            name: With a `store`, the chat of this name goes on, in any process. A random one by default.
            state: What `Chat.state` gave, for a chat that you keep yourself. No store is then used.
        """
        return Chat(self, self._store, name, state)

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Unpack[CallOptions]
    ) -> Tool[..., Awaitable[Output]]:
        """This agent as a tool that takes `task: str`, with any of a tool's options.

        Its calls join the caller's graph, usage, limits and events, and get the caller's `deps`.
        It is a read if all its tools are. With an MCP server it is a write, unless `effect` is given.
        """

        async def alone(task: str) -> Output:
            return (await self.run(task)).output

        alone.__annotations__ = {"task": str, "return": self._output_type}

        async def within(job: Job) -> Any:
            work = functools.partial(self._work, task=job.arguments["task"], history=[])
            async with self._connected() as catalog:
                check_effect(job.tool.name, catalog, job.tool.effect)
                answer = await run_within(job, catalog, work, self.limits)
            return job.accept(answer) if job.tool.returns else job.tool.screen(answer)

        # A server's tools are not known until it is running.
        options.setdefault("effect", "write" if self._toolsets else effect_of(self._catalog))
        check_effect(name or self.name, self._catalog, options.get("effect"))
        if (limiter := options.get("limiter")) in [
            t.policy.shared for t in self._catalog.tools.values()
        ] and limiter:
            raise ValueError(
                "an agent cannot share a limiter with its own tools: they would wait for it for ever"
            )
        tools = ", ".join([*self._catalog.tools, *(toolset.name for toolset in self._toolsets)]) or "none"
        description = description or f"Gives a task, in words, to an agent whose tools are: {tools}."
        known = None if self._toolsets else self._catalog
        return nested_tool(name or self.name, description, alone, within, known, has_model=True, **options)

    async def _run(
        self,
        task: Asked,
        attach: Callable[[ScopeHost], None] | None,
        *,
        history: Sequence[Message] = (),
        deps: Any = None,
        run_id: str | None = None,
        decisions: Mapping[str, Decision] | None = None,
        storage: Storage | None = None,
        handoff: AnyTool | None = None,
        guests: Sequence[AnyTool] = (),
        **settings: Unpack[Settings],
    ) -> Result[Output]:
        agent = self._with(settings)
        turns = check_task(task, history)
        check_decisions(decisions, run_id)
        drive = (storage or Storage(self._store, decisions)).drive(
            lambda: {
                **header_of(task),
                "history": jsonable(turns),
                "strategy": name_of(self._strategy),
                "own_tools": settings.get("tools") is not None,
            },
            self._output_type,
            may_hand_over=name_of(self._strategy) in STRATEGIES,
        )
        async with agent._connected() as catalog:
            catalog = catalog.with_tool(handoff) if handoff else catalog
            catalog = catalog.with_guests(guests) if guests else catalog
            while True:
                with suppress(HandedOver):
                    return await start_run(
                        catalog,
                        lambda scope: agent._work(scope, task, turns),
                        limits=agent.limits,
                        agent=self.name,
                        deps=deps,
                        run_id=run_id,
                        raw=self._raw,
                        attach=attach,
                        drive=drive,
                    )

    async def _aside(
        self,
        work: Callable[[ScopeHost], Awaitable[T]],
        attach: Callable[[ScopeHost], None] | None,
        deps: Any,
        settings: Settings,
    ) -> Result[T]:
        """A run that is not stored and has no strategy, for what a chat does between messages."""
        agent = self._with(settings)
        async with agent._connected() as catalog:
            return await start_run(
                catalog,
                lambda scope: work(agent._set_up(scope)),
                limits=agent.limits,
                agent=self.name,
                deps=deps,
                attach=attach,
            )

    def _set_up(self, scope: Scope) -> ScopeHost:
        host = host_of(scope)
        host.workspace.context = self._context
        host.own_model, host.extractor = self.model, None
        host.workspace.approve = self._approve or host.workspace.approve
        host.workspace.heeds_results = True
        host.workspace.trust.gates = self._gates or has_own_tools(self.model)
        attach_hooks(self._hooks, host.workspace)
        review_marked_tools(scope)
        return host

    async def _work(self, scope: Scope, task: Asked, history: list[Message]) -> Any:
        host = self._set_up(scope)
        instructions = await instructions_for(self.instructions, host.deps)
        guidance = dict.fromkeys(tool.guidance for tool in host.workspace.catalog.tools.values())
        instructions = "\n\n".join(filter(None, [instructions, *guidance]))
        if host.handover:
            history = [*history, noted(user_message(host.handover), kind="work", writes=host.handover)]
        do = perform if host.workspace.outer else perform_and_listen
        return await do(
            host, scope, self._strategy, Task.of(task, paired(history), instructions, self._output)
        )
