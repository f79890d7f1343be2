"""The `compare` function, which has each system try each task.

The systems take turns on one task before any goes to the next, and the first place rotates. So a provider
that is slow for a while, or a cache that the first try fills, favours none of them. The very first try also
pays for the first connection, so it is never the baseline's.
"""

import dataclasses
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from planstream.agent import Agent
from planstream.comparing.cases import Case
from planstream.comparing.comparison import Comparison
from planstream.comparing.fingerprint import fingerprint
from planstream.comparing.folder import Folder
from planstream.comparing.systems import Entrants, System, named
from planstream.comparing.tries import Try, unanswered
from planstream.models.names import Models, as_model
from planstream.runs.approval import Approver
from planstream.runs.start import Instructions
from planstream.scheduler.errors import ModelError
from planstream.scheduler.limits import Limits
from planstream.scheduler.tasks import background_tasks
from planstream.workers.tool import Tool
from planstream.workers.toolsets import Tools

OUTAGE = 3  # tries in a row of one system, for which its model gave no reply


class _Due(NamedTuple):
    """A try that is to be made."""

    key: str
    case: Case
    system: System
    repeat: int


async def compare(
    cases: Iterable[Case],
    systems: Entrants = ("native", "compiler"),
    *,
    model: Models | None = None,
    tools: Tools | Callable[[], Any] | None = None,
    instructions: Instructions = "",
    approve: Approver | None = None,
    limits: Limits | None = None,
    out: str | os.PathLike[str] | None = None,
    repeats: int = 1,
    concurrency: int = 1,
    allow_writes: bool = False,
    progress: bool = True,
) -> Comparison:
    """Measure two or more systems on the same tasks: how often each is right, and what it spends.

    Args:
        systems: Strategies or agents, in a list or by name. The first is the baseline.
        model: The model of each system that is a strategy. So are `instructions`, `approve` and `limits`.
        tools: A factory, which is called for each try, or else a list that all tries share. The factory
            returns a list of tools, or an object with `tools`, which is also the run's `deps`. An agent keeps
            its own tools only if this is not given.
        out: A folder for the report and the traces. The tries that it already has are not made again.
        repeats: How many times each system tries each task.
        concurrency: How many tries run at once. They may then slow each other.
        allow_writes: Run tools that write, although they come from no factory.
        progress: Print a line for each try to standard error.

    Raises:
        ValueError: A tool writes, and is neither fresh nor allowed to. Nothing has run.
        ModelError: A model gave no reply in three tries running.
    """
    cases = _checked(cases)
    for option, count in (("repeats", repeats), ("concurrency", concurrency)):
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{option} must be a whole number, 1 or more, not {count!r}")
    if isinstance(tools, Tool):
        raise TypeError(f"tools takes a list, or a factory that returns one. Write tools=[{tools.name}].")
    factory, shared = (tools, None) if callable(tools) else (None, None if tools is None else list(tools))
    own_model, entered = None if model is None else as_model(model), []
    for name, entrant in named(systems).items():
        if isinstance(entrant, Agent):
            agent = entrant
        elif own_model is None:
            raise ValueError(f"the strategy {name!r} needs a model. Pass model=..., or give an Agent.")
        else:
            agent = Agent(
                own_model, strategy=entrant, instructions=instructions, approve=approve, limits=limits
            )
        entered.append(System(name, agent if shared is None else agent._with({"tools": shared}), factory))
    for system in entered:
        if not allow_writes and (writes := await system.shared_writes()):
            raise ValueError(
                f"these tools can write, and every try would act on the same data: {', '.join(writes)}. "
                "Give a factory that makes fresh tools (tools=make_tools, or --factory), or allow it "
                "(allow_writes=True, or --allow-writes)."
            )
    due = list(_in_turn(cases, entered, repeats))
    tries = await _Trials(due, None if out is None else Folder(Path(out)), progress).run(concurrency)
    names = [system.name for system in entered]
    tries.sort(key=lambda one: names.index(one.system))
    comparison = Comparison(names, {case.name: case.messages for case in cases}, tries)
    if out is not None:
        comparison.save(out)
    return comparison


def _checked(given: Iterable[Case]) -> list[Case]:
    cases = list(given)
    if not cases:
        raise ValueError("there are no tasks to compare on. Give at least one.")
    if wrong := [case for case in cases if not isinstance(case, Case)]:
        raise TypeError(f'each task must be a Case("task", check), not {wrong[0]!r:.60}')
    if twice := [name for name, count in Counter(case.name for case in cases).items() if count > 1]:
        raise ValueError(
            f"two tasks are called {twice[0]!r:.80}. Give each a name of its own, or use repeats."
        )
    return cases


def _in_turn(cases: Sequence[Case], systems: list[System], repeats: int) -> Iterator[_Due]:
    codes = {system.name: fingerprint(system.agent, system.factory) for system in systems}
    checks = {case.name: fingerprint(case.messages, case.check) for case in cases}
    for repeat in range(1, repeats + 1):
        for place, case in enumerate(cases):
            first = (place + repeat) % len(systems)
            for system in systems[first:] + systems[:first]:
                key = fingerprint(case.name, checks[case.name], system.name, codes[system.name], repeat)
                yield _Due(key, case, system, repeat)


class _Trials:
    """The tries of one comparison, as they are made."""

    def __init__(self, due: Sequence[_Due], folder: Folder | None, progress: bool) -> None:
        self._due = due
        self._folder = folder
        self._progress = progress
        earlier = folder.earlier_tries() if folder else {}
        self._done = {one.key: earlier[one.key] for one in due if one.key in earlier}
        self._outages: Counter[str] = Counter()

    async def run(self, concurrency: int) -> list[Try]:
        if self._done:
            self._say(f"Resuming: {len(self._done)} of {len(self._due)} tries were made before.")
        left = iter([one for one in self._due if one.key not in self._done])
        idle = anyio.Semaphore(0)

        async def work() -> None:
            for one in left:
                await self._make(one)
            idle.release()

        async with background_tasks() as tasks:
            for _ in range(concurrency):
                tasks.start_soon(work)
            for _ in range(concurrency):
                await idle.acquire()
        return [self._done[one.key] for one in self._due]

    async def _make(self, due: _Due) -> None:
        measured, results = await due.system.attempt(due.case, due.repeat)
        no_reply = unanswered(results) if measured.error else None
        if self._folder:
            measured = dataclasses.replace(
                measured, traces=self._folder.save_traces(due.key, measured, results)
            )
            if not no_reply:  # or else it is made again when the comparison resumes
                self._folder.keep(due.key, measured)
        self._done[due.key] = measured
        verdict = "right" if measured.right else "error" if measured.error else "wrong"
        self._say(
            f"[{len(self._done)}/{len(self._due)}] {verdict} in {measured.seconds:.1f} s, "
            f"{measured.system}: {measured.task!r:.70}"
        )
        name = due.system.name
        self._outages[name] = self._outages[name] + 1 if isinstance(no_reply, ModelError) else 0
        if self._outages[name] >= min(OUTAGE, sum(one.system is due.system for one in self._due)):
            raise ModelError(
                f"the comparison stopped, because the model of {name!r} gives no reply: {no_reply}"
            )

    def _say(self, line: str) -> None:
        if self._progress:
            print(line, file=sys.stderr, flush=True)
