"""The systems of a comparison, each of which is an agent with a name, and one try of such a system."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import anyio

from planstream.agent import Agent
from planstream.comparing.cases import Case
from planstream.comparing.silence import Stopwatch
from planstream.comparing.tries import Try, spent_by
from planstream.compiler.text import as_text
from planstream.runs.approval import ApprovalRequest, Approver, Verdict
from planstream.runs.result import Result
from planstream.runs.scope import Strategy
from planstream.scheduler.errors import PlanstreamError, describe
from planstream.scheduler.secrets import Redactor
from planstream.strategies.names import name_of
from planstream.traces.redaction import learn_from
from planstream.traces.trace import strict
from planstream.workers.threads import on_thread

Entrant: TypeAlias = str | Strategy | Agent[Any]
Entrants: TypeAlias = Sequence[Entrant] | Mapping[str, Entrant]


def named(entrants: Entrants) -> dict[str, Entrant]:
    if isinstance(entrants, str | Agent) or len(entrants) < 2:
        raise ValueError('a comparison needs two systems or more, such as ["native", "compiler"]')
    if isinstance(entrants, Mapping):
        return {str(name): entrant for name, entrant in entrants.items()}
    names = [_name(entrant) for entrant in entrants]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"two systems are called {twice[0]!r}. Give them in a dict, each under its own name."
        )
    return dict(zip(names, entrants, strict=True))


def _name(entrant: Entrant) -> str:
    if isinstance(entrant, Agent):
        return name_of(entrant._strategy) if entrant.name == "agent" else entrant.name
    return entrant if isinstance(entrant, str) else name_of(entrant)


@dataclass(frozen=True, slots=True)
class System:
    """One of the agents that are compared. With a `factory`, each try gets its tools from that."""

    name: str
    agent: Agent[Any]
    factory: Callable[[], Any] | None

    async def shared_writes(self) -> list[str]:
        """The tools with which one try could change what the next finds. Servers are started to ask them."""
        if self.factory:
            return []
        async with self.agent._connected() as catalog:
            return [name for name, tool in catalog.tools.items() if tool.effect == "write"]

    async def attempt(self, case: Case, repeat: int) -> tuple[Try, list[Result[Any]]]:
        """A run that fails, or a check that raises, makes a wrong try. The factory's errors are raised."""
        asked: list[ApprovalRequest] = []
        agent, world = await self._fresh()
        agent._approve = agent._approve and _counting(agent._approve, asked)
        results: list[Result[Any]] = []
        watches: list[Stopwatch] = []
        output, error, fault = None, None, None
        async with agent:  # so that connecting to its servers is not timed
            speaker = agent.chat() if len(case.messages) > 1 else agent
            began = anyio.current_time()
            try:
                for message in case.messages:
                    watches.append(Stopwatch())
                    async with speaker.stream(message, deps=world) as run:
                        await watches[-1].follow(run)
                    results.append(run.result)
                    output = results[-1].output
            except PlanstreamError as failure:
                output, error = None, f"{type(failure).__name__}: {describe(failure)}"
                if failure.result is not None and failure.result not in results:
                    results.append(failure.result)
            seconds = anyio.current_time() - began
        try:
            fault = None if error else await case.fault(output, world)
        except Exception as failure:
            error = f"the check raised {describe(failure)}"
        redactor = Redactor()
        for result in results:
            learn_from(result._trace(), redactor)
        measured = Try(
            task=case.name,
            system=self.name,
            repeat=repeat,
            right=not (error or fault),
            expected=redactor.hide(case.expected),
            fault=redactor.hide(fault),
            output="" if output is None else as_text(redactor.hide(strict(output))),
            error=redactor.hide(error),
            silence=sum(watch.silence for watch in watches),
            seconds=seconds,
            approvals=len(asked) + sum(len(result.pending) for result in results),
            **spent_by(results),
        )
        return measured, results

    async def _fresh(self) -> tuple[Agent[Any], Any]:
        """A copy of the agent for one try, and what the factory made for it."""
        agent, world = copy.copy(self.agent), None
        if self.factory:
            world = self.factory()
            world = await world if inspect.isawaitable(world) else world
            tools = getattr(world, "tools", world)
            if not isinstance(tools, list | tuple):
                raise TypeError(
                    "the factory must return a list of tools, or an object whose `tools` is one, "
                    f"not {world!r:.60}"
                )
            agent._take_tools(tools)
        return agent, world


def _counting(approve: Approver, asked: list[ApprovalRequest]) -> Approver:
    async def counted(request: ApprovalRequest) -> Verdict:
        asked.append(request)
        is_async = inspect.iscoroutinefunction(approve)
        verdict: Verdict | Awaitable[Verdict]
        verdict = approve(request) if is_async else await on_thread(lambda: approve(request))
        return await verdict if inspect.isawaitable(verdict) else verdict

    return counted
