"""A model, its tools, and a strategy."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypedDict, Unpack

from typing_extensions import TypeVar

from planstream.answers import OutputType
from planstream.blocking import run_blocking
from planstream.compiler.catalog import Catalog
from planstream.compiler.shown import as_text
from planstream.extract import MODEL_TOOLS
from planstream.models.names import as_model
from planstream.models.protocol import Message, Model
from planstream.nesting import nested_tool
from planstream.result import Result
from planstream.scheduler.events import Listener
from planstream.scheduler.limits import Limits
from planstream.scope import Scope
from planstream.strategies.names import as_strategy
from planstream.strategies.protocol import Strategy, Task
from planstream.streaming import Pace, Run, streamed
from planstream.workers.job import Job
from planstream.workers.options import CallOptions
from planstream.workers.tool import Tool

Output = TypeVar("Output", default=str)


class RunOptions(TypedDict, total=False):
    history: Sequence[Message]
    deps: Any
    run_id: str | None


class Agent(Generic[Output]):
    """It keeps nothing of a run, so one agent can serve many at once.

    Args:
        model: "openai:NAME", "local", "local:REPO_OR_PATH", or a `Model`.
        tools: Tools, and plain functions, sync or async.
        strategy: "compiler", or a `planstream.strategies.Compiler` with options.
        instructions: Added to the system prompt of the planner and the joiner.
        output_type: What the answer is validated as. For `str`, any value is written as text.
        limits: Bounds on each run.
        name: What `as_tool` calls it by default.
    """

    def __init__(
        self,
        model: Model | str,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        strategy: Strategy | str = "compiler",
        instructions: str = "",
        output_type: type[Output] = str,  # type: ignore[assignment]
        limits: Limits | None = None,
        name: str = "agent",
    ) -> None:
        self.model = as_model(model)
        self.instructions = instructions
        self.limits = limits or Limits()
        self.name = name
        self._catalog = Catalog(tools, MODEL_TOOLS)
        self._strategy = as_strategy(strategy)
        self._output_type = output_type
        self._output = OutputType(output_type)

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} with {len(self._catalog.tools)} tools>"

    async def run(self, task: str, **options: Unpack[RunOptions]) -> Result[Output]:
        """Do a task.

        Args:
            history: Earlier turns, such as the `messages` of the last result.
            deps: Given to tools as `Context.deps`.
            run_id: Names the run. A random one by default.
        """
        return await self._run(task, (), None, **options)

    def run_sync(self, task: str, **options: Unpack[RunOptions]) -> Result[Output]:
        """`run`, for code that is not async. Also works where a loop is running, as in a notebook."""
        return run_blocking(lambda: self.run(task, **options))

    def stream(self, task: str, **options: Unpack[RunOptions]) -> AbstractAsyncContextManager[Run[Output]]:
        """`run`, with its events as they happen. Leaving the block cancels the run."""
        return streamed(lambda listener, pace: self._run(task, [listener], pace, **options))

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Unpack[CallOptions]
    ) -> Tool[..., Awaitable[Output]]:
        """This agent as a tool that takes `task: str`, with any of a tool's options.

        Its calls join the caller's graph, usage, limits and events, and get the caller's `deps`.
        If any of its tools is a write, so is it.
        """

        async def alone(task: str) -> Output:
            return (await self.run(task)).output

        async def within(scope: Scope, job: Job) -> Any:
            work = functools.partial(self._work, task=job.arguments["task"], history=[])
            return await scope.nested(job.call, self._catalog, self.limits, work)

        tools = ", ".join(self._catalog.tools) or "none"
        description = description or f"Gives a task, in words, to an agent whose tools are: {tools}."
        return nested_tool(
            name or self.name, description, self._catalog, self._output_type, alone, within, **options
        )

    async def _run(
        self,
        task: str,
        listeners: Sequence[Listener],
        pace: Pace | None,
        *,
        history: Sequence[Message] = (),
        deps: Any = None,
        run_id: str | None = None,
    ) -> Result[Output]:
        if not isinstance(task, str):
            raise TypeError(
                f"the task must be a str, not {type(task).__name__}. Pass earlier turns as history=..."
            )
        scope = Scope.for_run(self._catalog, self.limits, deps, run_id, listeners, pace)
        return await scope.run(lambda: self._work(scope, task, list(history or ())))

    async def _work(self, scope: Scope, task: str, history: list[Message]) -> Any:
        scope.messages += [*history, {"role": "user", "content": task}]
        output = await self._strategy(scope, Task(task, history, self.instructions, self._output, self.model))
        scope.messages.append({"role": "assistant", "content": as_text(output)})
        return output
