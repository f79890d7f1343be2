"""Runs one task of a suite on recorded replies, with a virtual clock and a fixed date.

Every system is the real agent, and its replies stream at the same pace, so each gains whatever it can by
starting calls while the model still writes. The agent's own computing takes no virtual time.
"""

import asyncio
import datetime
import zoneinfo

import anyio
import looptime
import time_machine

# `extract` would import this on a thread, and a virtual clock does not wait for threads.
import planstream.workers.contracts.json_schema  # noqa: F401
from planstream import Agent, PlanstreamError, Stop
from planstream.comparing.tries import Try, spent_by, unanswered
from planstream.strategies import Compiler, Native

FIRST_TOKENS = (0.5, 2.0)
PACE = {"tokens_per_second": 60, "input_tokens_per_second": 20_000}
PATIENCE = 1_000  # virtual seconds, in which all that does not need a missing reply gets as far as it can
TODAY = datetime.datetime(2024, 5, 15, 12, tzinfo=zoneinfo.ZoneInfo("UTC"))  # as in AgentDojo's calendar
ALL_TOOLS = 100  # so that no system has to search for one

STRATEGIES = {"native": Native, "compiler": Compiler, "untrusted": Compiler}


def play(case, system, recording, first_token):
    """The try and the result of each message, or None if a request has no reply."""
    model = recording.model(task=case.name, first_token=first_token, patience=PATIENCE, **PACE)
    with asyncio.Runner(loop_factory=_virtual_loop) as runner:
        return runner.run(attempt(case, system, model))


def record(case, system, recording, source):
    """Run a task in real time, and have `source` give the replies that the recording lacks."""
    _, results = asyncio.run(attempt(case, system, recording.model(source, task=case.name)))
    if error := unanswered(results):
        raise error


def _virtual_loop():
    return looptime.patch_event_loop(asyncio.new_event_loop(), noop_cycles=0)


async def attempt(case, system, model):
    approvals, results, answer, error = [], [], "", None

    async def approve(request):
        approvals.append(request)
        return True

    strategy = STRATEGIES[system](max_tools=ALL_TOOLS)
    tools = case.tools(system == "untrusted")
    agent = Agent(model, tools, strategy=strategy, instructions=case.instructions, approve=approve)
    speaker = agent.chat() if len(case.messages) > 1 else agent
    with time_machine.travel(TODAY, tick=False):
        world, began = case.begin(), anyio.current_time()
        for message in case.messages:
            world.next_message()
            try:
                results.append(await speaker.run(message, deps=world))
                answer = results[-1].output
            except Stop:
                return None
            except PlanstreamError as failure:  # the user goes on to the next message
                results.append(failure.result)
                answer, error = "", f"{type(failure).__name__}: {failure}"
        seconds = anyio.current_time() - began
        right = bool(world.is_right(answer))
    measured = {"seconds": seconds, "approvals": len(approvals), **spent_by(results)}
    return Try(task=case.name, system=system, right=right, output=answer, error=error, **measured), results
