"""Runs one task of a suite on recorded replies, with a virtual clock and a fixed date.

Every system's replies stream at the same pace, so each gains whatever it can by starting calls while the
model still writes. A system's own computing takes no virtual time, and neither does a customer.
"""

import asyncio
import datetime
import zoneinfo
from dataclasses import dataclass

import anyio
import looptime
import time_machine

# `extract` would import this on a thread, and a virtual clock does not wait for threads.
import planstream.workers.contracts.json_schema  # noqa: F401
from benchmarks.suites.cases import WORLD
from benchmarks.suites.pacing import Pace, PacedModel
from benchmarks.suites.planner import Planner
from benchmarks.suites.timeline import EXCHANGES, Exchange
from benchmarks.suites.tool_loop import ToolLoop
from planstream import Stop
from planstream.comparing.tries import Try
from planstream.models import Request
from planstream.testing import Recording

PEERS = ("loop", "code")
SYSTEMS = (*PEERS, "compiler")
FIRST_TOKENS = (0.5, 2.0)
PATIENCE = 1_000  # virtual seconds, in which all that does not need a missing reply gets as far as it can
TODAY = datetime.datetime(2024, 5, 15, 12, tzinfo=zoneinfo.ZoneInfo("UTC"))  # as in AgentDojo's calendar

GREETING = "Hello, how can I help?"
ENDINGS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
MAX_MESSAGES = 30


@dataclass(frozen=True)
class Played:
    """One try: its figures, what happened when, and the results of planstream's runs."""

    figures: Try
    exchanges: list
    unexpected: list | None
    results: list


class Player:
    """Plays one system's tasks from its recordings, of which the second has its customers' messages."""

    def __init__(self, folder, suite, system, ahead=0.0):
        self.system = system
        self.recordings = [Recording(folder / f"{suite}-{system}{end}.jsonl") for end in ("", "-customer")]
        self._paces = [Pace(first_token, ahead) for first_token in FIRST_TOKENS]

    def play(self, case):
        """The try at each pace, or None if a request has no reply."""
        for recording, id in self.waiting(case):
            del recording.waiting[id]
        played = []
        for pace in self._paces:
            models = [recording.model(task=case.name, patience=PATIENCE) for recording in self.recordings]
            played.append(play(case, self.system, *models, pace=pace))
            if not played[-1]:
                return None
        return played

    def waiting(self, case):
        return [(one, id) for one in self.recordings for id in one.waiting if id.startswith(f"{case.name}-")]

    async def ask(self, case, source):
        """Have a real model give the replies for which this task waits."""
        for recording, id in self.waiting(case):
            async for _ in recording.model(source, task=case.name).stream(recording.waiting[id]):
                pass


def play(case, system, model, customer=None, *, pace):
    """One try with models that reply at once, or None if a request has no reply."""
    with (
        time_machine.travel(TODAY, tick=False),
        asyncio.Runner(loop_factory=_virtual_loop) as runner,
    ):
        return runner.run(_attempt(case, system, PacedModel(model, pace.first_token), customer, pace.ahead))


def _virtual_loop():
    return looptime.patch_event_loop(asyncio.new_event_loop(), noop_cycles=0)


def _agent(system, case, model, ahead):
    if system == "code":
        from benchmarks.suites.code_mode import CodeAgent  # slow to import

        return CodeAgent(case, model, ahead)
    if system == "loop":
        return ToolLoop(case, model, ahead)
    return Planner(case, model, ahead, marked=system == "untrusted")


async def _attempt(case, system, model, customer, ahead):
    world, exchanges, agent = case.begin(), [], _agent(system, case, model, ahead)
    WORLD.set(world)
    EXCHANGES.set(exchanges)
    try:
        while not model.stalled and (text := await _next_message(case, customer, exchanges)):
            world.next_message()
            exchanges.append(exchange := Exchange(text, anyio.current_time()))
            await agent.reply(exchange)  # after an error too, the user goes on to the next message
            exchange.ended = anyio.current_time()
    except Stop:
        return None
    if model.stalled:
        return None
    said = [text for one in exchanges for text in [*one.said, *[""] * bool(one.error)]] or [""]
    tokens = ("input_tokens", "new_input_tokens", "output_tokens")
    summed = ("calls_in_series", "silence", "seconds", "approvals")
    figures = Try(
        task=case.name,
        system=system,
        right=bool(world.is_right(said)),
        output=said[-1],
        error=next((one.error for one in exchanges if one.error), None),
        model_calls=sum(len(one.model_calls) for one in exchanges),
        **{name: sum(one.tokens(name) for one in exchanges) for name in tokens},
        **{name: sum(getattr(one, name) for one in exchanges) for name in summed},
    )
    return Played(figures, exchanges, world.unexpected, agent.results)


async def _next_message(case, customer, exchanges):
    """The user's next message, if there is one. A customer sees only the words that the agent said."""
    if not case.customer:
        return case.messages[len(exchanges)] if len(exchanges) < len(case.messages) else None
    if len(exchanges) == MAX_MESSAGES:
        return None
    turns = [*(("system", prompt) for prompt in case.customer), ("user", GREETING)]
    for one in exchanges:
        turns += [("assistant", one.text), ("user", "\n\n".join(one.said) or "(The agent says nothing.)")]
    request = Request([{"role": role, "content": text} for role, text in turns])
    text = "".join([chunk async for chunk in customer.stream(request) if isinstance(chunk, str)])
    return None if any(ending in text for ending in ENDINGS) else text.strip()
