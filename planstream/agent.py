"""A model, its tools, and a strategy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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
from planstream.result import Result
from planstream.scheduler.events import Listener
from planstream.scheduler.limits import Limits
from planstream.scope import Scope
from planstream.strategies.names import as_strategy
from planstream.strategies.protocol import Strategy, Task
from planstream.streaming import Run, streamed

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
        name: For your own use, and shown in its repr.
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
        return await self._run(task, (), **options)

    def run_sync(self, task: str, **options: Unpack[RunOptions]) -> Result[Output]:
        """`run`, for code that is not async. Also works where a loop is running, as in a notebook."""
        return run_blocking(lambda: self.run(task, **options))

    def stream(self, task: str, **options: Unpack[RunOptions]) -> AbstractAsyncContextManager[Run[Output]]:
        """`run`, with its events as they happen. Leaving the block cancels the run."""
        return streamed(lambda listener: self._run(task, [listener], **options))

    async def _run(
        self,
        task: str,
        listeners: Sequence[Listener],
        *,
        history: Sequence[Message] = (),
        deps: Any = None,
        run_id: str | None = None,
    ) -> Result[Output]:
        if not isinstance(task, str):
            raise TypeError(
                f"the task must be a str, not {type(task).__name__}. Pass earlier turns as history=..."
            )
        scope = Scope(self._catalog, self.model, self.limits, deps, run_id, listeners)
        history = list(history or ())
        scope.messages += [*history, {"role": "user", "content": task}]

        async def main() -> Any:
            output = await self._strategy(
                scope, Task(task, history, self.instructions, self._output, self.model)
            )
            scope.messages.append({"role": "assistant", "content": as_text(output)})
            return output

        return await scope.run(main)
